"""Loads whole transactions."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, select

from coordinator.store.decoding import decode, part_numbers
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
        numbers = part_numbers(row)
        wanted = {"run": row.run, "first": numbers.start, "end": numbers.stop}
        data = list(connection.execute(_PARTS, wanted).scalars()) if numbers else []
        if len(data) == len(numbers):
            return decode(row, data)
        # The parts were compacted or purged after the row was read.
        values = connection.execute(_ROWS, {"ids": [row.id]}).first()
        if values is not None and values.version == row.version:
            return Damaged("some of its parts are missing")
    return None
