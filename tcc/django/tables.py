"""Runs the barrier's statements on a Django connection."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from django.db import IntegrityError

from tcc.barrier.tables import Statements, Tables, Values
from tcc.dbapi import driver, errors
from tcc.dbapi.marks import Mark
from tcc.django import guard
from tcc.django.queries import execute, rows_of

_PARAMETER = re.compile(r":(\w+)")
_statements = cache(Statements)


class DjangoTables(Tables):
    def __init__(self, connection: Any) -> None:
        self.sql = _statements(connection.vendor, confirms_early=connection.Database.__name__ == "psycopg")
        self._connection = connection

    def is_intact(self) -> bool:
        return driver.is_intact_psycopg(self._connection.connection)

    def offer_mark(self, mark: Mark) -> None:
        guard.offer_mark(mark)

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


@lru_cache(maxsize=256)
def _positional(statement: str) -> tuple[str, list[str]]:
    return _PARAMETER.sub("%s", statement), _PARAMETER.findall(statement)
