"""Branches that make no call: a sleep, or a wait for a signal.

A wait is an action whose `next_at` is its timer, so the store keeps it like any retry. A mode that has waits must take
`expired` at the start of `advance`, or the engine would try to call them.
"""

from msgspec import Raw, structs

from coordinator.core import signals, transitions
from coordinator.core.commands import Complete
from coordinator.core.events import Reply, Source
from coordinator.core.model import Branch, Operation, Reason
from coordinator.core.record import Record
from tcc import exact_json
from tcc.protocol import ACTION, COMPENSATE, Outcome

NO_CALLS: dict[str, Operation | None] = {ACTION: None, COMPENSATE: None}
_NULL = Raw(b"null")


def begin(record: Record, branch: Branch) -> None:
    record.begin(branch, ACTION)
    branch.progress.started_at = branch.progress.started_at or record.now
    record.wait(branch, branch.wait_ends_at)


def is_open(branch: Branch) -> bool:
    """Returns whether the branch is a wait that has begun and has had no answer."""
    progress = branch.progress
    has_begun = progress.operation == ACTION and progress.started_at is not None
    return branch.plan.is_wait and has_begun and progress.outcome is None


def has_expired(record: Record, branch: Branch) -> bool:
    return (ends_at := branch.wait_ends_at) is not None and ends_at <= record.now


def expired(record: Record) -> list[Branch]:
    """Returns the waits whose time is up. One that a `retry` has made due early gets its own time back."""
    due = [branch for branch in record.due() if branch.plan.is_wait]
    for branch in due:
        if not has_expired(record, branch):
            record.wait(branch, branch.wait_ends_at)
    return [branch for branch in due if has_expired(record, branch)]


def reply_at_end(branch: Branch) -> Reply:
    """Returns what a wait comes to when its time is up."""
    plan = branch.plan
    if plan.signal is None:
        return Reply(Outcome.DONE, result=_NULL)
    if plan.continues:
        return Reply(Outcome.DONE, result=signals.TIMED_OUT)
    message = f"signal {plan.signal!r} did not come within {plan.timeout:g} s"
    return Reply(Outcome.REFUSED, label="timeout", message=message, code="timeout", source=Source.COMPLETE)


def completion(record: Record, command: Complete) -> Complete:
    """Returns the command as a wait takes it: the result is the signal's data, unless it is that of a timeout."""
    branch = record.transaction.branches.get(command.branch)
    if branch is None or branch.plan.signal is None or command.reply.outcome is not Outcome.DONE:
        return command
    given = command.reply.result
    is_timeout = branch.plan.continues and exact_json.loads(given) == exact_json.loads(signals.TIMED_OUT)
    result = signals.TIMED_OUT if is_timeout else signals.result_with(given)
    return Complete(command.branch, structs.replace(command.reply, result=result))


def note_reply(record: Record, branch: Branch) -> None:
    """Notes the end of a wait, since the time before it does not make a transaction old."""
    if branch.plan.is_wait:
        record.update(resumed_at=record.now)


def stop_all(record: Record, reason: Reason) -> None:
    """Ends the waits before an abort. They have had no effect, so none of them is in doubt."""
    for branch in [branch for branch in record.waiting.values() if branch.plan.is_wait]:
        note_reply(record, branch)
        if reason.branch == branch.name and reason.code == "timeout" and has_expired(record, branch):
            branch.progress.error_code = "timeout"
            record.give_up(branch, Outcome.REFUSED)
        else:
            record.end(branch, transitions.WITHDRAW)
