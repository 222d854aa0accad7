"""Brings a database up to this version's tables, however many coordinators start at once."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, inspect, text
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from coordinator.store.database import SILENCE_TIMEOUT_SECONDS, Database, describe_error
from tcc.errors import TCCError

VERSION_TABLE = "tcc_schema_version"
_MIGRATIONS = Path(__file__).with_name("migrations")
_POSTGRES_LOCK = 0x7463635F736368


class StoreError(TCCError):
    """The store cannot be opened. The message is one line for the user."""


def migrate(database: Database) -> None:
    try:
        if database.dialect == "sqlite":
            _use_write_ahead_log(database)
        with database.reading() as connection:
            if _is_current(connection):
                return
        with _alone(database) as connection:
            if not _is_current(connection):
                _upgrade(connection)
    except SQLAlchemyError as error:
        where = database.url.set(query={}).render_as_string(hide_password=True)
        raise StoreError(f"cannot open the database {where}: {describe_error(error)}") from None


def _is_current(connection: Connection) -> bool:
    if not inspect(connection).has_table(VERSION_TABLE):
        return False
    found = connection.execute(text(f"SELECT version_num FROM {VERSION_TABLE}")).scalar()
    # Revisions are numbered by their file names, so that an ordinary start need not import Alembic.
    known = sorted(path.name[:4] for path in (_MIGRATIONS / "versions").glob("[0-9]*.py"))
    if found is not None and found not in known:
        raise StoreError(f"the database has schema {found}, newer than this coordinator's {known[-1]}; upgrade it")
    return bool(found == known[-1])


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")


@contextmanager
def _alone(database: Database) -> Iterator[Connection]:
    with database.writing() if database.dialect == "sqlite" else database.without_limits() as connection:
        if database.dialect == "postgresql":
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_POSTGRES_LOCK})"))
        elif database.dialect == "mysql":
            # The connection's closing releases the lock, after the commit. A lock's name has at most 64 characters.
            while not connection.execute(text("SELECT get_lock(sha2(concat('tcc ', database()), 256), 10)")).scalar():
                pass
        yield connection


def _use_write_ahead_log(database: Database) -> None:
    # Changing the journal mode does not honour the busy timeout when several processes try at once.
    deadline = time.monotonic() + SILENCE_TIMEOUT_SECONDS
    while True:
        try:
            with database.reading() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            return
        except OperationalError as error:
            if getattr(error.orig, "sqlite_errorcode", 0) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
