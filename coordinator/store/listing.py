"""Pages of transactions, newest first."""

import heapq
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, and_, or_, select

from coordinator.modes.record import FINISHED, State, Transaction
from coordinator.store.database import Database
from coordinator.store.records import Opened
from coordinator.store.tables import transactions

# A filter that no index serves looks at this many rows of each state for one page. The cursor goes on from there.
ROWS_SEARCHED = 20_000
_columns = transactions.c
_NEWEST_FIRST = (_columns.created_at.desc(), _columns.id.desc())


class Cursor(NamedTuple):
    created_at: float
    id: str


class Filter(Struct):
    state: State | None = None
    stuck: bool | None = None
    mode: str | None = None
    participant: str | None = None
    cause: str | None = None
    since: float | None = None
    until: float | None = None


class Listed(NamedTuple):
    head: Transaction  # Without its branches.
    hosts: list[str]
    cause: str | None


def page(database: Database, wanted: Filter, cursor: Cursor | None, limit: int) -> tuple[list[Listed], Cursor | None]:
    """The next cursor is None at the end. Before the end, a page may be short or empty."""
    found: list[list[Any]] = []
    searched_to: list[Cursor] = []
    with database.reading() as connection:
        for state in [wanted.state] if wanted.state else State:
            rows, end = _search(connection, state, wanted, cursor, limit + 1)
            found.append(rows)
            searched_to += [end] if end else []
    rows = list(heapq.merge(*found, key=_position, reverse=True))
    horizon = max(searched_to, default=None)
    if horizon:
        rows = [row for row in rows if _position(row) >= horizon]
    return [_listed(row) for row in rows[:limit]], _position(rows[limit - 1]) if len(rows) > limit else horizon


def _search(
    connection: Connection, state: State, wanted: Filter, cursor: Cursor | None, limit: int
) -> tuple[list[Any], Cursor | None]:
    indexed = [_columns.state == state]
    if cursor:
        indexed += [_columns.created_at <= cursor.created_at]
        indexed += [or_(_columns.created_at < cursor.created_at, _columns.id < cursor.id)]
    if wanted.since is not None:
        indexed.append(_columns.created_at >= wanted.since)
    if wanted.until is not None:
        indexed.append(_columns.created_at < wanted.until)
    others = _unindexed(wanted)
    end = None
    if state in FINISHED and (wanted.stuck or wanted.cause):
        # Only an undelivered notification leaves a finished transaction stuck, and the index of due work has those.
        stuck = select(_columns.id).where(_columns.owner >= "", _columns.stuck).limit(ROWS_SEARCHED * 10)
        finished = stuck.where(_columns.finished_at.is_not(None)).subquery()
        query = select(transactions).join(finished, finished.c.id == _columns.id)
        return list(connection.execute(query.where(*indexed, *others).order_by(*_NEWEST_FIRST).limit(limit))), None
    if state in FINISHED and others:
        last = select(_columns.created_at, _columns.id).where(*indexed).order_by(*_NEWEST_FIRST)
        if row := connection.execute(last.offset(ROWS_SEARCHED).limit(1)).first():
            end = Cursor(*row)
            indexed.append(_columns.created_at >= end.created_at)
    query = select(transactions).where(and_(*indexed, *others)).order_by(*_NEWEST_FIRST).limit(limit)
    return list(connection.execute(query)), end


def _unindexed(wanted: Filter) -> list[ColumnElement[bool]]:
    conditions = []
    if wanted.stuck is not None:
        conditions.append(_columns.stuck == wanted.stuck)
    if wanted.mode:
        conditions.append(_columns.mode == wanted.mode)
    if wanted.cause:
        conditions.append(_columns.cause == wanted.cause)
    if wanted.participant:
        conditions.append(_columns.hosts.contains(f" {wanted.participant} ", autoescape=True))
    return conditions


def _position(row: Any) -> Cursor:
    return Cursor(row.created_at, row.id)


def _listed(row: Any) -> Listed:
    head = Transaction(row.id, row.run, row.mode, row.created_at, state=State(row.state), finished_at=row.finished_at)
    head.stuck = row.stuck
    try:
        head.reason = Opened(row.record).head.reason
    except (msgspec.DecodeError, TypeError):  # A damaged record must still be seen.
        head.stuck = True
    return Listed(head, row.hosts.split(), row.cause)
