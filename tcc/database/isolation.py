"""SERIALIZABLE, and priority after lost conflicts, for one transaction on a SQLAlchemy connection."""

import asyncio
from concurrent.futures import Future
from functools import partial
from typing import Any

from sqlalchemy import Connection, Pool, event
from sqlalchemy.util import await_only

from tcc.database import direct
from tcc.dbapi import MYSQL_DIALECTS
from tcc.dbapi.priority import MYSQL_RELEASE, PSYCOPG_SERIALIZABLE, SET_SERIALIZABLE
from tcc.dbapi.retries import Retries

_ON_RETURN = "tcc_on_return"
_MYSQL_IN_TRANSACTION = 1  # A flag in the status of the server's replies.


def wait_on_loop(futures: list[Future[None]], seconds: float) -> None:
    await_only(asyncio.wait([asyncio.wrap_future(future) for future in futures], timeout=seconds))


def begin_serializable(connection: Connection, retries: Retries, is_pooled: bool) -> None:
    """The level holds for this transaction only, so the application's other work keeps its own.

    `is_pooled` says that the connection goes back to its pool when the transaction ends.
    """
    pooled: Any = connection.connection
    dialect = connection.dialect
    if is_pooled and dialect.driver == "psycopg" and not (driver := pooled.driver_connection).pgconn.transaction_status:
        # psycopg then names the level in its BEGIN, which saves a round trip.
        set_level = pooled.dbapi_connection.set_isolation_level
        pooled.info[_ON_RETURN] = partial(set_level, driver.isolation_level)
        set_level(PSYCOPG_SERIALIZABLE)
    elif is_pooled and direct.has_blocks(dialect):
        direct.defer(connection, SET_SERIALIZABLE)
    else:
        direct.execute(connection, SET_SERIALIZABLE)
    if retries.needs_priority and dialect.name != "postgresql":
        pooled.info[_ON_RETURN] = partial(_release_priority, pooled.dbapi_connection)
    retries.give_way_if_needed(dialect.name, lambda query: direct.rows_of(connection, query)[0][0])


def skip_reset(connection: Connection) -> None:
    """Call it just before the commit of a pooled connection. The pool's ROLLBACK after it would be a round trip."""
    if connection.dialect.name in MYSQL_DIALECTS:
        connection.info.setdefault(_ON_RETURN, partial(_skip_rollback_if_idle, connection.connection))


def _skip_rollback_if_idle(pooled: Any) -> None:
    # mysqlclient does not show the status. `pooled` is a proxy that ends with this checkout.
    if not getattr(pooled.driver_connection, "server_status", _MYSQL_IN_TRANSACTION) & _MYSQL_IN_TRANSACTION:
        pooled.rollback = lambda: None


def _release_priority(dbapi_connection: Any) -> None:
    cursor = dbapi_connection.cursor()
    cursor.execute(MYSQL_RELEASE)
    cursor.close()


@event.listens_for(Pool, "reset")
def _on_return_to_pool(dbapi_connection: Any, record: Any, state: Any) -> None:
    """If the callback raises, the pool drops the connection."""
    if record is not None and (callback := record.info.pop(_ON_RETURN, None)) and state.asyncio_safe:
        callback()
