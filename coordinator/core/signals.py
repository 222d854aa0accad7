"""Signals: messages from outside for a step that waits. Each is kept as one of the coordinator's own branches."""

from collections.abc import Iterator

from msgspec import Raw

from coordinator.core import operations
from coordinator.core.commands import Signal
from coordinator.core.events import Reply, Source
from coordinator.core.model import Branch, Plan, Transaction
from coordinator.core.record import Record
from coordinator.core.transitions import ABORT_DECIDED, BranchState, State
from tcc import exact_json
from tcc.errors import RequestError
from tcc.protocol import MAX_TOTAL_BYTES, Outcome

TIMED_OUT = Raw(b'{"timed_out":true,"data":null}')


def received(transaction: Transaction, name: str | None = None) -> Iterator[Branch]:
    """Lists the signals that have been stored, oldest first: all, or those of one name."""
    for key, branch in transaction.branches.items():
        if key[0] == "@" and branch.plan.signal and name in (None, branch.plan.signal):
            yield branch


def waits_for(transaction: Transaction, name: str) -> list[Branch]:
    return [branch for branch in transaction.user_branches() if branch.plan.signal == name]


def result_with(data: Raw) -> Raw:
    return Raw(b'{"timed_out":false,"data":%b}' % bytes(data))


def as_reply(signal: Branch) -> Reply:
    """Returns the reply that the signal gives to a wait."""
    progress = signal.progress
    if progress.outcome is Outcome.REFUSED:
        return Reply(Outcome.REFUSED, message=progress.last_error or "", source=Source.COMPLETE)
    return Reply(Outcome.DONE, result=result_with(progress.result), source=Source.COMPLETE)


def is_repeat(transaction: Transaction, command: Signal) -> bool:
    """Returns whether this signal is stored already: one with the same content, and the same id if any."""
    if transaction.erased_at:  # Nothing is left to compare.
        raise RequestError(409, "already_finished", "the transaction has finished, and its data was erased")
    for signal in received(transaction, command.name):
        if signal.progress.data == command.id and _has_content(signal, command):
            return True
        if command.id and signal.progress.data == command.id:
            raise conflict(command)
    return False


def keep(record: Record, command: Signal) -> Branch:
    """Stores a signal that some step waits for, or may wait for later. Raises `RequestError` if it cannot be taken."""
    transaction = record.transaction
    if command.refused is not None and not record.is_undecided:
        raise operations.already_committed(record)
    if record.result_bytes + 2 * len(command.data) > MAX_TOTAL_BYTES:  # The wait's result holds the data again.
        raise RequestError(413, "too_large", f"the transaction's results would pass {MAX_TOTAL_BYTES} bytes", "data")
    number = sum(1 for _ in received(transaction, command.name)) + 1
    signal = record.add(Plan(f"@signal.{number}.{command.name}", signal=command.name))
    progress = signal.progress
    progress.started_at, progress.data = record.now, command.id
    if command.refused is None:
        progress.outcome, progress.result = Outcome.DONE, command.data
        record.result_bytes += len(command.data)
    else:
        progress.outcome, progress.last_error = Outcome.REFUSED, command.refused
    record.audit("signal", command.name, command.refused or "")
    return signal


def unknown(command: Signal, known: set[str]) -> RequestError:
    hint = f"it takes {', '.join(sorted(known)[:20])}" if known else "it takes no signals"
    return RequestError(404, "unknown_signal", f"the transaction has no signal {command.name!r}; {hint}", "name")


def conflict(command: Signal) -> RequestError:
    detail = f"signal {command.name!r} has come already with other content, and the first one counts"
    return RequestError(409, "already_signalled", detail)


def too_late(transaction: Transaction, name: str) -> RequestError:
    """Returns the error that tells a signal's sender what came first."""
    last = next((b for b in waits_for(transaction, name)[::-1] if b.progress.started_at is not None), None)
    progress, lead = last and last.progress, f"signal {name!r} was not taken"
    if progress and (progress.result == TIMED_OUT or progress.error_code == "timeout"):
        return RequestError(
            409, "timed_out", f"{lead}: its wait has timed out, and the transaction is {transaction.state}"
        )
    if transaction.state in ABORT_DECIDED:
        return RequestError(409, "already_aborted", f"{lead}: the transaction was decided as an abort")
    if transaction.state is State.COMMITTED:
        return RequestError(409, "already_finished", f"{lead}: the transaction has finished")
    skipped = any(branch.progress.state is BranchState.SKIPPED for branch in waits_for(transaction, name))
    return RequestError(409, "not_awaited", f"{lead}: its wait {'was skipped' if skipped else 'is over'}")


def _has_content(signal: Branch, command: Signal) -> bool:
    progress = signal.progress
    if command.refused is not None or progress.outcome is Outcome.REFUSED:
        return progress.last_error == command.refused
    stored, given = (exact_json.canonical(exact_json.loads(text)) for text in (progress.result, command.data))
    return stored == given
