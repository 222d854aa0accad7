"""Which branches wait for somebody outside the coordinator."""

from coordinator.core import waits
from coordinator.core.model import Branch
from coordinator.core.record import Record
from tcc.protocol import ACTION, TRY, Outcome

PERSON, SIGNAL, TIMER = AWAITED = ("person", "signal", "timer")


def is_pending(branch: Branch) -> bool:
    """Returns whether the participant has accepted the try or action, and `complete` can give its outcome."""
    progress = branch.progress
    if progress.operation not in (TRY, ACTION):
        return False
    if branch.pending_reply(progress.operation):
        return True
    has_said_so = bool(progress.history) and progress.history[-1].outcome is Outcome.PENDING
    return has_said_so and (progress.operation == ACTION or branch.plan.has_pending_when(TRY))


def waits_for_person(branch: Branch) -> bool:
    return branch.progress.needs_operator or is_pending(branch)


def waits_for_signal(branch: Branch) -> bool:
    return branch.plan.signal is not None and waits.is_open(branch)


def awaited_by(record: Record) -> set[str]:
    """Returns what the transaction waits for. It runs at every write, so a healthy call is passed over quickly."""
    found = set()
    for calls in (record.waiting, record.in_flight):
        for branch in calls.values():
            if branch.progress.last_error and waits_for_person(branch):
                found.add(PERSON)
    if record.transaction.variant or record.transaction.name:  # Only a long saga or a machine has waits.
        found.update(SIGNAL if one.plan.signal else TIMER for one in record.waiting.values() if one.plan.is_wait)
    return found
