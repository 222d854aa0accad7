"""Runs the barrier's statements on a SQLAlchemy connection."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Dialect, Table, text
from sqlalchemy.exc import IntegrityError

from tcc.barrier.tables import Statements, Tables, Values
from tcc.database import direct, watch
from tcc.database.guard import Guard, offer_mark
from tcc.dbapi import MYSQL_DIALECTS, errors
from tcc.dbapi.marks import Mark


class SQLAlchemyTables(Tables):
    def __init__(self, schema: tuple[Table, Table], connection: Connection, check: Callable[[str], str] = str) -> None:
        self._connection, self._check = connection, check
        rows, horizons = schema
        self.sql = _statements(connection.dialect, connection.schema_for_object(rows), rows, horizons)

    def is_intact(self) -> bool:
        return isinstance(guard := watch.current(), Guard) and guard.is_intact()

    def offer_mark(self, mark: Mark) -> None:
        offer_mark(mark)

    def read(self, statement: str, values: Values) -> Sequence[Any]:
        return direct.rows_of(self._connection, self._check(statement), values)

    def write(self, statement: str, values: Values) -> int:
        try:
            return direct.execute(self._connection, self._check(statement), values)
        except IntegrityError as error:
            if errors.is_mysql_duplicate(error.orig):
                return 0
            raise

    def write_many(self, statement: str, values: Sequence[Values]) -> None:
        self._connection.execute(text(statement), values)


@lru_cache(maxsize=256)
def _statements(dialect: Dialect, schema: str | None, *tables: Table) -> Statements:
    rows, horizons = (direct.table_name(dialect, schema, table) for table in tables)
    confirms_early = dialect.driver == "psycopg" or direct.has_blocks(dialect)  # Elsewhere it saves no round trip.
    return Statements("mysql" if dialect.name in MYSQL_DIALECTS else dialect.name, rows, horizons, confirms_early)
