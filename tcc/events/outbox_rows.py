"""Writes an outbox row in the caller's SQLAlchemy transaction."""

from functools import cache
from typing import Any

from sqlalchemy import Connection, Insert, bindparam, func
from sqlalchemy.dialects import mysql, postgresql
from sqlalchemy.exc import DBAPIError

from tcc import sql
from tcc.events import tables
from tcc.events.atomicity import AnySession, join_transaction

_INSERT = tables.outbox.insert().inline()
# aiomysql cannot send bytes.
_INSERT_HEX = _INSERT.values(headers=func.unhex(bindparam("headers_hex")), body=func.unhex(bindparam("body_hex")))


def insert_row(session: AnySession, row: dict[str, Any]) -> None:
    try:
        _insert(join_transaction(session), row)
    except DBAPIError as error:
        if sql.is_missing_table(error, *tables.TABLES):
            error.add_note("The outbox's tables are missing: call tcc.events.create_tables(), or run your migration.")
        raise


def _insert(connection: Connection, row: dict[str, Any]) -> None:
    key = row["ordering_key"]
    if key is not None and connection.dialect.name != "sqlite":  # SQLite has one writer at a time anyway.
        connection.execute(_lock_key(connection.dialect.name), {"ordering_key": key, "used_at": row["created_at"]})
    if connection.dialect.name in sql.MYSQL_DIALECTS:
        row["headers_hex"], row["body_hex"] = row.pop("headers").hex(), row.pop("body").hex()
        connection.execute(_INSERT_HEX, row)
    else:
        connection.execute(_INSERT, row)


@cache
def _lock_key(dialect: str) -> Insert:
    if dialect in sql.MYSQL_DIALECTS:
        insert = mysql.insert(tables.outbox_keys)
        return insert.on_duplicate_key_update(used_at=insert.inserted.used_at)
    upsert = postgresql.insert(tables.outbox_keys)
    return upsert.on_conflict_do_update(index_elements=["ordering_key"], set_={"used_at": upsert.excluded.used_at})
