"""Removes everything from a finished transaction but its outcome.

The fields that stay are listed, so that a field which is added later is erased unless somebody decides otherwise.
"""

from collections.abc import Collection
from typing import Any, TypeVar

from msgspec import Struct, structs

from coordinator import addresses
from coordinator.core.model import Branch, Operation, Reason
from coordinator.core.record import Record
from tcc.errors import RequestError

S = TypeVar("S", bound=Struct)

ERASED = "erased"
# A whole hash would let anyone test a guess at the payload. This much still tells a repeat from a reused id.
FINGERPRINT_KEPT = 4
_CUT = "*"
COPY_SECONDS = 300.0  # A copy that is not in the store by then never will be: its request has long timed out.

_TRANSACTION = ("id", "run", "mode", "variant", "name", "version", "team", "started_by", "undo_of", "state", "open")
_TIMES = ("created_at", "deadline", "decided_at", "finished_at")
_PLAN = ("name", "parent", "depth", "after", "pivot", "dialect", "signal", "sleep")
_PROGRESS = ("state", "started_at", "outcome", "closed", "attempts", "error_code")


def note_copy(record: Record, id: str) -> None:
    """Comes before the copy is stored. So either the copy is refused, or an erasure knows of it."""
    transaction = record.transaction
    if transaction.erased_at:
        raise RequestError(409, ERASED, f"transaction {transaction.id!r} was erased, so its calls cannot be made")
    record.update(copies=transaction.copies | {id: record.now})


def erase(record: Record, found_copies: Collection[str]) -> None:
    transaction = record.transaction
    if transaction.erased_at:
        return
    if not record.is_settled:
        state = "still sending its notification" if transaction.finished_at else transaction.state
        raise RequestError(409, "unfinished", f"it is {state}, and needs its data until it has finished")
    if any(id not in found_copies and record.now < at + COPY_SECONDS for id, at in transaction.copies.items()):
        raise RequestError(409, "unfinished", "an undo or a settlement of it is just starting, and needs its data")
    reason = transaction.reason
    kept = _only(
        transaction,
        (*_TRANSACTION, *_TIMES, "copies"),
        erased_at=record.now,
        fingerprint=_shortened(transaction.fingerprint),
        reason=reason and Reason(reason.branch, reason.code, ERASED),
        audit=[structs.replace(entry, note="") for entry in transaction.audit],
        branches={name: _erased(branch) for name, branch in transaction.branches.items()},
    )
    record.update(**structs.asdict(kept))
    record.audit("erase", None, "")


def is_repeat(stored: str | None, new: str | None) -> bool:
    """Compares two fingerprints. The stored one may be what an erasure has left."""
    return stored == new or (new is not None and stored == _shortened(new))


def _erased(branch: Branch) -> Branch:
    plan, progress = branch.plan, branch.progress
    operations = {name: own and Operation(addresses.public_origin(own.url)) for name, own in plan.operations.items()}
    url, fingerprint = plan.url and addresses.public_origin(plan.url), plan.fingerprint and _shortened(plan.fingerprint)
    history = [structs.replace(attempt, excerpt="") for attempt in progress.history]
    return Branch(
        _only(plan, _PLAN, for_each=plan.for_each and ERASED, url=url, operations=operations, fingerprint=fingerprint),
        _only(progress, _PROGRESS, history=history),
    )


def _only(value: S, names: tuple[str, ...], **others: Any) -> S:
    return type(value)(**{name: getattr(value, name) for name in names}, **others)


def _shortened(fingerprint: str) -> str:
    return fingerprint[:FINGERPRINT_KEPT] + _CUT
