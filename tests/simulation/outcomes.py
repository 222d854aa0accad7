"""Judges each outcome by the books: `committed` means that every effect happened once, `aborted` that none remains."""

from coordinator.core.transitions import State
from tcc.protocol import CANCEL, CONFIRM, TRY


class Outcomes:
    def __init__(self, world):
        self._world, self._check, self._books = world, world.check, world.books

    def judge(self, record):
        """Called after every write, and again once the last stray copy of a call has arrived."""
        transaction = record.transaction
        order = self._world.order_of(transaction)
        if transaction.state is State.ABORTED:
            self._check_nothing_remains(record, order, transaction.run)
        elif transaction.state is State.COMMITTED and transaction.undo_of:
            self._check_nothing_remains(record, order, transaction.undo_of[1])
        elif transaction.state is State.COMMITTED:
            self._check_everything_happened(record, order)
        self._check_stuck_work_is_explained(record)

    def _check_nothing_remains(self, record, order, run):
        for part in order.parts.values():
            remains = not part.is_harmless and self._books.rows[run, part.name].holds_something
            self._check(not remains, "promise 6: the effect of", part.name, "remains after", record)

    def _check_everything_happened(self, record, order):
        transaction = record.transaction
        is_undone = self._world.history.of(f"undo-{transaction.run}")
        submitted = [part.name for part in order.submitted]
        for part in order.parts.values():
            row = self._books.rows[transaction.run, part.name]
            expected = [TRY, CONFIRM] if transaction.mode == "tcc" and part.has_confirm else [TRY]
            allowed = [expected, [TRY, CANCEL]] if is_undone else [expected]
            if record.has_skipped(part.name) or (part.name not in transaction.branches and part.name not in submitted):
                self._check(not row.effects, "promise 6:", part.name, "took effect, and is no part of", record)
            elif not part.is_task or self._is_needed_task(part, row):
                self._check(row.effects in allowed, "promise 6:", part.name, "has had", row.effects, "in", record)
            if row.holds_something and not part.is_harmless:
                earlier = self._books.earlier_effect(transaction.id, transaction.run, part.name)
                is_twice = earlier and earlier.holds_something
                self._check(not is_twice, "promise 6:", part.name, "took effect in two runs of", record)

    def _is_needed_task(self, part, row):
        """A machine's own `Status` and `Catch` may let it succeed after a task has said no."""
        return not part.is_harmless and not row.refused_attempts and row.result != b"0"

    def _check_stuck_work_is_explained(self, record):
        inquiry = record.transaction.inquiry
        for branch in record.transaction.branches.values():
            progress = branch.progress
            is_never_sent = progress.operation and not progress.sender and progress.next_at is None
            is_never_sent = is_never_sent and not (inquiry and inquiry.is_open and branch.name in inquiry.replies)
            waits_with_no_limit = branch.plan.signal and not branch.plan.timeout
            if progress.stuck or (is_never_sent and not waits_with_no_limit):
                is_shown = progress.stuck and record.transaction.stuck and progress.last_error
                self._check(is_shown, "promise 6:", branch.name, "needs a person, and does not say so:", record)
