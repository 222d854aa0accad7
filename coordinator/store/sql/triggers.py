"""The database of the triggers' inbox, for a store that is not SQL itself."""

from contextlib import ExitStack

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from coordinator.store.interface import StoreError
from coordinator.store.sql import durability, schema
from coordinator.store.sql.database import Database, describe_error
from tcc.errors import TCCError


def open_inbox(url: str, allow_lost_commits: bool) -> Engine:
    """Raises `StoreError`. The broker forgets an event once it is here, so this must be as durable as a store."""
    try:
        with ExitStack() as on_failure:
            database = Database(url)
            on_failure.callback(database.close)
            if database.is_memory:
                raise StoreError("a database in memory would lose events; name a file or a server")
            durability.check(database, allow_lost_commits)
            if database.is_file:
                schema.prepare_file(database)
            on_failure.pop_all()
    except (TCCError, SQLAlchemyError, OSError, ValueError) as error:
        raise StoreError(f"cannot use triggers_database: {describe_error(error)}") from None
    return database.engine
