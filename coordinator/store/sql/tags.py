"""The index of tags. A row lists its own tags, so that its entries can be found again."""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, Connection, func

from coordinator.store.sql.statements import TagChange
from coordinator.store.sql.tables import transactions
from coordinator.store.values import Write, join_tags, split_tags


def changes_of(writes: Iterable[Write]) -> list[TagChange]:
    changes: list[TagChange] = []
    for write in writes:
        row = write.row
        if row.tags != write.old_tags:
            old, new = split_tags(write.old_tags), split_tags(row.tags)
            changes += [(tag, row.created_at, row.id, True) for tag in new if tag not in old]
            changes += [(tag, row.created_at, row.id, False) for tag in old if tag not in new]
    return changes


def carries(connection: Connection, tags: Iterable[str]) -> list[ColumnElement[bool]]:
    """Returns the checks that a transaction's row has each of the tags. SQLite's LIKE would ignore their case."""
    position = func.strpos if connection.dialect.name == "postgresql" else func.instr
    return [position(transactions.c.tags, join_tags([tag])) > 0 for tag in tags]
