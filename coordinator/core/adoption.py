"""Brings a transaction up to date with its participants' barriers, which may know more than a restored store does.

A confirm anywhere proves a commit, and a cancel or compensation an abort. A saga has no confirm, so the steps that
were done are replayed to its mode, which commits if they are all there.
"""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Raw

from coordinator.core import doubt
from coordinator.core.askable import QUESTION_PREFIX, address_of
from coordinator.core.events import Reply
from coordinator.core.mode import Mode
from coordinator.core.model import LOCKS_BRANCH, Branch, Inquiry, Plan, Problem, Reason
from coordinator.core.record import Record
from coordinator.core.transitions import COMMIT_DECIDED, BranchState, State
from tcc.protocol import ACTION, Outcome
from tcc.questions import ROWS, BarrierRow

UNREACHED_BRANCH = f"{QUESTION_PREFIX}@unreached"
ADOPT = "adopt"  # The action in the audit trail.
ABORTED_EARLIER = "aborted_earlier"  # The code of an adopted abort's reason.
CATCH_UP_SECONDS = 60.0  # A saga that has not got to its unreached steps by then shows as stuck.
_LOST_SIGNAL = Problem(
    "restored", "a later step took effect, so this wait had ended; send the signal again, or `complete` the step"
)
_LOST_SIGNAL_OR_TIMEOUT = Problem(
    "restored",
    f'{_LOST_SIGNAL.detail}. If it had timed out, `complete` it with the result {{"timed_out": true, "data": null}}',
)
_OTHER_PATH = Problem(
    "restored",
    "a `when` gives another value than in the time that the store has lost, so this call was not sent."
    " `retry` it with `force`, `complete` it to go on without it, or `abort`",
)


@dataclass
class Adoption:
    mode: Mode
    inquiry: Inquiry
    rows: dict[str, BarrierRow]
    answered: set[str]  # The addresses that the rows came from. Other participants may have rows too.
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
        self.inquiry.conditions = self._conditions()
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
                self.mode.record.hold(step, ACTION, _LOST_SIGNAL_OR_TIMEOUT if step.plan.continues else _LOST_SIGNAL)
            else:
                self.resume(step, Reply(Outcome.DONE, result=Raw(b"null")))
        return any(not step.plan.signal for step in open_waits)

    def _conditions(self) -> dict[str, bool]:
        """Returns the values that the rows prove for conditions that the record has not yet evaluated."""
        branches = self.mode.transaction.branches
        found = {step.name: False for step in self._implied() if address_of(step.plan, ACTION) in self.answered}
        found |= {step.name: True for step in self._with_rows()}
        return {name: held for name, held in found.items() if branches[name].plan.when and _is_open(branches[name])}

    def _with_rows(self) -> list[Branch]:
        """Returns the steps that have rows. A loop stands for the elements that the record lacks."""
        branches = self.mode.transaction.branches
        names = (name if name in branches else name.rpartition(".")[0] for name in self.rows)
        return [branches[name] for name in names if name in branches]

    def _implied(self) -> list[Branch]:
        """Returns the steps that have no row, but must have been done because a later one has."""
        branches, found = self.mode.transaction.branches, dict[str, Branch]()
        # The record knows all that came before a step that it has started. In a parallel loop, that may be unfinished.
        later = [step for step in self._with_rows() if not self._has_started(step.name)]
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
    if not inquiry.unreached and UNREACHED_BRANCH not in record.stuck:
        return
    branches = record.transaction.branches
    missed = _missed(record, inquiry)
    left = [name for name in inquiry.unreached if name not in branches or _is_open(branches[name]) or name in missed]
    if left != inquiry.unreached:
        inquiry.unreached = left
        record.update(inquiry=inquiry)
    if not left and (held := record.stuck.get(UNREACHED_BRANCH)):
        record.succeed(held, Reply(Outcome.DONE))


def doubt_due_at(mode: Mode, inquiry: Inquiry) -> float | None:
    """Returns when a saga with unreached steps shows as stuck. It does so instead of timing out."""
    record = mode.record
    if not inquiry.unreached or UNREACHED_BRANCH in record.stuck:
        return None
    return min(filter(None, (inquiry.asked_at + CATCH_UP_SECONDS, record.is_undecided and mode.deadline())))


def hold_unreached(record: Record, problem: Problem) -> None:
    """Shows the transaction as stuck, on a question that only a person can answer."""
    held = record.transaction.branches.get(UNREACHED_BRANCH) or record.add(Plan(UNREACHED_BRANCH))
    record.hold(held, ROWS, problem)


def hold_doubts(mode: Mode, inquiry: Inquiry) -> None:
    """Leaves to a person what may have been done in the time that the store has lost."""
    record = mode.record
    drop_reached(record, inquiry)
    has_missed = bool(_missed(record, inquiry))
    may_reach = record.transaction.state in (State.RUNNING, State.COMMITTING) and not has_missed
    if (due_at := doubt_due_at(mode, inquiry)) and (due_at <= record.now or not may_reach):
        hold_unreached(record, _unreached(inquiry.unreached))
    for branch in record.due() if inquiry.has_seen_loss else ():
        operation = branch.progress.operation or ""
        call = f"{branch.name} {operation}"
        was_skipped = inquiry.conditions.get(branch.plan.parent or branch.name) is False
        is_on_other_path = operation == ACTION and (was_skipped or has_missed) and branch.progress.started_at is None
        if call in inquiry.doubted or (branch.can_call_again(operation) and not is_on_other_path):
            continue
        inquiry.doubted = [*inquiry.doubted, call]
        record.update(inquiry=inquiry)
        if branch.can_call_again(operation):
            record.hold(branch, operation, _OTHER_PATH)
        else:
            progress, is_forward = branch.progress, operation == mode.forward
            progress.started_at, progress.unanswered = (
                progress.started_at or record.now,
                progress.unanswered or is_forward,
            )
            record.hold(branch, operation, doubt.not_repeated(operation, "the store was restored", is_forward))


def _missed(record: Record, inquiry: Inquiry) -> set[str]:
    """Returns the steps and elements that ran in the lost time, and that a `when` has now ruled out."""
    branches, ran = record.transaction.branches, (name for name, held in inquiry.conditions.items() if held)
    skipped = {name for name in ran if branches[name].progress.state is BranchState.SKIPPED}
    return {name for name in inquiry.unreached if (name if name in branches else name.rpartition(".")[0]) in skipped}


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
