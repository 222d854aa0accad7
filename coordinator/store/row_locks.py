"""Finds transactions whose rows somebody keeps locked, such as a person who has left a SQL session uncommitted."""

from typing import NamedTuple

from sqlalchemy import false, select

from coordinator.store import claims
from coordinator.store.database import Database
from coordinator.store.tables import NOBODY, transactions

BATCH_ROWS = 500
_columns = transactions.c


class Overdue(NamedTuple):
    id: str
    run: str
    version: int


def are_locked(database: Database, ids: list[str]) -> list[bool]:
    """For each id, in order. It never waits, and its own locks last for a moment."""
    locked: set[str] = set()
    for start in range(0, len(ids), BATCH_ROWS):
        some = select(_columns.id).where(_columns.id.in_(ids[start : start + BATCH_ROWS]))
        with database.reading() as connection:
            free = set(connection.scalars(some.with_for_update(skip_locked=True)))
            locked |= set(connection.scalars(some)) - free
    return [id in locked for id in ids]


def is_overdue(database: Database, id: str, due_before: float) -> bool:
    with database.reading() as connection:
        return bool(connection.scalar(select(_columns.due_at < due_before).where(_columns.id == id)))


def longest_overdue(database: Database, due_before: float) -> list[Overdue]:
    """Some of each owner's and each lane's. The others move on, so a row that cannot comes to the front."""
    groups = [_columns.owner == owner for owner in claims.owners(database)] + [
        (_columns.owner == NOBODY) & (_columns.lane == backlog.lane)
        for backlog in claims.backlogs(database)
        if backlog.due_at is not None and backlog.due_at < due_before
    ]
    overdue = select(_columns.id, _columns.run, _columns.version)
    overdue = overdue.where(_columns.stuck == false(), _columns.due_at < due_before).order_by(_columns.due_at)
    with database.reading() as connection:
        return [Overdue(*row) for group in groups for row in connection.execute(overdue.where(group).limit(BATCH_ROWS))]
