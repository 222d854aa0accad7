"""Runs the barrier's statements on a Django connection."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from django.db import IntegrityError

from tcc.barrier.tables import Statements, Tables, Values
from tcc.dbapi import driver, errors

_PARAMETER = re.compile(r":(\w+)")
_statements = cache(Statements)


class DjangoTables(Tables):
    def __init__(self, connection: Any) -> None:
        self.sql = _statements(connection.vendor, confirms_early=connection.Database.__name__ == "psycopg")
        self._connection = connection

    def is_intact(self) -> bool:
        return driver.is_intact_psycopg(self._connection.connection)

    def read(self, statement: str, values: Values) -> Sequence[Any]:
        text, names = _positional(statement)
        return rows_of(self._connection, text, [values[name] for name in names])

    def write(self, statement: str, values: Values) -> int:
        text, names = _positional(statement)
        try:
            return execute(self._connection, text, [values[name] for name in names])
        except IntegrityError as error:
            if errors.is_mysql_duplicate(error.__cause__):
                return 0
            raise

    def write_many(self, statement: str, values: Sequence[Values]) -> None:
        text, names = _positional(statement)
        with self._connection.cursor() as cursor:
            cursor.executemany(text, [[row[name] for name in names] for row in values])


def rows_of(connection: Any, statement: str, parameters: Any = None) -> Sequence[Any]:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return list(cursor.fetchall())


def execute(connection: Any, statement: str, parameters: Any = None) -> int:
    """Run a statement, and return how many rows it wrote."""
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return int(cursor.rowcount)


@cache
def insert_into(table: str, columns: tuple[str, ...]) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join(['%s'] * len(columns))})"


@lru_cache(maxsize=256)
def _positional(statement: str) -> tuple[str, list[str]]:
    return _PARAMETER.sub("%s", statement), _PARAMETER.findall(statement)
