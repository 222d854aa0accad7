"""Compare-and-set writes of many transactions in one commit."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, delete, insert, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from coordinator.store import alerts, locks, tables
from coordinator.store.database import Database
from coordinator.store.records import Encoded
from tcc.sql import is_retryable


class Row(NamedTuple):
    """A row of `tables.transactions`."""

    id: str
    run: str
    version: int  # One more than the version that was read; 1 inserts.
    mode: str
    created_at: float
    state: str
    stuck: bool
    owner: str | None
    lane: str
    due_at: float
    finished_at: float | None
    hosts: str
    cause: str | None
    record: bytes


class Extras(Struct):
    """What a few writes change in other tables, in the same commit."""

    encoded: Encoded
    request_locks: list[str]
    release_locks: bool
    alert: alerts.Alert | None
    now: float


class Write(Struct):
    row: Row
    extras: Extras | None = None


class Saved(Enum):
    YES = auto()
    STALE = auto()  # Somebody else wrote first. Nothing was changed.


Result = Saved | Exception  # After an exception, the write may or may not have happened.

_INSERT = f"INSERT INTO {tables.transactions.name} ({', '.join(Row._fields)})"
_UPDATED = ("version", "state", "stuck", "owner", "lane", "due_at", "finished_at", "hosts", "cause", "record")
_POSTGRES_TYPES = {
    "version": "bigint",
    "stuck": "boolean",
    "record": "bytea",
    **dict.fromkeys(("created_at", "due_at", "finished_at"), "float8"),
}


class _Conflict(Exception):
    pass


def save(database: Database, writes: list[Write]) -> list[Result]:
    """A result for each write, in order. No two may be for the same id."""
    try:
        _commit(database, writes)
        return [Saved.YES] * len(writes)
    except _Conflict:
        if len(writes) == 1:
            return [Saved.STALE]
        return _save_current(database, writes)
    except DBAPIError as error:
        if len(writes) == 1 or error.connection_invalidated or error.statement is None:
            return [error] * len(writes)
        return _save_halves(database, writes)  # The statement was rejected, so nothing was committed.


def _save_current(database: Database, writes: list[Write]) -> list[Result]:
    columns = tables.transactions.c
    query = select(columns.id, columns.run, columns.version).where(columns.id.in_([w.row.id for w in writes]))
    with database.reading() as connection:
        stored = {id: (run, version) for id, run, version in connection.execute(query)}
    current = [w for w in writes if stored.get(w.row.id, (w.row.run, 0)) == (w.row.run, w.row.version - 1)]
    if len(current) == len(writes):
        return _save_halves(database, writes)
    results = dict(zip((w.row.id for w in current), save(database, current) if current else [], strict=True))
    return [results.get(write.row.id, Saved.STALE) for write in writes]


def _save_halves(database: Database, writes: list[Write]) -> list[Result]:
    middle = len(writes) // 2
    return save(database, writes[:middle]) + save(database, writes[middle:])


def _commit(database: Database, writes: list[Write]) -> None:
    try:
        with database.writing() as connection:
            for statement, values, count in statements(database.dialect, writes):
                if connection.exec_driver_sql(statement, values).rowcount != count:
                    raise _Conflict
            for write in writes:
                if write.extras:
                    _write_extras(connection, write.row, write.extras)
    except DBAPIError as error:
        is_taken = isinstance(error, IntegrityError) and str(error.statement).startswith(_INSERT)
        is_deadlock = is_retryable(error) and database.dialect != "sqlite"
        if is_taken or is_deadlock:
            raise _Conflict from None
        raise


def statements(dialect: str, writes: list[Write]) -> Iterator[tuple[str, tuple[Any, ...], int]]:
    """One insert and one update for the whole batch, each with its values and the rows that it must change.

    Each call into a driver gives up the GIL, and getting it back is what a write costs.
    """
    rows = sorted([write.row for write in writes])  # Coordinators that lock rows in one order rarely deadlock.
    for is_insert in (True, False):
        if some := [row for row in rows if (row.version == 1) is is_insert]:
            if dialect == "postgresql":
                yield _statement(dialect, is_insert, 0), tuple(map(list, zip(*some, strict=True))), len(some)
            else:
                yield _statement(dialect, is_insert, len(some)), tuple(chain.from_iterable(some)), len(some)


@lru_cache(maxsize=1024)
def _statement(dialect: str, is_insert: bool, count: int) -> str:
    table, names = tables.transactions.name, Row._fields
    new = {name: f"new.column{position}" for position, name in enumerate(names, 1)}
    aliases = [f"column{position}" for position in range(1, len(names) + 1)]
    marks = ", ".join(["?" if dialect == "sqlite" else "%s"] * len(names))
    if dialect == "postgresql":
        arrays = ", ".join(f"%b::{_POSTGRES_TYPES.get(name, 'text')}[]" for name in names)
        source = f"SELECT * FROM unnest({arrays}) AS given ({', '.join(aliases)})"
    elif dialect == "sqlite" or is_insert:
        source = "VALUES " + ", ".join([f"({marks})"] * count)
    else:
        source = " UNION ALL SELECT ".join(
            ["SELECT " + ", ".join(f"%s AS {alias}" for alias in aliases), *[marks] * (count - 1)]
        )
    if is_insert:
        return f"{_INSERT} {source}"
    if dialect == "sqlite" and count == 1:  # A join would build a temporary table.
        new = {name: f"?{position}" for position, name in enumerate(names, 1)}
    changes = ", ".join(f"{name} = {new[name]}" for name in _UPDATED)
    unchanged = f"old.id = {new['id']} AND old.run = {new['run']} AND old.version = {new['version']} - 1"
    if dialect == "sqlite" and count == 1:
        return f"UPDATE {table} AS old SET {changes} WHERE {unchanged}"
    if dialect == "mysql":
        return (
            f"UPDATE ({source}) AS new STRAIGHT_JOIN {table} AS old FORCE INDEX (PRIMARY) ON {unchanged} SET {changes}"
        )
    return f"UPDATE {table} AS old SET {changes} FROM ({source}) AS new WHERE {unchanged}"


def _write_extras(connection: Connection, row: Row, extras: Extras) -> None:
    parts = tables.parts
    for number, data in extras.encoded.new_parts:
        connection.execute(insert(parts), {"run": row.run, "number": number, "data": data})
    if before := extras.encoded.drop_parts_before:
        connection.execute(delete(parts).where(parts.c.run == row.run, parts.c.number < before))
    if extras.request_locks:
        locks.request(connection, row.id, row.run, row.created_at, extras.request_locks)
    if extras.release_locks:
        locks.release(connection, row.run)
    if extras.alert:
        alerts.add(connection, row.run, row.version, extras.alert, extras.now)
