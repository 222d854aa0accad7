"""What the engine calls. It gives events and commands to a transaction's mode, and says which calls are due."""

from typing import assert_never

from coordinator.core import calls, doubt, sizes
from coordinator.core.commands import Command
from coordinator.core.events import (
    Deferred,
    ErrorKind,
    Event,
    Granted,
    Lost,
    Queued,
    Replied,
    Reply,
    Stalled,
    Woken,
    no_answer,
)
from coordinator.core.mode import Mode
from coordinator.core.model import LOCKS_BRANCH, Branch, Reason
from coordinator.core.record import Call
from coordinator.core.transitions import FINISHED, State
from tcc.protocol import ALREADY_RAN, Outcome

LATE_SECONDS = 0.5  # A shorter delay of our own is not worth a write.

_LOST = no_answer("no reply", "the coordinator that sent the call stopped")
_LOST.error = ErrorKind.COORDINATOR
_NO_QUEUE_REPLY = no_answer("timeout", "no reply came from the queue")


class Rules:
    __slots__ = ("mode", "record", "transaction")

    def __init__(self, mode: Mode) -> None:
        self.mode, self.record, self.transaction = mode, mode.record, mode.transaction

    def apply(self, event: Event | Command, now: float) -> None:
        """Applies an event or a command. A command that is refused raises `RequestError` and changes nothing."""
        record = self.record
        record.now = now
        match event:
            case Replied():
                self._replied(event.branch, event.operation, event.attempt, event.reply)
            case Command():
                self.mode.on_command(event)
            case Lost() | Deferred() | Queued():
                self._not_replied(event)
            case Woken():
                if asking := record.in_flight.get(LOCKS_BRANCH):
                    record.wait(asking, now)  # The answer on its way may be older than the release.
                record.hurry()
            case Granted():
                branch = self.transaction.branches.get(LOCKS_BRANCH)
                if branch and branch.progress.operation and event.run == self.transaction.run:
                    record.succeed(branch, Reply(Outcome.DONE))
            case Stalled():
                record.extend_deadline(event.since, event.until)
            case _:
                assert_never(event)

    def plan_calls(self, now: float, node: str | None) -> list[Call]:
        """Brings the transaction up to date, and marks the calls that are due as in flight at the node, if any."""
        record, mode, transaction = self.record, self.mode, self.transaction
        record.now = now
        for branch in record.due() if record.waiting else ():
            if node and (due_at := branch.progress.next_at or now) < now - LATE_SECONDS:
                record.extend_deadline(due_at, now)
            if branch.progress.queued:
                self._time_out_queued(branch)
        if transaction.state is State.RUNNING and (deadline := self.deadline()) is not None and deadline <= now:
            mode.on_timeout()
        if transaction.state is State.ABORTING or (transaction.state not in FINISHED and record.holds_locks()):
            mode.advance()
        transaction.stuck = bool(record.stuck)
        if transaction.stuck and not (transaction.delayed or record.is_undecided) and record.needs_operator:
            record.update(delayed=True)
        return [record.launch(branch, node) for branch in record.due()] if node and record.waiting else []

    def deadline(self) -> float | None:
        return self.mode.deadline() if self.record.is_undecided else None

    def wake_at(self) -> float | None:
        """Returns when `plan_calls` next has something to do, if no event comes first."""
        if self.mode.has_more_work:
            return self.record.now
        if not self.record.waiting:
            return self.deadline()
        times = [branch.progress.next_at for branch in self.record.waiting.values()]
        return min(filter(None, (*times, self.deadline())), default=None)

    def is_repeatable(self, name: str) -> bool:
        """Returns whether the branch's calls can be sent again at no risk, should their replies be lost."""
        branch = self.transaction.branches.get(name)
        return branch is None or not (branch.plan.operations or branch.plan.is_local)

    def seconds_to_await(self, branch: Branch) -> float:
        """Returns how long to wait for the branch's call when its sender has gone silent."""
        plan = branch.plan
        is_safe = branch.can_call_again(branch.progress.operation or "") and not plan.is_function
        return 0.0 if is_safe else plan.call_timeout or self.transaction.call_timeout

    def _replied(self, name: str, operation: str, attempt: int | None, reply: Reply) -> None:
        record, branch = self.record, self.transaction.branches.get(name)
        if branch is None:
            return
        progress, is_own_call = branch.progress, name[0] == "@"
        reply = reply.as_believed(progress)  # Another coordinator may have stored a receipt since this was read.
        if not is_own_call:
            reply = sizes.within_total(reply, record.result_bytes - len(progress.result))
            reply = self.mode.review(branch, operation, reply)
        record.note_attempt(branch, operation, attempt or progress.attempts, reply)
        if reply.code == ALREADY_RAN and self.transaction.state is State.ABORTING:
            # The caller must hear that an earlier run took effect, whichever branch refused first.
            record.update(reason=Reason(name, ALREADY_RAN, reply.message))
        if progress.operation != operation:
            return
        if reply.outcome is not Outcome.DONE:
            if attempt is not None and not (attempt == progress.attempts and (progress.sender or progress.queued)):
                return  # A later call has been made, or this one was counted as lost.
            if reply.error is ErrorKind.OTHER_CODE:
                calls.await_own_code(record, branch, reply)
                return
            calls.note_failure(record, branch, reply)
        if is_own_call:
            calls.after_decision(record, branch, reply)
        else:
            self._hand_to_mode(branch, reply)

    def _hand_to_mode(self, branch: Branch, reply: Reply) -> None:
        record = self.record
        if reply.error is ErrorKind.BAD_RESULT and not record.is_overtaken(branch):
            record.hold(branch, branch.progress.operation or "", doubt.bad_result(reply.message))
        elif reply.outcome is Outcome.PENDING and calls.must_be_completed(record, branch):
            calls.await_completion(record, branch)
        else:
            self.mode.on_reply(branch, reply)

    def _time_out_queued(self, branch: Branch) -> None:
        self._replied(branch.name, branch.progress.operation or "", None, _NO_QUEUE_REPLY)

    def _not_replied(self, event: Lost | Deferred | Queued) -> None:
        record = self.record
        branch = record.in_flight.get(event.branch)
        if branch is None or branch.progress.attempts != event.attempt:
            return
        if isinstance(event, Lost):
            record.extend_deadline(branch.progress.started_at or record.now, record.now)
            self._replied(event.branch, branch.progress.operation or "", event.attempt, _LOST)
        elif isinstance(event, Queued):
            record.wait(branch, record.now + (branch.plan.call_timeout or self.transaction.call_timeout))
            branch.progress.queued = True
        elif record.is_overtaken(branch):
            record.give_up(branch, Outcome.UNKNOWN)
        else:
            record.wait(branch, record.now + event.delay)
            if event.is_our_delay:
                record.extend_deadline(record.now, record.now + event.delay)
