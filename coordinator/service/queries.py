"""Reads that go straight to the store. They block, so the engine's loop offloads them."""

import math
from collections.abc import Sequence

from msgspec import UNSET

from coordinator.core import views
from coordinator.core.model import Transaction
from coordinator.core.rules import Rules
from coordinator.core.transitions import State
from coordinator.core.waiting import AWAITED
from coordinator.engine import errors
from coordinator.modes import rules_for, undo
from coordinator.service.access import viewer_store
from coordinator.service.search import Search, filter_for
from coordinator.store import sizes, tags
from coordinator.store.interface import Store
from coordinator.store.values import Cursor, Damaged, Listed
from tcc.errors import RequestError
from tcc.protocol import MAX_REQUEST_BYTES, is_name

PAGE_SIZE = 100


class ListQuery(Search):
    cursor: str | None = None
    limit: int = PAGE_SIZE


def read(store: Store, id: str) -> Rules:
    return rules_for(load(store, id))


def load(store: Store, id: str) -> Transaction:
    [loaded] = store.load([id]) if is_name(id) else [None]
    if loaded is None:
        raise errors.not_found(id[:128])
    if isinstance(loaded, Damaged):
        raise errors.damaged(id)
    loaded.transaction.stuck = loaded.row.stuck
    return loaded.transaction


def describe(store: Store, id: str) -> views.TransactionDetail:
    rules = read(store, id)
    transaction, view = rules.transaction, views.detailed(rules)
    if is_undoable(transaction):
        _add_undos(store, [view], [transaction])
    if view.locks:
        first = store.first_in_line(transaction.locks)
        view.locks.holders = {name: one.transaction_id for name, one in first.items() if one.is_held}
    return viewer_store.shown(store, view)


def describe_if_small(store: Store, id: str) -> views.TransactionDetail | None:
    is_large = is_name(id) and any(sizes.size_of(row) > MAX_REQUEST_BYTES for row in store.rows([id]))
    return None if is_large else describe(store, id)


def is_undoable(transaction: Transaction | views.Summary) -> bool:
    return transaction.state is State.COMMITTED and transaction.mode in ("saga", "machine")


def undos(store: Store, transactions: list[Transaction]) -> dict[str, str]:
    """Maps the id of each transaction that has an undo, finished or not, to the id of that undo."""
    originals = {undo.undo_id(one.run): one.id for one in transactions if is_undoable(one)}
    return {originals[id]: id for id in store.versions(list(originals))} if originals else {}


def list_page(store: Store, query: ListQuery) -> views.Page:
    found, end = store.page(filter_for(store, query), read_cursor(query.cursor), query.limit)
    return views.Page(list_entries(store, found), write_cursor(end))


def list_entries(store: Store, found: list[Listed]) -> list[views.ListEntry]:
    entries = [views.list_entry(one.head, one.hosts, one.cause) for one in found]
    for entry, one in zip(entries, found, strict=True):
        entry.waiting = [awaited for awaited in AWAITED if tags.tag(tags.WAITS_FOR, awaited) in one.tags] or UNSET
    _add_undos(store, entries, [one.head for one in found])
    return entries


def _add_undos(store: Store, summaries: Sequence[views.Summary], transactions: list[Transaction]) -> None:
    undone_by = undos(store, transactions)
    rows = {row.id: row for row in store.rows(list(undone_by.values()))} if undone_by else {}
    for summary in summaries:
        summary.undone_by = undone_by.get(summary.id)
        if row := rows.get(summary.undone_by or ""):
            summary.undo_state = "done" if row.finished_at else "stuck" if row.stuck else "running"


def write_cursor(cursor: Cursor | None) -> str | None:
    return cursor and f"{cursor.created_at!r}_{cursor.id}"


def read_cursor(text: str | None) -> Cursor | None:
    if text is None:
        return None
    seconds, _, id = text.partition("_")
    try:
        if is_name(id) and math.isfinite(float(seconds)):
            return Cursor(float(seconds), id)
    except ValueError:
        pass
    raise RequestError(400, "invalid", "Must be the `next` of an earlier page.", "cursor")
