"""Keeps payloads and results from those who may only look. A participant's error text counts too: it may echo them."""

from typing import Any, TypeVar, cast

import msgspec
from msgspec import Raw, Struct, structs

from coordinator.core.model import ABSENT, Reason, Transaction
from coordinator.core.views import TransactionDetail
from coordinator.modes import LONG_SAGA
from coordinator.store.interface import Store
from coordinator.store.records import Opened
from coordinator.store.values import Cursor, Damaged, Filter, Listed, Loaded, Row

T = TypeVar("T")

HIDDEN = "hidden from viewers"
# Other audit entries may quote a reply.
_OWN_NOTES = ("retry", "force", "repair", "resolve", "link", "adopt", "reconcile")


class ViewerStore:
    """Hides the texts of errors. The rules need the payloads and results, so `shown` removes those from the view."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def load(self, ids: list[str]) -> list[Loaded | Damaged | None]:
        found = self._store.load(ids)
        for one in found:
            if isinstance(one, Loaded):
                _hide_texts(one.transaction)
        return found

    def rows(self, ids: list[str]) -> list[Row]:
        return [row._replace(record=_with_hidden_texts(row.record)) for row in self._store.rows(ids)]

    def page(self, wanted: Filter, cursor: Cursor | None, limit: int) -> tuple[list[Listed], Cursor | None]:
        found, end = self._store.page(wanted, cursor, limit)
        for one in found:
            _hide_texts(one.head)
        return found, end


def shown(store: Store, view: TransactionDetail) -> TransactionDetail:
    """Returns as much of the view as the store's reader may see."""
    if not isinstance(cast(object, store), ViewerStore):
        return view
    if machine := view.machine:
        machine["context"] = {}
        machine["error"] = machine["error"] and machine["error"] | {"message": HIDDEN}
    return _without_json(view)


def _without_json(value: T) -> T:
    """Removes every `Raw`, which is how a user's own JSON is kept, so that a new field is hidden too."""
    match value:
        case Raw():
            return cast(T, None)
        case Struct():
            return structs.replace(value, **_without_json(structs.asdict(value)))
        case dict():
            return cast(T, {key: _without_json(item) for key, item in value.items()})
        case list():
            return cast(T, [_without_json(item) for item in value])
    return value


def _hide_texts(transaction: Transaction) -> None:
    # Another coordinator's clients abort with the text of their error, which may quote a participant's reply.
    is_native = transaction.variant in (None, LONG_SAGA)
    transaction.reason = _hidden(transaction.reason, is_native)
    transaction.held_reason = _hidden(transaction.held_reason, is_native)
    for entry in transaction.audit:
        entry.note = entry.note if entry.action in _OWN_NOTES or (is_native and entry.action == "abort") else ""
    for branch in transaction.branches.values():
        progress = branch.progress
        progress.refusal_details = ABSENT
        progress.last_error = progress.last_error and (progress.error_kind or HIDDEN)
        for attempt in progress.history:
            attempt.excerpt = ""


def _hidden(reason: Reason | None, is_native: bool) -> Reason | None:
    if reason is None:
        return None
    is_ours = reason.branch is None and (reason.code == "timeout" or (is_native and reason.code == "aborted"))
    return reason if is_ours else Reason(reason.branch, reason.code, HIDDEN)


def _with_hidden_texts(record: bytes) -> bytes:
    try:
        head = Opened(record).head
    except (msgspec.DecodeError, TypeError):
        return record
    _hide_texts(head)
    return msgspec.json.encode(msgspec.json.decode(record, type=dict[str, Raw]) | {"head": head})
