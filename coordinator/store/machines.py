"""Published state machines. A row is never changed or removed."""

import sqlite3
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Column, Double, Integer, Table, and_, func, select

from coordinator.store.database import Database
from coordinator.store.tables import metadata
from tcc.sql import Bytes, Name, insert_if_absent

machines = Table(
    "tcc_machines",
    metadata,
    Column("name", Name(128), primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("published_at", Double, nullable=False),
    Column("comment", Bytes, nullable=False),
    Column("content", Bytes, nullable=False),  # JSON: the definition and the services' addresses.
)
_COUNT = select(func.count()).select_from(machines)


class Published(NamedTuple):
    name: str
    version: int
    published_at: float
    comment: bytes
    content: bytes = b""  # Left out of a listing.


def count(database: Database) -> int:
    """Changes whenever anything is published."""
    with database.reading() as connection:
        return connection.execute(_COUNT).scalar_one()


def count_at_once(database: Database) -> int | None:
    """The same for the event loop, or None if that would mean waiting."""
    if database.is_file:
        with suppress(sqlite3.Error), database.without_waiting() as connection:
            if connection is not None:
                return int(connection.execute("SELECT count(*) FROM tcc_machines").fetchall()[0][0])
    return None


def find(database: Database, name: str, version: int | None = None) -> Published | None:
    """The latest version, unless one is named."""
    query = select(machines).where(machines.c.name == name).order_by(machines.c.version.desc()).limit(1)
    with database.reading() as connection:
        row = connection.execute(query if version is None else query.where(machines.c.version == version)).first()
    return None if row is None else Published(*row)


def latest_of_each(database: Database) -> list[Published]:
    column = machines.c
    newest = select(column.name, func.max(column.version).label("version")).group_by(column.name).subquery()
    query = select(column.name, column.version, column.published_at, column.comment)
    query = query.join(newest, and_(column.name == newest.c.name, column.version == newest.c.version))
    with database.reading() as connection:
        return sorted(Published(*row) for row in connection.execute(query))


def publish(database: Database, name: str, comment: bytes, content: bytes, now: float) -> Published:
    """Adds a version, unless the latest has this content: a program may publish each time it starts."""
    while (latest := find(database, name)) is None or latest.content != content:
        row = Published(name, latest.version + 1 if latest else 1, now, comment, content)
        with database.writing() as connection:
            if insert_if_absent(connection, machines, row._asdict()):
                return row
    return latest
