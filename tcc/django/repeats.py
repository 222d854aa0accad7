"""Logs a handler's writes through Django, so that the barrier can find a repeated debit."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import Any, NamedTuple

from tcc.dbapi.repeats import WriteLog
from tcc.django.queries import rows_of

_NAME = r'["`][^"`]+["`]'
_ASSIGNMENT = rf"{_NAME} = (?:NULL|(?:_binary )?%s(?:::[\w ()\[\]]+)?)"
_COMPARISON = rf"(?:{_NAME}\.)?{_NAME} [<>=]+ %s"
# As the ORM writes `save()`, and an `update()` with plain values.
_PLAIN_UPDATE = re.compile(
    rf"UPDATE ({_NAME}) SET ({_ASSIGNMENT}(?:, {_ASSIGNMENT})*)"
    rf" WHERE (\(?{_COMPARISON}(?: AND {_COMPARISON})*\)?)(?: RETURNING [^%]*)?"
)
_ASSIGNED = re.compile(rf"({_NAME}) = (?:_binary )?%s")
# Django sends times and UUIDs to SQLite and MySQL as text.
_TIME_OR_UUID = re.compile(r"(?:\d{4}-\d\d-\d\d)? ?(?:\d\d:\d\d:[\d.]+)?|[0-9a-f]{32}")
_ROW_LOCK = {"sqlite": "", "postgresql": " FOR NO KEY UPDATE", "mysql": " FOR UPDATE"}  # The one that UPDATE takes.


class _Statement(NamedTuple):
    statement: str
    rows: list[Any]
    rowcount: int


class DjangoWriteLog(WriteLog):
    def __init__(self, connection: Any) -> None:
        super().__init__()
        self._connection = connection

    @contextmanager
    def logging(self, statement: str, parameters: Any, many: bool, cursor: Any) -> Iterator[None]:
        """Log the statement that runs inside, unless it fails."""
        changes = [] if many else self._changed_numbers(statement, parameters)
        yield
        self._entries.append(_Statement(statement, parameters if many else [parameters or ()], cursor.rowcount))
        for change in changes:
            self.add_increment(*change)

    def _parameters(self, entry: Any) -> Iterable[Any]:
        for row in entry.rows:
            values = [row[name] for name in sorted(row)] if isinstance(row, Mapping) else row
            values = [bytes(value) if isinstance(value, memoryview) else value for value in values]
            yield [value for value in values if not (isinstance(value, str) and _TIME_OR_UUID.fullmatch(value))]

    def _changed_numbers(self, statement: str, parameters: Any) -> list[tuple[object, str, Any, Any]]:
        """Read the numbers that the statement will replace in one row. A model does not remember its old values."""
        if not (found := _PLAIN_UPDATE.fullmatch(statement)):
            return []
        table, assignments, condition = found.groups()
        columns = _ASSIGNED.findall(assignments)
        numbers = {name: new for name, new in zip(columns, parameters or (), strict=False) if _is_number(new)}
        if not numbers:
            return []
        key = parameters[len(columns) :]
        query = f"SELECT {', '.join(numbers)} FROM {table} WHERE {condition} LIMIT 2"
        rows = rows_of(self._connection, query + _ROW_LOCK[self._connection.vendor], key)
        pairs = zip(numbers.items(), rows[0], strict=True) if len(rows) == 1 else ()
        return [
            ((table, condition, list(key)), name, old, new)
            for (name, new), old in pairs
            if _is_number(old) and float(old) != float(new)
        ]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)
