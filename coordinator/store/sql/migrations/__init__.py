"""Alembic migrations. Each must do no harm where its change is already there.

MySQL commits each statement, so one that was cut short runs again. And a new store gets today's tables from the first.
"""

from alembic import op
from sqlalchemy import Column, Table, inspect

from coordinator.store.sql.tables import metadata


def create_missing() -> None:
    """Creates the tables and indexes that `tables` declares and the database lacks."""
    metadata.create_all(op.get_bind())
    for table in metadata.sorted_tables:
        for index in table.indexes:
            index.create(op.get_bind(), checkfirst=True)


def add_missing_columns(table: Table) -> None:
    present = {column["name"] for column in inspect(op.get_bind()).get_columns(table.name)}
    for column in table.columns:
        if column.name not in present:
            default = column.server_default
            op.add_column(table.name, Column(column.name, column.type, nullable=False, server_default=default))
