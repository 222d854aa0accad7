"""Loads whole transactions."""

from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, select

from coordinator.store.records import Opened
from coordinator.store.sql.database import Database, chunks
from coordinator.store.sql.tables import parts, transactions
from coordinator.store.values import Damaged, Loaded, Row

_by_ids = transactions.c.id.in_(bindparam("ids", expanding=True))
_ROWS = select(*(transactions.c[name] for name in Row._fields)).where(_by_ids)
_VERSIONS = select(transactions.c.id, transactions.c.version).where(_by_ids)
_PARTS = (
    select(parts.c.data)
    .where(parts.c.run == bindparam("run"), parts.c.number >= bindparam("first"), parts.c.number < bindparam("end"))
    .order_by(parts.c.number)
)


def load(database: Database, ids: list[str]) -> list[Loaded | Damaged | None]:
    with database.reading() as connection:
        rows = {row[0]: row for row in connection.execute(_ROWS, {"ids": ids}).all()}
        return [assemble(connection, rows.get(id)) for id in ids]


def rows(database: Database, ids: list[str]) -> list[Row]:
    with database.reading() as connection:
        return rows_in(connection, ids)


def rows_in(connection: Connection, ids: Sequence[str]) -> list[Row]:
    found = {row[0]: Row(*row) for some in chunks(ids) for row in connection.execute(_ROWS, {"ids": some})}
    return [found[id] for id in ids if id in found]


def versions(database: Database, ids: list[str]) -> dict[str, int]:
    with database.reading() as connection:
        return dict(row for some in chunks(ids) for row in connection.execute(_VERSIONS, {"ids": some}).all())


def assemble(connection: Connection, values: Any) -> Loaded | Damaged | None:
    while values is not None:
        row = Row(*values)
        try:
            opened = Opened(row.record)
            wanted = {"run": row.run, "first": opened.parts.start, "end": opened.parts.stop}
            data = list(connection.execute(_PARTS, wanted).scalars()) if opened.parts else []
            if len(data) == len(opened.parts):
                return Loaded(row, *opened.assemble(data))
        except (msgspec.DecodeError, TypeError, ValueError, RecursionError) as error:
            return Damaged(str(error))
        # The parts were compacted or purged after the row was read.
        values = connection.execute(_ROWS, {"ids": [row.id]}).first()
        if values is not None and values.version == row.version:
            return Damaged("some of its parts are missing")
    return None
