"""Random keys that every coordinator of one store shares."""

import secrets

from sqlalchemy import Column, Table, select

from coordinator.store.database import Database
from coordinator.store.tables import metadata
from tcc.sql import Name, insert_if_absent

keys = Table(
    "tcc_keys",
    metadata,
    Column("name", Name(32), primary_key=True),
    Column("value", Name(64), nullable=False),
)


def shared_key(database: Database, name: str) -> str:
    with database.writing() as connection:
        insert_if_absent(connection, keys, {"name": name, "value": secrets.token_hex(32)})
        value: str = connection.execute(select(keys.c.value).where(keys.c.name == name)).scalar_one()
    return value
