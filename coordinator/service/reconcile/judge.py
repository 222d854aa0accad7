"""Judges one transaction by the store's record and the barriers' rows. No I/O.

The record must have been read before the rows. A finished record then cannot be ahead of them.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from coordinator import addresses
from coordinator.core import askable, runs
from coordinator.core.adoption import ABORTED_EARLIER
from coordinator.core.model import Branch, Transaction
from coordinator.core.transitions import FINISHED, BranchState, State
from coordinator.service.reconcile.findings import Evidence, Finding, Kind, Status
from tcc.protocol import ACTION, CANCEL, COMPENSATE, CONFIRM, TRY, Outcome, format_time
from tcc.questions import BarrierRow

EVIDENCE_SHOWN = 20
STUCK = "stuck"  # For the quick check, the state of an undecided transaction that is stuck.
BY_HAND = "settle it by hand"
NO_OTHERS = "name every participant, and add --no-others if there are no more"
_PURGED = f"a participant has purged the rows of that time, which may have shown a confirm; {BY_HAND}"
_UNDONE = (BranchState.CANCELLING, BranchState.CANCELLED, BranchState.COMPENSATING, BranchState.COMPENSATED)


class Seen(NamedTuple):
    url: str
    row: BarrierRow


class Circumstances(NamedTuple):
    origin: str
    purged_before: float  # The store may have purged a transaction that started earlier.
    gap_ended_at: float  # It cannot have lost one that started later.
    no_others: (
        bool  # The operator says that there is no further participant, and no coordinator on a copy of the store.
    )

    def may_have_lost(self, row: BarrierRow) -> bool:
        return runs.read_run(row.run).origin == self.origin and row.started_ms / 1000 >= self.purged_before


@dataclass
class Books:
    """All that is known about one run."""

    id: str
    run: str
    stored: Transaction | None = None
    undo: Transaction | None = None
    settlements: list[Transaction] = field(default_factory=list)
    seen: dict[str, Seen] = field(default_factory=dict)  # By branch.
    conflicts: list[Seen] = field(default_factory=list)  # Rows of one branch that differ between two addresses.
    horizon_ms: int = 0  # Some participant may have purged the finished rows that started earlier.
    with_receipts: set[str] = field(default_factory=set)  # The addresses whose answers had one.

    def add(self, url: str, row: BarrierRow) -> None:
        first = self.seen.setdefault(row.branch, Seen(url, row))
        if first.row.state != row.state:
            self.conflicts += [first, Seen(url, row)]

    def in_state(self, state: str) -> list[Seen]:
        return [one for one in self.seen.values() if one.row.state == state]


class Verdict(NamedTuple):
    kind: Kind
    about: list[Seen]  # The rows that are wrong. The action, if any, is for each of them.
    reason: str
    action: str | None = None
    is_foreign: bool = False


def is_suspect(row: BarrierRow, state: str | None, circumstances: Circumstances) -> bool:
    """The quick check for every row of a scan. `state` is the store's, if it has the run."""
    if state is None:
        return row.is_hold or circumstances.may_have_lost(row)
    if state == STUCK:
        return row.is_hold and not row.is_saga  # Its record may be waiting for proof.
    if state == State.COMMITTED:
        return row.state != ("tried" if row.is_saga else "confirmed")
    return state == State.ABORTED and row.state != "cancelled"


def judge(books: Books, circumstances: Circumstances) -> Verdict | None:
    # A record that waits for proof decides nothing meanwhile, so it is judged as if it were lost.
    stored = None if books.stored and books.stored.awaits_proof else books.stored
    if not books.seen or any(one and one.state not in FINISHED for one in (stored, books.undo)):
        return None
    if books.conflicts:
        return _judge_conflicts(books)
    verdict = _judge_stored(books, stored, circumstances) if stored else _judge_lost(books, circumstances)
    if verdict is None or verdict.action is None:
        return verdict
    for earlier in books.settlements:
        if earlier.state not in FINISHED and not earlier.stuck:
            return None
        if earlier.stuck or any(_was_resolved(earlier.branches.get(one.row.branch)) for one in verdict.about):
            return verdict._replace(
                action=None, reason=f"{earlier.id} has not been able to end it; see that transaction"
            )
    if not all(one.row.has_payload or plan_is_stored(books, one) for one in verdict.about):
        return verdict._replace(action=None, reason=f"{verdict.reason}, but nobody has kept its payload; {BY_HAND}")
    return verdict


def plan_is_stored(books: Books, seen: Seen) -> bool:
    is_erased = any(one and one.erased_at for one in (books.stored, books.undo))
    return books.stored is not None and not is_erased and seen.row.branch in books.stored.branches


def unasked_branch(books: Books) -> str | None:
    """Says which branch of a record that waits for proof has shown no row, and so may have been confirmed."""
    names = (one.name for one in books.stored.user_branches()) if books.stored else ()
    name = next((name for name in names if name not in books.seen), None)
    remedy = "name its participant; or find out, and if it was not confirmed, `resolve` the transaction's question"
    return name and f"no barrier has shown {name!r}; {remedy}"


