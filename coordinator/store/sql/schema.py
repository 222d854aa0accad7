"""Brings a database up to this version's tables, however many coordinators start at once."""

import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from sqlalchemy import Connection, func, inspect, select, text
from sqlalchemy.exc import OperationalError

from coordinator.store.interface import StoreError
from coordinator.store.sql import durability, galera, statements
from coordinator.store.sql.database import SILENCE_TIMEOUT_SECONDS, Database, location_of
from tcc.files import make_private
from tcc.galera import is_galera

VERSION_TABLE = "tcc_schema_version"
_MIGRATIONS = Path(__file__).with_name("migrations")
_POSTGRES_LOCK = 0x7463635F736368

log = logging.getLogger("tcc.store")


def prepare(database: Database, allow_lost_commits: bool) -> bool:
    durability.check(database, allow_lost_commits)
    return migrate(database)


def migrate(database: Database) -> bool:
    """Returns whether the store is new."""
    where = prepare_file(database) if database.is_file else location_of(database.url)
    with database.reading() as connection:
        if _is_current(connection):
            return False
    with _migration_lock(database) as connection:
        is_new = not inspect(connection).has_table(VERSION_TABLE)
        if not _is_current(connection):
            _upgrade(connection)
    if is_new and not database.is_memory:
        # A warning, because Python shows no less by default, and a wrong path would hide every earlier transaction.
        log.warning("created a new, empty store at %s", where)
    return is_new


def prepare_file(database: Database) -> str:
    """Returns the SQLite file's path."""
    make_private(path := _file_of(database))
    _use_write_ahead_log(database)
    return path


def _file_of(database: Database) -> str:
    with database.reading() as connection:
        return str(connection.exec_driver_sql("PRAGMA database_list").all()[0].file)


def _is_current(connection: Connection) -> bool:
    if not inspect(connection).has_table(VERSION_TABLE):
        return False
    found = connection.execute(text(f"SELECT version_num FROM {VERSION_TABLE}")).scalar()
    # Revisions are numbered by their file names, so that an ordinary start need not import Alembic.
    known = sorted(path.name[:4] for path in (_MIGRATIONS / "versions").glob("[0-9]*.py"))
    if found is not None and found not in known:
        raise StoreError(f"the database has schema {found}, newer than this coordinator's {known[-1]}; upgrade it")
    if connection.dialect.name == "postgresql" and not connection.scalar(select(func.to_regproc(statements.FUNCTION))):
        return False
    return bool(found == known[-1])


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(statements.CREATE_FUNCTION)


@contextmanager
def _migration_lock(database: Database) -> Iterator[Connection]:
    with database.writing() if database.dialect == "sqlite" else database.without_limits() as connection:
        if database.dialect == "postgresql":
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_POSTGRES_LOCK})"))
        elif database.dialect == "mysql":
            # The connection's closing releases the lock, after the commit. A lock's name has at most 64 characters.
            while not connection.execute(text("SELECT get_lock(sha2(concat('tcc ', database()), 256), 10)")).scalar():
                pass
        with galera.migration_lock(connection) if is_galera(connection) else nullcontext():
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
