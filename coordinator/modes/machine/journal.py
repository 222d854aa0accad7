"""What is stored so that a flow can be replayed: the order of its task results and of any replacement inputs."""

from typing import Any, TypedDict

from coordinator.core.events import ErrorKind, Reply
from coordinator.core.model import BAD_CONTEXT, RESULT_DROPPED, Branch, Transaction
from coordinator.modes.machine.definition import Error
from coordinator.modes.machine.verdicts import TaskResult
from tcc import exact_json
from tcc.protocol import Outcome

_INTERRUPTED = Error("aborted", "the transaction was aborted before this call was answered")


class Notes(TypedDict, total=False):
    """A branch's `Progress.data`. The keys are the storage format."""

    turn: int  # The result's position in the replay. Absent while the call is in flight, or if an abort came first.
    detached: bool  # Async, or started after a CompensationTrigger: an abort neither stops it nor undoes it.
    done: bool  # The action has been answered as done, in this round or an earlier one.
    dropped: bool  # The result in that reply could not be stored.
    error: tuple[str, str, bool]  # The action's latest error, as the fields of `Error`.
    reached: bool  # At least one failed attempt reached the service.
    silent: bool  # An attempt got no answer from the service itself, and its outcome is still unknown.
    was_unanswered: bool  # `Progress.unanswered` as the flow saw it, if an operator has completed the call since.
    retries: dict[str, int]  # The number of retries so far, by operation and position of the Retry rule.
    rounds: int  # The number of forward recovery rounds so far.
    round_at: float  # When the latest of them began, for a task with a Timeout.
    inputs: int  # The number of replacement inputs that were applied before the action's body was built.
    judged_by: tuple[str, str]  # The compensation's machine and state, if it has Status or Retry. An undo has no flow.
    undone: str  # The compensation's result as JSON, if it has an Output.


class InstanceNotes(TypedDict, total=False):
    """`Transaction.data`, which only forward recovery needs. The keys are the storage format."""

    inputs: list[tuple[int, str]]  # (turn, JSON)
    ending: tuple[str, str, str]  # The status, and the error's code and message, with which the flow last ended.


def notes_of(branch: Branch) -> Notes:
    if branch.progress.data is None:
        branch.progress.data = {}
    notes: Notes = branch.progress.data
    return notes


def instance_notes(transaction: Transaction) -> InstanceNotes:
    notes: InstanceNotes = transaction.data or InstanceNotes()
    return notes


def entries(transaction: Transaction) -> list[tuple[int, Branch | str]]:
    """List the answered branches and the replacement inputs in replay order."""
    found: list[tuple[int, Any]] = [(turn, text) for turn, text in instance_notes(transaction).get("inputs", ())]
    found += [(notes_of(b)["turn"], b) for b in transaction.user_branches() if "turn" in notes_of(b)]
    return sorted(found, key=lambda entry: entry[0])


def error_in(reply: Reply) -> Error:
    if reply.outcome is Outcome.REFUSED:
        return Error(reply.code or "refused", reply.message or "refused")
    network = reply.code is None and reply.error is ErrorKind.NETWORK
    return Error(reply.code or "unanswered", reply.excerpt or reply.label, network)


def note_failure(branch: Branch, reply: Reply) -> None:
    notes, error = notes_of(branch), error_in(reply)
    notes["error"] = (error.code, error.message, error.network)
    notes["reached"] = notes.get("reached", False) or reply.sent


def note_doubt(branch: Branch, reply: Reply, is_final: bool) -> None:
    """Record whether a reply puts the action in doubt or ends the doubt. An error with a `code` does neither."""
    if reply.outcome is Outcome.REFUSED:
        # A barrier does not store refusals, so an attempt that is still in flight could take effect after this one.
        notes_of(branch)["silent"] = is_final and branch.progress.in_transit and is_in_doubt(branch)
    elif reply.sent and reply.outcome is not Outcome.DONE:
        has_no_code = reply.code is None and reply.error in (ErrorKind.NETWORK, ErrorKind.SERVER)
        if reply.lost or has_no_code or reply.outcome is Outcome.PENDING or reply.code == BAD_CONTEXT:
            notes_of(branch)["silent"] = True


def is_in_doubt(branch: Branch) -> bool:
    """Whether the action may have taken effect although no reply said so."""
    progress = branch.progress
    is_silent = notes_of(branch).get("silent", progress.in_transit)
    return is_silent and progress.unanswered and progress.outcome is not Outcome.DONE


def note_success(branch: Branch, reply: Reply) -> None:
    notes = notes_of(branch)
    notes["done"] = True
    if reply.code == RESULT_DROPPED or "dropped" in notes:
        notes["dropped"] = reply.code == RESULT_DROPPED


def result_of(branch: Branch) -> TaskResult:
    """Return the action's result. That of an earlier round is valid until a later attempt may have taken effect."""
    progress, notes = branch.progress, notes_of(branch)
    is_current = progress.outcome is Outcome.DONE or not progress.unanswered
    if notes.get("done") and is_current and not notes.get("was_unanswered"):
        result = exact_json.loads(progress.result) if progress.result else None
        return TaskResult(result, result_dropped=notes.get("dropped", False))
    in_doubt = notes.get("was_unanswered", progress.unanswered)
    error = Error(*notes["error"]) if "error" in notes else _INTERRUPTED
    return TaskResult(error=error, in_doubt=in_doubt, reached=notes.get("reached", True))
