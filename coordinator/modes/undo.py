"""A linked transaction that compensates a committed saga or machine. It commits by finishing that work."""

from functools import partial

from msgspec import structs

from coordinator.core import calls
from coordinator.core.events import Reply
from coordinator.core.mode import Mode
from coordinator.core.model import Branch, Progress, Transaction
from coordinator.core.transitions import BranchState, State
from tcc.errors import RequestError
from tcc.protocol import ACTION, Outcome


class Undo(Mode):
    def __init__(self, transaction: Transaction) -> None:
        super().__init__(transaction)
        self._is_of_machine = self.has_own_undo_body = transaction.data == "machine"

    def advance(self) -> None:
        if self.record.unwind(partial(calls.undo, self.record)):
            self.record.finish()

    def review(self, branch: Branch, operation: str, reply: Reply) -> Reply:
        if not self._is_of_machine:
            return reply
        from coordinator.modes.machine import compensation  # Loaded only where it is used.

        return compensation.checked_reply(reply, compensation.state_in_undo(self.transaction, branch))

    def on_reply(self, branch: Branch, reply: Reply) -> None:
        delay = None
        if self._is_of_machine and reply.outcome is not Outcome.DONE:
            from coordinator.modes.machine import compensation, retries

            delay = retries.take_delay(compensation.state_in_undo(self.transaction, branch), branch, reply)
        calls.after_decision(self.record, branch, reply, delay)


def undo_id(run: str) -> str:
    """One id per run, so that the store's key allows at most one undo."""
    return f"undo-{run}"


def undo_of(original: Mode, run: str, now: float) -> Transaction:
    source = original.transaction
    if original.forward != ACTION or source.undo_of:
        raise RequestError(409, "wrong_mode", "only a saga or a machine can be undone")
    if source.state is not State.COMMITTED:
        raise RequestError(409, "not_committed", f"transaction {source.id!r} is {source.state}, not committed")
    if source.erased_at:
        raise RequestError(409, "erased", f"transaction {source.id!r} was erased, so its steps cannot be compensated")
    branches = {}
    for branch in source.user_branches():
        old = branch.progress
        state = BranchState.SKIPPED if old.state is BranchState.SKIPPED else BranchState.DONE
        progress = Progress(state, old.started_at, old.body, old.result, old.outcome)
        progress.data, progress.gives_receipts = old.data, old.gives_receipts
        branches[branch.name] = Branch(structs.replace(original.undo_plan(branch), not_before=None), progress)
    return Transaction(
        undo_id(source.run),
        run,
        "undo",
        now,
        fingerprint=f"undo of {source.run}",
        state=State.COMMITTING,
        decided_at=now,
        call_timeout=source.call_timeout,
        retry=source.retry,
        locks=source.locks,
        undo_of=(source.id, source.run),
        team=source.team,
        labels=source.labels,
        name=source.name,
        version=source.version,
        data=source.mode,
        input=source.input,
        branches=branches,
    )
