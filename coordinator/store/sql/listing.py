"""Lists and counts of transactions, each served by an index."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, Table, and_, case, false, func, or_, select

from coordinator.core.transitions import UNFINISHED, State
from coordinator.store.sql import claims, reads
from coordinator.store.sql.database import Database
from coordinator.store.sql.tables import tags, transactions
from coordinator.store.sql.tags import carries
from coordinator.store.values import NOBODY, Cursor, Due, Filter, Grouping, IdPrefix, Listed

# A filter that no index serves looks at this many rows at a time, or more while that is quick, until the page is full
# or the time is up. The cursor goes on from there.
ROWS_SEARCHED = 1500
SEARCH_SECONDS = 0.04
CAUSES_MERGED = 20  # With more, one sort of all the stuck is quicker.
_columns = transactions.c
_COUNTED = {
    "state": _columns.state.in_(UNFINISHED),
    "cause": _columns.cause > "",
    "owner": _columns.owner > NOBODY,
    "lane": _columns.owner == NOBODY,
}

Condition = ColumnElement[bool]


class _Path(NamedTuple):
    """One way to the answer: the ranges of an index that hold it, each in order of time, and checks for each entry."""

    table: Table
    ranges: list[Condition]
    checks: list[Condition]

    def within(self, wanted: Filter, cursor: Cursor | None) -> "_Path":
        return self._replace(ranges=[and_(one, *_times(self.table, wanted, cursor)) for one in self.ranges])

    def positions(self) -> Select[Any, Any]:
        columns = self.table.c
        return select(columns.created_at, columns.id).order_by(columns.created_at.desc(), columns.id.desc())


def page(database: Database, wanted: Filter, cursor: Cursor | None, limit: int) -> tuple[list[Listed], Cursor | None]:
    found: list[Cursor] = []
    deadline, rows = time.monotonic() + SEARCH_SECONDS, ROWS_SEARCHED
    with database.reading_by_index() as connection:
        paths = _paths(connection, wanted)
        while True:
            began = time.monotonic()
            path, cursor = _furthest(connection, [path.within(wanted, cursor) for path in paths], rows)
            found += _search(connection, path, cursor, limit + 1)
            if len(found) > limit or cursor is None or time.monotonic() >= deadline:
                break
            rows *= 2 if time.monotonic() - began < SEARCH_SECONDS / 5 else 1
    listed = [Listed.of(row) for row in reads.rows(database, [one.id for one in found[:limit]])]
    return listed, found[limit - 1] if len(found) > limit else cursor


def find(database: Database, index: Due | IdPrefix | State, limit: int | None) -> list[str]:
    if isinstance(index, Due):
        query = claims.ids_of(index)
    elif isinstance(index, IdPrefix):
        query = select(_columns.id).where(_starts_with(_columns.id, index.text)).order_by(_columns.id)
    else:
        query = select(_columns.id).where(_columns.state == index).order_by(_columns.created_at, _columns.id)
    with database.reading_by_index() as connection:
        return list(connection.scalars(query.limit(limit)))


def count(database: Database, by: Grouping, tags: Sequence[str] = ()) -> dict[str, int]:
    query = select(_columns[by], func.count()).where(_COUNTED[by]).group_by(by)
    with database.reading_by_index() as connection:
        return dict(connection.execute(query.where(*carries(connection, tags))).all())


def count_tags(database: Database, prefix: str, within: Sequence[str] = ()) -> dict[str, int]:
    query = select(tags.c.tag, func.count()).where(_starts_with(tags.c.tag, prefix)).group_by(tags.c.tag)
    with database.reading_by_index() as connection:
        return dict(connection.execute(query.where(_its_row(carries(connection, within))) if within else query).all())


def _paths(connection: Connection, wanted: Filter) -> list[_Path]:
    ranges, checks = _plan(connection, wanted)
    checks += carries(connection, wanted.tags)
    matches = _its_row([or_(false(), *ranges), *checks])
    by_tag = [_Path(tags, [tags.c.tag == tag], [matches]) for tag in wanted.tags]
    is_narrow = wanted.state or wanted.stuck or wanted.cause
    return [*by_tag, _Path(transactions, ranges, checks)] if is_narrow or not by_tag else by_tag


def _its_row(checks: list[Condition]) -> Condition:
    """Checks the row that an entry of the tags names. It is no join, which a planner could turn around."""
    return select(case((and_(*checks), 1))).where(_columns.id == tags.c.id).scalar_subquery().is_not(None)


def _plan(connection: Connection, wanted: Filter) -> tuple[list[Condition], list[Condition]]:
    """Returns the ranges of an index that hold the answer, each in order of time, and the checks for each row."""
    others = [_columns.mode == wanted.mode] if wanted.mode else []
    if wanted.stuck is False:
        others.append(_columns.cause.is_(None))
    if wanted.participant and not wanted.stuck:
        others.append(_columns.hosts.contains(wanted.in_hosts, autoescape=True))
    if not (wanted.stuck or wanted.cause):
        return [_columns.state == state for state in ([wanted.state] if wanted.state else State)], others
    causes = _columns.cause == wanted.cause if wanted.cause else _columns.cause > ""
    if wanted.stuck and wanted.participant:
        causes &= _starts_with(_columns.cause, f"{wanted.participant} ")
    if wanted.state:  # Written so that no planner prefers the index of states, where finished rows are the most.
        others.append(_columns.state.not_in([state for state in State if state != wanted.state]))
    known = _distinct_causes(connection, causes)
    return [causes] if len(known) > CAUSES_MERGED else [_columns.cause == cause for cause in known], others


def _distinct_causes(connection: Connection, condition: Condition) -> list[str]:
    """Hops along the index, up to one more than are worth merging."""
    following = select(_columns.cause).where(condition).order_by(_columns.cause).limit(1)
    known: list[str] = []
    query = following
    while len(known) <= CAUSES_MERGED and (cause := connection.execute(query).scalar()):
        known.append(cause)
        query = following.where(_columns.cause > cause)
    return known


def _times(table: Table, wanted: Filter, cursor: Cursor | None) -> list[Condition]:
    columns, conditions = table.c, []
    if cursor:
        conditions.append(columns.created_at <= cursor.created_at)
        conditions.append(or_(columns.created_at < cursor.created_at, columns.id < cursor.id))
    if wanted.since is not None:
        conditions.append(columns.created_at >= wanted.since)
    if wanted.until is not None:
        conditions.append(columns.created_at < wanted.until)
    return conditions


def _furthest(connection: Connection, paths: list[_Path], rows: int) -> tuple[_Path, Cursor | None]:
    """Returns the path on which this many entries lead furthest back in time, and how far. None is the end."""
    horizons = []
    for path in paths:
        if not path.checks or (horizon := _horizon(connection, path, rows)) is None:
            return path, None
        horizons.append((path, horizon))
    return min(horizons, key=lambda one: one[1])


def _horizon(connection: Connection, path: _Path, rows: int) -> Cursor | None:
    """Returns a position before which the ranges have at most this many rows, or None if they end sooner."""
    queries = (path.positions().where(one).offset(rows // len(path.ranges)).limit(1) for one in path.ranges)
    return max((Cursor(*row) for query in queries for row in connection.execute(query)), default=None)


def _search(connection: Connection, path: _Path, horizon: Cursor | None, limit: int) -> list[Cursor]:
    within = [path.table.c.created_at >= horizon.created_at] if horizon else []
    queries = (path.positions().where(one, *within, *path.checks).limit(limit) for one in path.ranges)
    # A set, because a transaction may move from one range to the next between two queries.
    found = {Cursor(*row) for query in queries for row in connection.execute(query)}
    return sorted((one for one in found if horizon is None or one >= horizon), reverse=True)


def _starts_with(column: ColumnElement[str], prefix: str) -> Condition:
    """Returns a range, which every database serves from an index. The prefix ends in an ASCII character."""
    return (column >= prefix) & (column < prefix[:-1] + chr(ord(prefix[-1]) + 1))