def finding_of(books: Books, verdict: Verdict) -> Finding:
    everything = {(one.url, one.row.branch): one for one in (*books.conflicts, *books.seen.values())}
    others = [one for one in everything.values() if one not in verdict.about[:EVIDENCE_SHOWN]]
    shown = [*verdict.about, *others][:EVIDENCE_SHOWN]
    status: Status = "foreign" if verdict.is_foreign else "provable" if verdict.action else "person"
    return Finding(
        verdict.kind,
        status,
        books.id,
        books.run,
        format_time(min(one.row.started_ms for one in books.seen.values()) / 1000),
        books.stored.state.value if books.stored else None,
        [Evidence(addresses.public_url(url), row.branch, row.state) for url, row in shown],
        verdict.reason,
        verdict.action,
    )


def _judge_conflicts(books: Books) -> Verdict | None:
    """A branch that was called at two participants, as after a repair. Its outcome is that of only one of them."""
    if any(one.state not in FINISHED for one in books.settlements):  # One participant may have two addresses.
        return None
    holds = [one for one in books.conflicts if one.row.is_hold]
    about = holds or [one for one in books.conflicts if one.row.state == "tried"] or books.conflicts
    reason = f"{about[0].row.branch!r} was called at two addresses, and their barriers differ; {BY_HAND}"
    return Verdict("open_hold" if holds else "differs", about, reason)


def _judge_stored(books: Books, stored: Transaction, circumstances: Circumstances) -> Verdict | None:
    record, is_committed = books.undo or stored, stored.state is State.COMMITTED and not books.undo
    outcome = "undone" if books.undo else stored.state.value
    if opposite := books.in_state("cancelled" if is_committed else "confirmed"):
        reason = f"the store says {outcome}, but {opposite[0].row.branch!r} was {opposite[0].row.state}; {BY_HAND}"
        return Verdict("differs", opposite, reason)
    action = CONFIRM if is_committed else CANCEL if stored.mode == "tcc" else COMPENSATE
    wrong = [one for one in books.seen.values() if _is_unfinished(one.row, record, action)]
    if not wrong:
        return None
    kind: Kind = "open_hold" if any(one.row.is_hold for one in wrong) else "differs"
    for one in wrong:
        if doubt := _doubt_about(one, books, record, action, circumstances):
            return Verdict(kind, wrong, f"the store says {outcome}, but {doubt}")
    return Verdict(kind, wrong, f"the store says {outcome}, and the participant lacks the {action}", action)


def _is_unfinished(row: BarrierRow, record: Transaction, action: str) -> bool:
    """Whether the row has not got the ending that the store's outcome asks for."""
    branch = record.branches.get(row.branch)
    if row.state in ("confirmed", "cancelled") or (branch and not branch.plan.has_call(action)):
        return False
    if not row.is_saga or branch is None or branch.progress.started_at is None:
        return True
    if action == CONFIRM:  # A step that a person or a webhook has completed stays pending at its participant.
        return row.is_hold and branch.progress.outcome is not Outcome.DONE
    return row.is_hold or branch.progress.state is BranchState.COMPENSATED


def _doubt_about(
    seen: Seen, books: Books, record: Transaction, action: str, circumstances: Circumstances
) -> str | None:
    """Says why the store's outcome does not prove what the row needs."""
    row = seen.row
    branch, name = record.branches.get(row.branch), repr(row.branch)
    if branch and _was_moved_from(seen.url, branch, record):
        return f"{name} was repaired, and this row may be a second one, left at its old address; {BY_HAND}"
    if _was_resolved(branch):
        return f"{name} was resolved by hand, and its barrier still shows it open"
    if row.is_saga and not (branch and branch.progress.state is BranchState.COMPENSATED):
        return f"{name} ran without its knowledge, or never ended; {BY_HAND}"
    if action == CONFIRM and row.state == "attempted":
        return f"the try of {name} has not finished; {BY_HAND}"
    if branch is not None:
        return None
    parent = books.seen.get(row.branch.rpartition(".")[0])
    if action == CONFIRM and "." in row.branch and not (parent and row.branch in parent.row.children):
        return f"it has lost {name}, which no parent lists as its child; {BY_HAND}"
    was_aborted_earlier = record.reason is not None and record.reason.code == ABORTED_EARLIER
    if action != CANCEL or was_aborted_earlier or _has_all_branches(books):
        return None
    if not circumstances.no_others:
        return f"it has lost {name}, and may have lost a commit too; {NO_OTHERS}"
    return f"it has lost {name}, and {_PURGED}" if _may_lack_rows(books) else None


