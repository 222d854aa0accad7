"""Adds waits, sleeps, conditions and loops to random sagas, sends their signals, and checks what they promise."""

import asyncio
from dataclasses import replace

from coordinator.core import signals
from coordinator.core.transitions import BranchState
from tcc import exact_json
from tcc.protocol import Outcome
from tests.simulation.orders import Part

FIRST_SEED = 1_000_000  # In the million seeds from here, every transaction is a long saga.
TOO_LATE = {"timed_out", "already_aborted", "already_finished", "not_awaited"}


class Pause(Part):
    """A wait or a sleep."""

    def to_json(self):
        return {"name": self.name, **self.options}


def lengthen(chance, order):
    """Changes the plan, and what `order.parts` says about the calls that it leads to."""
    order.options["input"] = {"yes": True, "no": False, "list": list(range(chance.randint(1, 4)))}
    read = {part.input_from for part in order.submitted}
    for part in list(order.submitted):
        part.options["after"] = list(part.after)
        for _ in range(chance.choice([0, 1, 1, 2])):
            _add_pause(chance, order, part)
        if part.name in read or "pivot" in part.options:
            continue
        if chance.random() < 0.4:
            timeouts = [f"{name}.timed_out" for name in part.options["after"] if name.startswith("wait")]
            part.options["when"] = chance.choice(["input.yes", "input.no", *timeouts])
        if chance.random() < 0.4 and not part.provider:
            part.options |= {"for_each": "input.list", "parallel": chance.randint(1, 3)}
    for loop in [part for part in order.submitted if "for_each" in part.options]:
        names = [f"{loop.name}.{index}" for index in order.options["input"]["list"]]
        del order.parts[loop.name]
        order.parts |= {name: replace(loop, name=name, after=list(loop.after)) for name in names}
        for later in {id(part): part for part in (*order.submitted, *order.parts.values())}.values():
            later.after = [one for name in later.after for one in (names if name == loop.name else [name])]


def _add_pause(chance, order, part):
    options = chance.choice([{"sleep": chance.choice([0, 0.3, 3])}, *[{"signal": chance.choice("xy")}] * 2])
    if "signal" in options and chance.random() < 0.7:
        options |= {"timeout": chance.choice([0.05, 0.5, 3]), "on_timeout": chance.choice(["abort", *["continue"] * 2])}
    pause = Pause(f"{'wait' if 'signal' in options else 'sleep'}{len(order.pauses)}", options=options)
    pause.options["after"], part.options["after"] = part.options["after"], [*part.after, pause.name]
    order.pauses.append(pause)


class LongSagas:
    def __init__(self, world):
        self._world, self._chance, self._check = world, world.chance, world.check
        self._refused = set()  # The signals whose senders were told that they had come too late.

    def start(self):
        for order in self._world.orders.values():
            for name in sorted({pause.options.get("signal") for pause in order.pauses} - {None}):
                for sender in range(self._chance.choice([1, 1, 2])):
                    self._world.start(self._send(order, name, sender))
            self._world.start(self._complete_stuck_waits(order))

    async def _send(self, order, name, sender):
        world, chance = self._world, self._chance
        await asyncio.sleep(chance.random() * chance.choice([0.5, 3, 8]))
        sent = {"refused": "no"} if chance.random() < 0.15 else {"data": sender}
        while (status := await world.callers.post(order, f"signals/{name}", sent)) in (None, 404):
            await asyncio.sleep(1)
        if status == 409 and "refused" in sent:  # It may be too late only for a refusal.
            await world.callers.post(order, f"signals/{name}", {"data": sender})

    async def _complete_stuck_waits(self, order):
        while not ((record := self._world.history.current(order.id)) and record.transaction.finished_at):
            await asyncio.sleep(2)
            for branch in list(record.transaction.user_branches()) if record else ():
                if branch.plan.signal and branch.progress.needs_operator:
                    await self._world.callers.post(order, f"branches/{branch.name}/complete", {"result": "by hand"})

    def is_true_answer(self, order, name, sent, code):
        """Whether a signal's sender was told the truth. `code` is None if the signal was taken."""
        record = self._world.history.current(order.id)
        stored = next(signals.received(record.transaction, name), None)
        self._world.counts[f"signal {code or 'taken'}"] += 1
        if code in TOO_LATE:
            self._refused.add((order.id, name))
            return stored is None and (code != "already_aborted" or record.aborts)
        content = stored and (stored.progress.last_error or exact_json.loads(stored.progress.result))
        return stored is not None and ([content] == list(sent.values())) == (code is None)

    def check_call(self, call, record):
        branches = record.transaction.branches
        step = branches[branches[call.part.name].plan.parent or call.part.name]
        self._check(self._holds(step, branches), "long saga: a step that its condition rules out was sent:", call)
        for name in call.part.options["after"]:
            is_over = branches[name].progress.outcome is Outcome.DONE
            self._check(is_over, "long saga:", call, "was sent before", name, "had ended")

    def check_record(self, record, before):
        transaction, counts = record.transaction, self._world.counts
        for signal in signals.received(transaction):
            name = signal.plan.signal
            self._check(signal.name == f"@signal.1.{name}", "long saga: a signal was stored twice:", record)
            self._check((transaction.id, name) not in self._refused, "long saga: a late signal was stored:", record)
        for branch in transaction.user_branches() if not transaction.undo_of else ():
            old = before and before.branches.get(branch.name)
            has_moved = not old or old.progress.state is not branch.progress.state
            if branch.plan.is_wait and has_moved:
                self._check_wait(record, branch)
            if branch.progress.state is BranchState.SKIPPED and has_moved:
                counts["skipped step"] += 1
                self._check(not self._holds(branch, transaction.branches), "long saga: wrongly skipped:", record)
            if branch.plan.for_each:
                self._check_loop(record, branch, has_moved)

    def _check_wait(self, record, wait):
        transaction, progress = record.transaction, wait.progress
        signal = next(signals.received(transaction, wait.plan.signal), None) if wait.plan.signal else None
        has_timed_out = progress.result == signals.TIMED_OUT or progress.error_code == "timeout"
        if has_timed_out or (wait.plan.sleep is not None and progress.state is BranchState.DONE):
            self._world.counts["timer"] += 1
            self._check(self._world.now() >= wait.wait_ends_at - 0.5, "long saga: a timer fired early:", record)
            was_there = signal is not None and signal.progress.started_at < wait.wait_ends_at
            self._check(not was_there, "long saga: a wait timed out although its signal was stored:", record)
        elif progress.state is BranchState.DONE and b"by hand" not in bytes(progress.result):
            is_its_data = signal is not None and progress.result == signals.result_with(signal.progress.result)
            self._check(is_its_data, "long saga: a wait ended without its signal:", record)

    def _check_loop(self, record, loop, has_moved):
        elements = [one.progress for one in record.transaction.user_branches() if one.plan.parent == loop.name]
        busy = sum(progress.state is BranchState.RUNNING for progress in elements)
        self._check(busy <= loop.plan.parallel, "long saga: too many elements run at once:", record)
        if has_moved and loop.progress.state is BranchState.DONE:
            self._world.counts["loop"] += 1
            listed = b"[%b]" % b",".join(bytes(progress.result) or b"null" for progress in elements)
            is_whole = all(progress.outcome is Outcome.DONE for progress in elements)
            self._check(is_whole and bytes(loop.progress.result) == listed, "long saga: a loop ended wrongly:", record)

    def _holds(self, step, branches):
        source, _, field = (step.plan.when or "input.yes").partition(".")
        return field == "yes" if source == "input" else branches[source].progress.result == signals.TIMED_OUT
