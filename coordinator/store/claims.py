"""Hands transactions from owner to owner, and flags those that nobody can work on."""

from coordinator.store import causes
from coordinator.store.alerts import Alert
from coordinator.store.interface import Store
from coordinator.store.records import Encoded
from coordinator.store.tags import tags_of_cause
from coordinator.store.values import NOBODY, WOKEN, Due, Extras, Row, Saved, Write, join_tags, split_tags

BATCH_ROWS = 500


def release(store: Store, node: str) -> None:
    """Leaves all of the node's transactions unowned."""
    while len(store.move(Due(node), BATCH_ROWS, NOBODY)) == BATCH_ROWS:
        pass


def wake(store: Store, lane: str, now: float) -> None:
    """Sets the due time to `WOKEN` for the lane's unowned transactions that are not due yet."""
    for stuck in (False, True):
        while len(store.move(Due(NOBODY, [lane], stuck, after=now), BATCH_ROWS, NOBODY, WOKEN)) == BATCH_ROWS:
            pass


def are_locked(store: Store, ids: list[str]) -> list[bool]:
    return store.sql.are_locked(ids) if store.sql else [False] * len(ids)


def quarantine(store: Store, id: str, now: float, until: float) -> None:
    """Flags a transaction as stuck and damaged, and leaves it unowned until the given time."""
    while (rows := store.rows([id])) and rows[0].owner is not None:
        write = _flag_stuck(rows[0]._replace(owner=NOBODY, due_at=until), causes.COORDINATOR, causes.DAMAGED, now)
        if store.save([write]) != [Saved.STALE] or any(are_locked(store, [id])):
            return


def flag_abandoned(store: Store, lane: str, host: str, now: float, due_before: float) -> None:
    """Flags some of the lane's overdue transactions as stuck on a host that no coordinator can call."""
    rows = store.rows(store.find(Due(NOBODY, [lane], False, due_before), BATCH_ROWS))
    if overdue := [row for row in rows if row.owner == NOBODY and row.due_at <= due_before and not row.stuck]:
        store.save([_flag_stuck(row, host, causes.ABANDONED, now) for row in overdue])


def _flag_stuck(row: Row, host: str, error: str, now: float) -> Write:
    """Changes the row and not the record, so the transaction's next write clears the flag. A new cause alerts."""
    cause = causes.name_cause(host, causes.RESUME, error)
    alert = Alert("stuck", row.id, host, None, error) if cause != row.cause else None
    tags = join_tags([*split_tags(row.tags), *tags_of_cause(cause)])
    flagged = row._replace(stuck=True, cause=cause, version=row.version + 1, tags=tags)
    return Write(flagged, Extras(Encoded(row.record), [], False, alert, now), row.tags)
