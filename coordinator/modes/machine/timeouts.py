"""A task's `Timeout`. It ends the retries and the polling. A call in flight is left to end by its own limit."""

from collections.abc import Callable

from coordinator.core.events import Reply
from coordinator.core.model import Branch
from coordinator.core.record import Record
from coordinator.modes.machine import journal
from tcc.protocol import ACTION, Outcome

NOT_GIVEN_UP = "its Timeout has passed, but it may have taken effect, so it is not given up; wait, or `complete` it"


def deadlines(record: Record, must_be_answered: Callable[[Branch], bool]) -> list[tuple[float, Branch]]:
    found = []
    for branch in record.waiting.values():
        plan, progress = branch.plan, branch.progress
        if not plan.timeout or plan.is_wait or progress.operation != ACTION or progress.started_at is None:
            continue
        if not (progress.needs_operator or (progress.stuck and must_be_answered(branch))):
            found.append((journal.notes_of(branch).get("round_at", progress.started_at) + plan.timeout, branch))
    return found


def note_silence(record: Record, branch: Branch) -> None:
    """Records that a call which is still in a queue may yet take effect."""
    if branch.progress.queued:
        progress = record.edit(branch)
        progress.unanswered = progress.in_transit = journal.notes_of(branch)["silent"] = True


def failure(branch: Branch) -> Reply:
    message = f"the task was not done within {branch.plan.timeout:g} s"
    return Reply(Outcome.UNKNOWN, message=message, code="timeout", sent=branch.progress.unanswered)
