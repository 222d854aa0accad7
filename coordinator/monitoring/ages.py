"""Tells the transactions that wait by design from those that are late. Every function blocks."""

import msgspec

from coordinator.core import waiting
from coordinator.core.transitions import UNFINISHED
from coordinator.engine.lanes import read_lane
from coordinator.store import tags
from coordinator.store.interface import Store
from coordinator.store.records import Opened
from coordinator.store.values import NOBODY, WOKEN, Due, Row, split_tags

ROWS_SAMPLED = 200
_BY_DESIGN = {tags.tag(tags.WAITS_FOR, awaited) for awaited in (waiting.SIGNAL, waiting.TIMER)}


def oldest_at_work(store: Store) -> float | None:
    """Returns the earliest time since which a transaction has gone on without a sleep or a wait for a signal.

    No index leaves out those that wait. So among many of them, it looks at the oldest and at those that are due first.
    """
    rows = store.rows([id for state in UNFINISHED for id in store.find(state, 1)])
    if any(_at_work_since(row) != row.created_at for row in rows):
        ids = {id for index in (*UNFINISHED, Due(NOBODY)) for id in store.find(index, ROWS_SAMPLED)}
        rows = store.rows(list(ids))
    return min(filter(None, map(_at_work_since, rows)), default=None)


def earliest_overdue(store: Store, now: float) -> float | None:
    """Returns when the oldest timer fell due that no coordinator has taken. Work that waits for a host has none."""
    timers = (one for one in store.backlogs(now) if not one.stuck and not read_lane(one.lane).hosts)
    return min((backlog.due_at for backlog in timers if backlog.due_at != WOKEN), default=None)


def _at_work_since(row: Row) -> float | None:
    if row.finished_at is not None or not _BY_DESIGN.isdisjoint(split_tags(row.tags)):
        return None
    try:
        return Opened(row.record).head.resumed_at or row.created_at
    except (msgspec.DecodeError, TypeError):  # A damaged record is as old as its row.
        return row.created_at
