"""The index of tags. Transactions that still have work to do get theirs."""

from contextlib import suppress

from alembic import op
from sqlalchemy import Column, inspect, select, update

from coordinator.modes import rules_for
from coordinator.modes.saga.functions import name_old_run
from coordinator.store.sql import reads, statements, tags
from coordinator.store.sql.database import chunks
from coordinator.store.sql.migrations import create_missing
from coordinator.store.sql.tables import transactions
from coordinator.store.tags import tags_of, tags_of_cause
from coordinator.store.values import Loaded, Row, Write, join_tags

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    connection, columns = op.get_bind(), transactions.c
    if not any(column["name"] == "tags" for column in inspect(connection).get_columns(transactions.name)):
        op.add_column(transactions.name, Column("tags", columns.tags.type, nullable=False, server_default=""))
    create_missing()
    for ids in chunks(connection.scalars(select(columns.id).where(columns.owner.is_not(None))).all()):
        rows = [row for row in map(_tagged, reads.rows_in(connection, ids)) if row.tags]
        for row in rows:
            connection.execute(update(transactions).where(columns.id == row.id).values(tags=row.tags))
        statements.change_tags(connection.exec_driver_sql, connection.dialect.name, tags.changes_of(map(Write, rows)))


def _tagged(row: Row) -> Row:
    found = tags_of_cause(row.cause) if row.cause else []  # A damaged record has only this.
    if isinstance(loaded := reads.assemble(op.get_bind(), row), Loaded):
        with suppress(Exception):  # One bad record must not stop the start. Recovery will flag it.
            record = rules_for(loaded.transaction).record
            name_old_run(loaded.transaction)
            found += tags_of(record)
    return row._replace(tags=join_tags(found))
