"""Whole transactions, a page at a time."""

from msgspec import Struct

from coordinator.core import views
from coordinator.modes import rules_for
from coordinator.service import queries
from coordinator.service.search import filter_for
from coordinator.store import sizes
from coordinator.store.interface import Store
from coordinator.store.values import Cursor, Damaged, Loaded


class Export(Struct):
    transactions: list[views.TransactionDetail]
    damaged: list[str]  # The ids of matches that cannot be read.
    next: str | None


def page(store: Store, query: queries.ListQuery) -> Export:
    """Ends the page early when it has grown to a few megabytes."""
    found, end = store.page(filter_for(store, query), queries.read_cursor(query.cursor), query.limit)
    heads = [one.head for one in found]
    undone_by = queries.undos(store, heads)
    export, size = Export([], [], queries.write_cursor(end)), 0
    for head, loaded in zip(heads, sizes.load_each(store, [head.id for head in heads]), strict=True):
        if isinstance(loaded, Damaged):
            export.damaged.append(head.id)
        elif isinstance(loaded, Loaded):
            view = views.detailed(rules_for(loaded.transaction))
            view.stuck, view.undone_by = head.stuck, undone_by.get(head.id)
            export.transactions.append(view)
            if (size := size + loaded.layout.size) >= sizes.BYTES_AT_ONCE:
                export.next = queries.write_cursor(Cursor(head.created_at, head.id))
                break
    return export