def _judge_lost(books: Books, circumstances: Circumstances) -> Verdict | None:
    rows = [one.row for one in books.seen.values()]
    holds = [one for one in books.seen.values() if one.row.is_hold]
    if not any(map(circumstances.may_have_lost, rows)):
        return _judge_unknown(books, holds, circumstances) if holds else None
    if rows[0].is_saga:
        return _judge_lost_saga(books)
    lost = "the store may have lost a part of it" if books.stored else "the store has lost it"
    confirmed, cancelled, attempted = map(books.in_state, ("confirmed", "cancelled", "attempted"))
    if confirmed and (cancelled or attempted):
        reason = f"{lost}, and only some of its branches were confirmed; {BY_HAND}"
        return Verdict("differs", cancelled + holds, reason)
    if not holds:
        return None
    if proof := confirmed or cancelled:
        reason = f"{lost}, and {proof[0].row.branch!r} was {proof[0].row.state}"
        return Verdict("open_hold", holds, reason, CONFIRM if confirmed else CANCEL)
    if not circumstances.no_others and max(row.started_ms for row in rows) / 1000 > circumstances.gap_ended_at:
        reason = "it began while this store was in use, so a coordinator on a copy of the store may be running it"
        return Verdict("open_hold", holds, f"{reason}; add --no-others if there is none")
    if not attempted and (unasked := unasked_branch(books)):
        return Verdict("open_hold", holds, f"{lost}, and {unasked}")
    if attempted or (circumstances.no_others and not _may_lack_rows(books)) or _has_all_branches(books):
        return Verdict("open_hold", holds, f"{lost}, and none of its branches was confirmed", CANCEL)
    if circumstances.no_others:
        return Verdict("open_hold", holds, f"{lost}, and {_PURGED}")
    reason = f"{lost}, and it may have committed at a participant that was not asked"
    return Verdict("open_hold", holds, f"{reason}; {NO_OTHERS}")


def _judge_unknown(books: Books, holds: list[Seen], circumstances: Circumstances) -> Verdict:
    origin = runs.read_run(books.run).origin
    if origin is None:
        return Verdict("open_hold", holds, f"its run does not say which coordinator it belongs to; {BY_HAND}")
    if origin != circumstances.origin:
        return Verdict("open_hold", holds, "it belongs to another coordinator's store", is_foreign=True)
    reason = "it is older than the store's retention, so it may have been settled by hand and purged"
    return Verdict("open_hold", holds, f"{reason}; check it, and {BY_HAND}")


def _judge_lost_saga(books: Books) -> Verdict | None:
    done, attempted, size = books.in_state("tried"), books.in_state("attempted"), runs.read_run(books.run).size
    if len(done) == size or not (done or attempted):
        return None
    if undone := books.in_state("cancelled"):
        reason = f"the store has lost this saga, and {undone[0].row.branch!r} was compensated"
        return Verdict("lost_saga", attempted + done, f"{reason}; compensate its other steps by hand")
    steps = f"{len(done)} of its {size} steps are" if size else f"{len(done)} of its steps, perhaps all, are"
    return Verdict(
        "lost_saga", attempted + done, f"the store has lost this saga, and {steps} done; finish or undo it by hand"
    )


def _has_all_branches(books: Books) -> bool:
    """Whether the participants that were asked have every branch that the transaction had."""
    children = {child for one in books.seen.values() for child in one.row.children}
    is_whole = sum("." not in name for name in books.seen) == runs.read_run(books.run).size
    return is_whole and children <= books.seen.keys()


def _may_lack_rows(books: Books) -> bool:
    return min(one.row.started_ms for one in books.seen.values()) < books.horizon_ms


def _was_moved_from(url: str, branch: Branch, record: Transaction) -> bool:
    was_repaired = any(entry.action == "repair" and entry.branch == branch.name for entry in record.audit)
    return was_repaired and askable.address_of(branch.plan, TRY if record.mode == "tcc" else ACTION) != url


def _was_resolved(branch: Branch | None) -> bool:
    return branch is not None and branch.progress.state is BranchState.RESOLVED


# The reverse: what the store has, and a participant has lost.


def rows_expected(transaction: Transaction) -> list[tuple[str, Branch]]:
    """Returns the branches whose effect a barrier must show, each with its participant's address."""
    forward = TRY if transaction.mode == "tcc" else ACTION
    completed = {entry.branch for entry in transaction.audit if entry.action == "complete"}
    found = []
    for branch in transaction.user_branches():
        progress = branch.progress
        was_heard = progress.outcome is Outcome.DONE and progress.attempts and branch.name not in completed
        is_standing = progress.state not in (*_UNDONE, BranchState.RESOLVED) or progress.stuck
        if was_heard and is_standing and (url := askable.address_of(branch.plan, forward)):
            found.append((url, branch))
    return found


def lost_hold(transaction: Transaction, url: str, missing: list[Branch], horizon_ms: int) -> Finding | None:
    """Returns the finding for branches that have no row, unless a purge explains that."""
    is_hold = transaction.mode == "tcc" and transaction.state is State.RUNNING
    lost = [one for one in missing if is_hold or (one.progress.started_at or 0) * 1000 >= horizon_ms + 1]
    if not lost:
        return None
    remedy = "make its effect again by hand" if transaction.state in FINISHED else "its next call will be refused"
    return Finding(
        "lost_hold",
        "person",
        transaction.id,
        transaction.run,
        format_time(transaction.created_at),
        transaction.state.value,
        [Evidence(addresses.public_url(url), one.name, "missing") for one in lost[:EVIDENCE_SHOWN]],
        f"the participant answered {lost[0].name!r} as done, and has no record of it, as after a restore; {remedy}",
    )
