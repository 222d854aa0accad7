"""What the barrier, the outbox, the inbox and the coordinator's store share about SQLite, PostgreSQL and MySQL."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from sqlalchemy import URL, Connection, Dialect, Engine, Insert, LargeBinary, String, Table, event, make_url
from sqlalchemy.dialects import mysql, postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError
from sqlalchemy.types import VARBINARY, TypeDecorator, TypeEngine

from tcc.errors import TCCError

MYSQL_DIALECTS = ("mysql", "mariadb")

# scheme: (dialect, default driver, the extra that installs it)
_BACKENDS = {
    "sqlite": ("sqlite", "pysqlite", None),
    "postgres": ("postgresql", "psycopg", "postgres"),
    "postgresql": ("postgresql", "psycopg", "postgres"),
    "mysql": ("mysql", "pymysql", "mysql"),
    "mariadb": ("mysql", "pymysql", "mysql"),
}
_POSTGRES_RETRYABLE = ("40001", "40P01", "55P03")  # Serialization failure, deadlock, lock timeout.
_MYSQL_RETRYABLE = (1020, 1205, 1213)  # Row changed since the snapshot, lock timeout, deadlock.
_MYSQL_DUPLICATE_KEY = 1062
_SQLITE_RETRYABLE = (5, 6)  # Busy, locked.


class DatabaseURLError(TCCError, ValueError):
    """The database URL cannot be used. The message never repeats the URL, which may hold a password."""


class Name(TypeDecorator[str]):
    """Text that compares and sorts byte for byte on every database. On MySQL the length counts UTF-8 bytes."""

    impl = String
    cache_ok = True

    def __init__(self, length: int = 128) -> None:
        super().__init__(length)
        self.length = length

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        if dialect.name in MYSQL_DIALECTS:
            return VARBINARY(self.length)
        return String(self.length, collation="C" if dialect.name == "postgresql" else None)

    def process_bind_param(self, value: str | None, dialect: Dialect) -> Any:
        return value.encode() if value is not None and dialect.name in MYSQL_DIALECTS else value

    def process_result_value(self, value: Any, dialect: Dialect) -> str | None:
        return value.decode() if isinstance(value, bytes) else value


class Bytes(TypeDecorator[bytes]):
    """Bytes of any size: MySQL's plain BLOB ends at 64 KiB."""

    impl = LargeBinary
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return mysql.LONGBLOB() if dialect.name in MYSQL_DIALECTS else LargeBinary()


def normalise_url(url: str | URL) -> URL:
    """The URL with its driver named and known to be installed. Raises `DatabaseURLError`."""
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        raise DatabaseURLError(
            "the database URL is malformed; it looks like sqlite:///tcc.db or postgresql://user:password@host/name"
        ) from None
    scheme, _, driver = parsed.drivername.partition("+")
    if scheme not in _BACKENDS:
        raise DatabaseURLError(f"the database {scheme!r} is not supported; use sqlite, postgresql, mysql or mariadb")
    dialect, default_driver, extra = _BACKENDS[scheme]
    parsed = parsed.set(drivername=f"{dialect}+{driver or default_driver}")
    try:
        parsed.get_dialect().import_dbapi()
    except ArgumentError:
        raise DatabaseURLError(f"{dialect} has no driver named {driver!r}") from None
    except ImportError:
        remedy = f"; it comes with the toolkit's extra [{extra}]" if driver in ("", default_driver) else ""
        raise DatabaseURLError(f"the database driver {driver or default_driver} is not installed{remedy}") from None
    return parsed


def is_retryable(error: BaseException) -> bool:
    """Whether the transaction lost to another one (deadlock, serialization, busy) and may be run again as a whole."""
    if not isinstance(error, DBAPIError):
        return False
    cause = error.orig
    if sqlite_code := getattr(cause, "sqlite_errorcode", None):
        return sqlite_code & 0xFF in _SQLITE_RETRYABLE
    sqlstate = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
    return sqlstate in _POSTGRES_RETRYABLE or _mysql_number(error) in _MYSQL_RETRYABLE


def begin_immediately(engine: Engine) -> None:
    """Have every transaction of a SQLite engine take the write lock at its start. Other engines are left alone.

    A connection with the execution option `read_only=True` begins without the lock.
    """
    if engine.dialect.name == "sqlite" and not event.contains(engine, "begin", _on_begin):
        event.listen(engine, "begin", _on_begin)


def take_write_lock(connection: Connection) -> None:
    """`begin_immediately` for the current transaction alone, on an engine that belongs to somebody else."""
    if connection.dialect.name == "sqlite":
        _begin(connection, "BEGIN IMMEDIATE")


def insert_if_absent(connection: Connection, table: Table, values: Mapping[str, Any]) -> bool:
    """Insert one row unless its primary key is taken, and say whether it went in.

    It waits for a transaction that is inserting the same key. Either way the caller's transaction stays usable.
    """
    try:
        return connection.execute(_conflict_free_insert(connection.dialect.name, table), values).rowcount == 1
    except IntegrityError as error:
        if _mysql_number(error) == _MYSQL_DUPLICATE_KEY:
            return False
        raise


def create_tables(connection: Connection, *tables: Table) -> None:
    """Create the tables that are missing and commit, even if other processes are doing the same."""
    for table in tables:
        try:
            take_write_lock(connection)
            table.create(connection, checkfirst=True)
            connection.commit()
        except DBAPIError:
            connection.rollback()
            if not connection.dialect.has_table(connection, table.name, table.schema):
                raise
    connection.commit()


@lru_cache(maxsize=256)
def _conflict_free_insert(dialect: str, table: Table) -> Insert:
    if dialect in MYSQL_DIALECTS:  # INSERT IGNORE would also hide truncation.
        return table.insert().inline().execution_options(preserve_rowcount=True)
    statement = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    statement = statement.on_conflict_do_nothing(index_elements=list(table.primary_key))
    return statement.inline().execution_options(preserve_rowcount=True)


def _mysql_number(error: DBAPIError) -> object:
    return error.orig.args[0] if error.orig and error.orig.args else None


def _on_begin(connection: Connection) -> None:
    _begin(connection, "BEGIN" if connection.get_execution_options().get("read_only") else "BEGIN IMMEDIATE")


def _begin(connection: Connection, statement: str) -> None:
    # Left to itself, sqlite3 begins only before the first write, so earlier reads would be outside the transaction.
    driver: Any = connection.connection.driver_connection
    if not driver.in_transaction:
        connection.exec_driver_sql(statement)
