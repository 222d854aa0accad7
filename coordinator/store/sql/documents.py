"""Documents. Most are JSON in one table, and a few kinds have a table with a column for each field."""

import sqlite3
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import msgspec
from sqlalchemy import ColumnElement, Table, delete, func, select, tuple_, update

from coordinator.store.documents import ABSENT, Document, Kind
from coordinator.store.sql.database import Database
from coordinator.store.sql.tables import documents, keys, machines, nodes, pauses
from tcc.sql import insert_if_absent

T = TypeVar("T")

# Coordinators of the first release use these tables too. Pauses and keys have no version, and are always at 1.
_OWN_TABLES = {"machine": machines, "node": nodes, "pause": pauses, "key": keys}


def get(database: Database, kind: Kind[T], name: str, version: int | None = None) -> Document[T] | None:
    table, name_column, of_kind = _place(kind)
    query = select(name_column.label("key"), table).where(*of_kind, name_column == name)
    if kind.keeps_history:
        query = query.order_by(table.c.version.desc()).limit(1)
    with database.reading() as connection:
        row = connection.execute(query if version is None else query.where(table.c.version == version)).first()
    return None if row is None else _document(kind, row)


def of_kind(database: Database, kind: Kind[T]) -> list[Document[T]]:
    with database.reading() as connection:
        return [_document(kind, row) for row in connection.execute(_latest_of_each(kind))]


def put(database: Database, kind: Kind[T], name: str, value: T, version: int | None) -> bool:
    table, name_column, of_kind = _place(kind)
    fields: dict[str, Any] = {"kind": kind.name, "data": msgspec.json.encode(value)}
    if table is not documents:
        fields = msgspec.to_builtins(value, builtin_types=[bytes])
    first = fields | {name_column.name: name} | ({"version": (version or 0) + 1} if "version" in table.c else {})
    change = update(table).where(*of_kind, name_column == name).values(fields)
    if "version" in table.c:
        change = change.values(version=table.c.version + 1)
    with database.writing() as connection:
        if version == ABSENT or kind.keeps_history:
            return insert_if_absent(connection, table, first)
        if version is not None:
            return connection.execute(change.where(table.c.version == version)).rowcount == 1
        while not (connection.execute(change).rowcount or insert_if_absent(connection, table, first)):
            pass
    return True


def remove(database: Database, kind: Kind[T], names: list[str]) -> None:
    table, name_column, of_kind = _place(kind)
    with database.writing() as connection:
        connection.execute(delete(table).where(*of_kind, name_column.in_(names)))


def count_versions(database: Database, kind: Kind[T], may_wait: bool = True) -> int | None:
    query = f"SELECT count(*) FROM {_OWN_TABLES[kind.name].name}"
    if may_wait:
        with database.reading() as connection:
            return int(connection.exec_driver_sql(query).scalar_one())
    if database.is_file:
        with suppress(sqlite3.Error), database.without_waiting() as driver:
            return int(driver.execute(query).fetchall()[0][0]) if driver else None
    return None


def _place(kind: Kind[T]) -> tuple[Table, Any, list[ColumnElement[bool]]]:
    """Returns the kind's table, the column of names, and the conditions that select the kind."""
    if kind.keeps_history or kind.name in _OWN_TABLES:  # The shared table has room for one version only.
        table = _OWN_TABLES[kind.name]
        return table, table.primary_key.columns[0], []
    return documents, documents.c.name, [documents.c.kind == kind.name]


@cache
def _latest_of_each(kind: Kind[Any]) -> Any:
    table, name_column, of_kind = _place(kind)
    query = select(name_column.label("key"), table).where(*of_kind).order_by(name_column)
    if kind.keeps_history:
        latest = select(name_column, func.max(table.c.version)).group_by(name_column).correlate(None)
        return query.where(tuple_(name_column, table.c.version).in_(latest))
    return query


def _document(kind: Kind[T], row: Any) -> Document[T]:
    if kind.name in _OWN_TABLES:
        value = msgspec.convert(row, kind.type, from_attributes=True)
        return Document(row.key, getattr(row, "version", 1), value)
    return Document(row.key, row.version, msgspec.json.decode(row.data, type=kind.type))
