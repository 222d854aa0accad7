"""Compare-and-set writes of many transactions in one commit."""

from enum import Enum, auto
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, delete, insert, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from coordinator.store import locks, tables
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
    alert: dict[str, Any] | None


class Write(Struct):
    row: Row
    extras: Extras | None = None


class Saved(Enum):
    YES = auto()
    STALE = auto()  # Somebody else wrote first. Nothing was changed.


Result = Saved | Exception  # After an exception, the write may or may not have happened.

_UPDATED = ("version", "state", "stuck", "owner", "lane", "due_at", "finished_at", "hosts", "cause", "record")
_POSTGRES_TYPES = {
    "version": "bigint", "stuck": "boolean", "record": "bytea",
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
    inserts = [write.row for write in writes if write.row.version == 1]
    updates = [write.row for write in writes if write.row.version != 1]
    try:
        with database.writing() as connection:
            if inserts:
                _insert(connection, inserts)
            if updates and _execute(connection, updates, is_insert=False) != len(updates):
                raise _Conflict
            for write in writes:
                if write.extras:
                    _write_extras(connection, write.row, write.extras)
    except DBAPIError as error:
        if is_retryable(error) and database.dialect != "sqlite":  # A deadlock with another coordinator's batch.
            raise _Conflict from None
        raise


def _insert(connection: Connection, rows: list[Row]) -> None:
    try:
        _execute(connection, rows, is_insert=True)
    except IntegrityError:
        raise _Conflict from None


def _execute(connection: Connection, rows: list[Row], is_insert: bool) -> int:
    """One statement for all the rows. Each call into a driver gives up the GIL, and getting it back is the cost."""
    dialect = connection.dialect.name
    if len(rows) > 1:
        rows.sort()  # Coordinators that lock rows in one order rarely deadlock.
    values: tuple[Any, ...]
    if dialect == "postgresql":
        statement, values = _statement(dialect, is_insert, 0), tuple(map(list, zip(*rows, strict=True)))
    else:
        statement, values = _statement(dialect, is_insert, len(rows)), tuple(chain.from_iterable(rows))
    return connection.exec_driver_sql(statement, values).rowcount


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
        return f"INSERT INTO {table} ({', '.join(names)}) {source}"
    changes = ", ".join(f"{name} = {new[name]}" for name in _UPDATED)
    unchanged = f"old.id = {new['id']} AND old.run = {new['run']} AND old.version = {new['version']} - 1"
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
        connection.execute(insert(tables.alerts), extras.alert | {"run": row.run, "version": row.version})
