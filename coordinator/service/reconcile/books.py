"""Reads the store's side of a comparison. The functions block, so the engine's loop offloads them."""

from collections import defaultdict

from msgspec import structs

from coordinator.core.model import ABSENT, Branch, Plan, Progress, Transaction
from coordinator.core.transitions import State
from coordinator.modes import reconcile, undo
from coordinator.service import queries
from coordinator.service.reconcile import judge
from coordinator.service.reconcile.judge import Books
from coordinator.store.interface import Store
from coordinator.store.values import IdPrefix, Loaded, Row
from tcc.errors import RequestError
from tcc.questions import Run

LOADED_AT_ONCE = 10  # A transaction may hold megabytes.


def states(store: Store, ids: list[str]) -> dict[tuple[str, str], str]:
    """Returns the state of each transaction that exists, by id and run. One that was undone counts as aborted."""
    rows = store.rows(list(dict.fromkeys(ids)))
    undone = store.versions([undo.undo_id(row.run) for row in rows if row.mode != "tcc"])
    return {(row.id, row.run): State.ABORTED if undo.undo_id(row.run) in undone else _state(row) for row in rows}


def _state(row: Row) -> str:
    return judge.STUCK if row.stuck and row.state == State.RUNNING else row.state


def read(store: Store, runs: list[Run]) -> dict[Run, Books]:
    found, present = {}, states(store, [one.transaction_id for one in runs])
    for one in runs:
        books = Books(one.transaction_id, one.run)
        try:
            if (books.id, books.run) in present:
                books.stored = queries.load(store, books.id)
                if books.stored.run != books.run:
                    continue
                if queries.undos(store, [books.stored]):
                    books.undo = queries.load(store, undo.undo_id(books.run))
            settlements = store.find(IdPrefix(reconcile.id_prefix(one.run)), None)
            books.settlements = [queries.load(store, id) for id in settlements]
        except RequestError:  # It has just been purged; or it is damaged, and so shows as stuck.
            continue
        found[one] = books
    return found


def expected_rows(store: Store, ids: list[str]) -> dict[str, list[tuple[Transaction, list[Branch]]]]:
    """Returns, by address, the branches that a participant must have rows of. Their contents are left out."""
    found = defaultdict(list)
    for start in range(0, len(ids), LOADED_AT_ONCE):
        for loaded in store.load(ids[start : start + LOADED_AT_ONCE]):
            if isinstance(loaded, Loaded) and not loaded.transaction.undo_of:
                by_url = defaultdict(list)
                for url, branch in judge.rows_expected(loaded.transaction):
                    by_url[url].append(Branch(Plan(branch.name), Progress(started_at=branch.progress.started_at)))
                for url, branches in by_url.items():
                    found[url].append((structs.replace(loaded.transaction, input=ABSENT, branches={}), branches))
    return found
