"""Judges a restore by the banks' own books, after recovery and after `reconcile` has settled what it can."""

from collections import defaultdict

from coordinator.core.transitions import FINISHED, State
from tcc.protocol import CANCEL, CONFIRM, TRY


def audit(world):
    stored, listed = world.stored(), {finding["run"]: finding for finding in world.findings}
    transfers, runs = {transfer.id: transfer for transfer in world.transfers}, defaultdict(dict)
    for (id, run, branch), effects in world.banks.effects.items():
        phases = runs[id, run][branch] = [phase for phase, _ in effects]
        is_once = phases in ([TRY], [TRY, CONFIRM], [TRY, CANCEL]) and len({amount for _, amount in effects}) == 1
        world.check(is_once, "restore:", id, branch, "has had the effects", effects)
    for transaction in stored.values():
        world.counts["adopted"] += any(entry.action == "adopt" for entry in transaction.audit)
        if not transaction.undo_of:
            runs.setdefault((transaction.id, transaction.run), {})
    for (id, run), branches in runs.items():
        record = stored[id] if id in stored and stored[id].run == run else None
        _check_run(world, transfers[id], record, branches, listed.get(run))
    for transfer in world.transfers:
        whole = [run for (id, run), branches in runs.items() if id == transfer.id and _is_whole(transfer, branches)]
        world.check(len(whole) < 2, "restore:", transfer.id, "was done twice")
    for bank in world.banks.participants.values():
        for hold in bank.holds():
            is_stuck = hold.transaction_id in stored and stored[hold.transaction_id].stuck
            world.check(hold.run in listed or is_stuck, "restore: nobody is told of", hold)
    world.check(all(one["status"] == "person" for one in world.findings), "restore: not settled:", world.findings)


def _check_run(world, transfer, record, branches, finding):
    is_whole = _is_whole(transfer, branches)
    is_nothing = all(phases[-1] == CANCEL for phases in branches.values())
    subject = "restore:", transfer.id, f"({transfer.kind}) is", record and record.state, "and has had", branches
    if record is None:
        # Only a person can finish a lost saga, since its barriers keep neither its payloads nor its other steps.
        is_for_person = transfer.kind not in ("tcc", "open") and finding
        world.check(is_whole or is_nothing or is_for_person, *subject)
        return
    is_true = is_whole if record.state is State.COMMITTED else is_nothing and record.state in FINISHED
    # Only a branch at a bank that the coordinator could not ask is unknown to it, and then `reconcile` must tell.
    # If a coordinator has seen the loss, it must at least undo nothing.
    copy = world.backup.get(transfer.id)
    lacked = [transfer.legs[name]["url"] for name in branches if copy and name not in copy.branches]
    is_excused = transfer.kind == "open" and world.stops and not world.could_ask.issuperset(lacked)
    world.check(is_true or (is_excused and finding), *subject)
    world.check(not (is_true and finding), *subject, "and yet was found:", finding)


def _is_whole(transfer, branches):
    done = [TRY, CONFIRM] if transfer.kind in ("tcc", "open") else [TRY]
    return all(branches.get(name) == done for name in transfer.legs)
