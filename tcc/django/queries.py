"""Runs the toolkit's own statements on a Django connection."""

from collections.abc import Sequence
from functools import cache
from typing import Any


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
