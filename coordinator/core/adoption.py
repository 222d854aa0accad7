"""Brings a transaction up to date with its participants' barriers, which may know more than a restored store does.

A confirm anywhere proves a commit, and a cancel or compensation an abort. A saga has no confirm, so the steps that
were done are replayed to its mode, which commits if they are all there.
"""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Raw

from coordinator.core import doubt
from coordinator.core.askable import QUESTION_PREFIX
from coordinator.core.events import Reply
from coordinator.core.mode import Mode
from coordinator.core.model import LOCKS_BRANCH, Branch, Inquiry, Plan, Problem, Reason
from coordinator.core.record import Record
from coordinator.core.transitions import COMMIT_DECIDED, State
from tcc.protocol import ACTION, Outcome
from tcc.questions import ROWS, BarrierRow

UNREACHED_BRANCH = f"{QUESTION_PREFIX}@unreached"
ADOPT = "adopt"  # The action in the audit trail.
ABORTED_EARLIER = "aborted_earlier"  # The code of an adopted abort's reason.
_LOST_SIGNAL = Problem(
    "restored", "a later step took effect, so this wait had ended; send the signal again, or `complete` the step"
)


@dataclass
class Adoption:
    mode: Mode
    inquiry: Inquiry
    rows: dict[str, BarrierRow]
    replay: Callable[[str, str, int | None, Reply], None]  # Takes a reply that no call of this record has brought.
    resume: Callable[[Branch, Reply], None]  # Takes a reply that was put aside during the questions.

    def run(self, replies: dict[str, Reply]) -> None:
        record = self.mode.record
        confirmed, cancelled = self._first_in("confirmed"), self._first_in("cancelled")
        unknown = sorted(name for name in self.rows if not self._has_started(name))
        self.inquiry.went_back |= bool(confirmed or cancelled or unknown)
        if confirmed:
            self.mode.adopt_commit({name: row.result for name, row in self.rows.items() if row.result})
            record.audit(ADOPT, confirmed, "it was confirmed, so the transaction had been committed")
        self._resume({name: reply for name, reply in replies.items() if reply.outcome is Outcome.DONE})
        if self.mode.forward == ACTION:
            self._catch_up(is_news=bool(unknown))
        elif unknown:
            record.audit(ADOPT, None, f"this record lacks the branches {_listed(unknown)}; run `tcc reconcile`")
        if cancelled and record.is_undecided:
            self.mode.abort(Reason(cancelled, ABORTED_EARLIER, "it was aborted before the store was restored"))
            record.audit(ADOPT, cancelled, "it was undone, so the transaction had been aborted")
        self._resume({name: reply for name, reply in replies.items() if reply.outcome is not Outcome.DONE})

    def _catch_up(self, is_news: bool) -> None:
        """Replays the steps that were done, and notes those that the saga has not got to."""
        record, branches = self.mode.record, self.mode.transaction.branches
        left = {name: row for name, row in self.rows.items() if name not in branches or _is_open(branches[name])}
        unreached, done = dict(left), []
        if left and not record.holds_locks():  # Its steps ran, so it had them. Later sagas still queue behind it.
            record.succeed(branches[LOCKS_BRANCH], Reply(Outcome.DONE))
        waits = [step for step in self._implied() if step.plan.is_wait]
        while left and record.transaction.state in (State.RUNNING, State.COMMITTING):
            has_slept = self._end_waits(waits)
            if not (reached := [step for step in record.under_way() if step.name in left]):
                self.mode.advance()
                has_slept = self._end_waits(waits) or has_slept
                reached = [step for step in record.under_way() if step.name in left]
            for step in reached:
                row, progress = left.pop(step.name), record.edit(step)
                if progress.started_at is None:
                    progress.started_at, progress.unanswered = row.started_ms / 1000, not row.result
                if row.result:
                    self.replay(step.name, ACTION, None, Reply(Outcome.DONE, result=row.result, message="adopted"))
                    done.append(step.name)
                if row.result or row.state != "tried":  # A result that was too large for the answer takes a call.
                    del unreached[step.name]
            if not (reached or has_slept or self.mode.has_more_work):
                break
        if done and record.is_undecided and not self._first_in("cancelled"):
            self.mode.advance()  # If those were the last steps it commits, even after its deadline.
        implied = [step.name for step in self._implied() if _is_open(step) and step.plan.has_call(ACTION)]
        self.inquiry.unreached = implied + [name for name, row in unreached.items() if row.state != "cancelled"]
        if done and (is_news or record.transaction.state in COMMIT_DECIDED):
            record.audit(ADOPT, None, f"the participants had done {_listed(done)}")

    def _end_waits(self, waits: list[Branch]) -> bool:
        """Keeps waits that are known to have ended from timing out. Returns whether a sleep was among them."""
        open_waits = [step for step in waits if step.progress.operation == ACTION and not step.progress.stuck]
        for step in open_waits:
            if step.plan.signal:
                self.mode.record.hold(step, ACTION, _LOST_SIGNAL)
            else:
                self.resume(step, Reply(Outcome.DONE, result=Raw(b"null")))
        return any(not step.plan.signal for step in open_waits)

    def _implied(self) -> list[Branch]:
        """Returns the steps that have no row, but must have been done because a later one has."""
        branches, found = self.mode.transaction.branches, dict[str, Branch]()
        names = (name if name in branches else name.rpartition(".")[0] for name in self.rows)  # A loop's element.
        later = [branches[name] for name in names if name in branches]
        while later:
            for name in later.pop().plan.after:
                if name not in found and name not in self.rows:
                    later.append(found.setdefault(name, branches[name]))
        return list(found.values())

    def _resume(self, replies: dict[str, Reply]) -> None:
        for name, reply in replies.items():
            branch = self.mode.transaction.branches[name]
            if branch.progress.operation == self.mode.forward:
                self.resume(branch, reply)

    def _first_in(self, state: str) -> str | None:
        return min((name for name, row in self.rows.items() if row.state == state), default=None)

    def _has_started(self, name: str) -> bool:
        branch = self.mode.transaction.branches.get(name)
        return branch is not None and branch.progress.started_at is not None


def drop_reached(record: Record, inquiry: Inquiry) -> None:
    """Forgets the unreached steps that the saga has now called, and so knows of."""
    if not inquiry.unreached:
        return
    branches = record.transaction.branches
    left = [name for name in inquiry.unreached if name not in branches or _is_open(branches[name])]
    if left != inquiry.unreached:
        inquiry.unreached = left
        record.update(inquiry=inquiry)
    if not left and (held := record.stuck.get(UNREACHED_BRANCH)):
        record.succeed(held, Reply(Outcome.DONE))


def doubt_due_at(mode: Mode, inquiry: Inquiry) -> float | None:
    """Returns when a saga with unreached steps would time out. It shows as stuck instead."""
    record = mode.record
    return (
        mode.deadline() if inquiry.unreached and record.is_undecided and UNREACHED_BRANCH not in record.stuck else None
    )


def hold_doubts(mode: Mode, inquiry: Inquiry) -> None:
    """Leaves to a person what may have been done in the time that the store has lost."""
    record = mode.record
    drop_reached(record, inquiry)
    if inquiry.unreached and UNREACHED_BRANCH not in record.stuck:
        due_at = doubt_due_at(mode, inquiry)
        if record.transaction.state not in (State.RUNNING, State.COMMITTING) or (due_at and due_at <= record.now):
            held = record.transaction.branches.get(UNREACHED_BRANCH) or record.add(Plan(UNREACHED_BRANCH))
            record.hold(held, ROWS, _unreached(inquiry.unreached))
    for branch in record.due() if inquiry.went_back else ():
        operation = branch.progress.operation or ""
        call = f"{branch.name} {operation}"
        if not (branch.can_call_again(operation) or call in inquiry.doubted):
            inquiry.doubted = [*inquiry.doubted, call]
            record.update(inquiry=inquiry)
            progress, is_forward = branch.progress, operation == mode.forward
            progress.started_at, progress.unanswered = (
                progress.started_at or record.now,
                progress.unanswered or is_forward,
            )
            record.hold(branch, operation, doubt.not_repeated(operation, "the store was restored", is_forward))


def _is_open(step: Branch) -> bool:
    """Whether the record lacks the end of the step's action."""
    progress = step.progress  # A loop and a skipped step are done without ever starting.
    return (progress.started_at is None and progress.outcome is not Outcome.DONE) or progress.operation == ACTION


def _unreached(names: list[str]) -> Problem:
    return Problem(
        "restored",
        f"{_listed(names)} took effect in the time that the store has lost, and the saga has not got there again."
        " Send any lost signal or completion again; or undo those steps by hand, and `resolve` this",
    )


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
