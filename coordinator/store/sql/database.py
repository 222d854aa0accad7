"""Connections to the store's database, set up for durability and for giving up on a server that has gone."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url, text
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DataError, IntegrityError, StatementError
from sqlalchemy.pool import NullPool, QueuePool

from coordinator.store.interface import THREADS
from coordinator.store.sql.forks import ForkGuard
from tcc import galera
from tcc.sql import mark_internal, normalise_url

T = TypeVar("T")

BATCH_ROWS = 500
CONNECT_TIMEOUT_SECONDS = 5
SILENCE_TIMEOUT_SECONDS = 30
# A paused coordinator must not keep rows locked for longer than it takes the others to take over.
IDLE_TRANSACTION_SECONDS = 3
# MySQL has no such limit, only one on idle connections. The pool replaces each of them well before that.
MYSQL_IDLE_SECONDS = 30
LOCK_WAIT_SECONDS = 3  # All writes share one queue, so one locked row must not be waited for long.
CHECKPOINT_WAIT_SECONDS = 1

_POSTGRES_READ_ONLY = "25006"
_MYSQL_READ_ONLY = (1047, 1290, 1792, 1836)  # The first is from a Galera node that has lost its cluster.
_MYSQL_QUOTES_VALUES = (1064, 1292, 1366)  # A syntax error, and two of wrong values.
_USE_INNODB = "SET SESSION default_storage_engine = InnoDB"
_MYSQL_SILENCE_LIMITS = ("read_timeout", "write_timeout")

_NOW = {
    "sqlite": text("SELECT (julianday('now') - 2440587.5) * 86400.0"),
    "postgresql": text("SELECT extract(epoch FROM clock_timestamp())"),
    "mysql": text("SELECT timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)) / 1e6"),
}


class Database:
    def __init__(self, url: str) -> None:
        self.url = normalise_url(url)
        self.dialect = self.url.get_backend_name()
        self.is_memory = self.dialect == "sqlite" and _names_no_file(self.url)
        if self.is_file and "uri" not in self.url.query:  # A forked child may have changed its directory.
            self.url = self.url.set(database=os.path.abspath(self.url.database or ""))
        self.has_row_locks = self.dialect != "sqlite"
        self.engine = self._create_engine()
        is_postgres = self.dialect == "postgresql"
        self._reader = self.engine.execution_options(isolation_level="AUTOCOMMIT") if is_postgres else self.engine
        # SQLite makes a waiting writer sleep and poll, so our own threads queue here instead.
        self._write_lock = threading.Lock()
        self._nonblocking_connection: Any = None
        self._guard = ForkGuard(self.close) if self.is_file else nullcontext()

    @property
    def is_file(self) -> bool:
        return self.dialect == "sqlite" and not self.is_memory

    @property
    def uses_psycopg(self) -> bool:
        return self.url.drivername == "postgresql+psycopg"

    @property
    def names_several_hosts(self) -> bool:
        return "," in ",".join([*filter(None, [self.url.host]), *self.url.normalized_query.get("host", ())])

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Gives a connection on which each statement sees what has been committed by then.

        On PostgreSQL each statement is a transaction of its own, which saves two round trips.
        """
        with self._guard, self._reader.connect() as connection:
            galera.prepare(connection)
            yield connection

    @contextmanager
    def reading_by_index(self) -> Iterator[Connection]:
        """Gives a connection that always uses indexes. With old statistics, PostgreSQL would sort all rows."""
        with self.engine.connect() if self.dialect == "postgresql" else self.reading() as connection:
            if self.dialect == "postgresql":
                connection.exec_driver_sql(
                    f"SELECT {postgres_settings()}, set_config('enable_bitmapscan', 'off', true)"
                )
            galera.prepare(connection)
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Runs one transaction, which commits at the end of the block."""
        write_lock = self._write_lock if self.dialect == "sqlite" else nullcontext()
        with write_lock, self._guard, self.engine.begin() as connection:
            if self.dialect == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif self.dialect == "postgresql":
                connection.exec_driver_sql(f"SELECT {postgres_settings()}")
            galera.prepare(connection)
            yield connection

    @contextmanager
    def without_waiting(self) -> Iterator[sqlite3.Connection | None]:
        """Gives a SQLite connection that never waits for a lock, or None while another thread writes."""
        if not self._write_lock.acquire(blocking=False):
            yield None
            return
        try:
            with self._guard:
                if self._nonblocking_connection is None:
                    self._nonblocking_connection = self.engine.raw_connection()
                    self._nonblocking_connection.detach()
                    self._nonblocking_connection.execute("PRAGMA busy_timeout=0")
                yield self._nonblocking_connection.dbapi_connection
        finally:
            self._write_lock.release()

    async def connect_async(self) -> Any:
        """Opens a psycopg connection outside the pool, on which each statement commits."""
        from coordinator.store.sql import postgres

        options = {**self.engine.dialect.create_connect_args(self.url)[1], **self._connect_options()}
        connection = await postgres.AsyncConnection.connect(autocommit=True, **options)
        connection.silence_seconds = SILENCE_TIMEOUT_SECONDS
        return connection

    @contextmanager
    def without_limits(self) -> Iterator[Connection]:
        """Runs one transaction with no time limit, on a connection that is closed after it."""
        options = {name: value for name, value in self._connect_options().items() if name not in _MYSQL_SILENCE_LIMITS}
        engine = create_engine(
            self.url, connect_args=options, hide_parameters=True, poolclass=NullPool, isolation_level="READ COMMITTED"
        )
        with mark_internal(engine).begin() as connection:  # The server may have limits of its own for every session.
            if self.dialect == "postgresql":
                connection.execute(
                    text("SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL lock_timeout = 0")
                )
            else:
                galera.prepare(connection)
                connection.execute(text(_USE_INNODB))
                if connection.dialect.is_mariadb:  # type: ignore[attr-defined]
                    connection.execute(text("SET SESSION idle_transaction_timeout = 0"))
            yield connection

    def open_files(self) -> None:
        """Opens every connection to a SQLite file, because callers may later take all of the descriptors."""
        if self.is_file:
            with self._guard, self.without_waiting(), ExitStack() as stack:
                for _ in range(THREADS - self.engine.pool.checkedout()):  # type: ignore[attr-defined]
                    stack.enter_context(self.engine.connect()).exec_driver_sql(
                        "SELECT 1 FROM sqlite_master LIMIT 1"
                    ).all()

    def read_clock(self) -> float:
        with self.reading() as connection:
            return float(connection.execute(_NOW[self.dialect]).scalar_one())

    def empty_log(self) -> None:
        """Empties SQLite's write-ahead log, unless a reader keeps it in use. Every write waits meanwhile."""
        if self.is_file:
            with self._write_lock, self.reading() as connection:
                connection.exec_driver_sql(f"PRAGMA busy_timeout={CHECKPOINT_WAIT_SECONDS * 1000}")
                try:
                    connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
                finally:
                    connection.exec_driver_sql(f"PRAGMA busy_timeout={SILENCE_TIMEOUT_SECONDS * 1000}")

    def close(self) -> None:
        connection, self._nonblocking_connection = self._nonblocking_connection, None
        if connection is not None:
            connection.close()
        self.engine.dispose()

    def _connect_options(self) -> dict[str, Any]:
        """Returns the driver's options that the URL does not set."""
        options: dict[str, Any] = {"connect_timeout": CONNECT_TIMEOUT_SECONDS}
        if self.dialect == "sqlite":
            options = {"timeout": SILENCE_TIMEOUT_SECONDS, "check_same_thread": False, "isolation_level": None}
        elif self.dialect == "mysql":
            options |= dict.fromkeys(_MYSQL_SILENCE_LIMITS, SILENCE_TIMEOUT_SECONDS)
        else:
            options |= {"tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 2}
            if self.names_several_hosts:  # Otherwise the first that answers is used, even if it is a standby.
                options["target_session_attrs"] = "read-write"
        if self.uses_psycopg:  # A prepared statement belongs to a session, which a pooler shares out.
            options["prepare_threshold"] = None
        return {name: value for name, value in options.items() if name not in self.url.query}

    def _create_engine(self) -> Engine:
        options: dict[str, Any] = {"pool_size": THREADS, "max_overflow": THREADS}
        if self.is_memory:  # The data lives in one connection, which threads take in turns.
            options = {"poolclass": QueuePool, "pool_size": 1, "max_overflow": 0}
        elif self.is_file:  # See `open_files`.
            options["max_overflow"] = 0
        else:
            options["isolation_level"] = "READ COMMITTED"
        if self.dialect == "mysql":
            options["pool_recycle"] = MYSQL_IDLE_SECONDS * 2 / 3
        # Parameters hold payloads and branch headers, so they stay out of error messages.
        engine = create_engine(self.url, connect_args=self._connect_options(), hide_parameters=True, **options)
        if self.uses_psycopg:
            event.listen(engine, "do_connect", _connect_psycopg)
        if self.dialect != "postgresql":
            event.listen(engine, "connect", self._prepare)
        event.listen(engine, "handle_error", _leave_demoted_server)
        return mark_internal(engine)

    def _prepare(self, driver_connection: Any, _record: object) -> None:
        if self.dialect == "sqlite":
            statements = ["PRAGMA synchronous=FULL", "PRAGMA fullfsync=ON", "PRAGMA wal_autocheckpoint=4000"]
            statements.append("PRAGMA temp_store=MEMORY")  # A temporary file would need a descriptor.
            statements.append("PRAGMA secure_delete=ON")  # Or free pages would keep what was erased.
        else:
            limits = f"innodb_lock_wait_timeout = {LOCK_WAIT_SECONDS}, wait_timeout = {MYSQL_IDLE_SECONDS}"
            statements = [f"SET SESSION {limits}", _USE_INNODB]
            if "mariadb" in driver_connection.get_server_info().lower():
                statements.append(f"SET SESSION idle_transaction_timeout = {IDLE_TRANSACTION_SECONDS}")
        cursor = driver_connection.cursor()
        for statement in statements:
            cursor.execute(statement)
        cursor.close()
        driver_connection.commit()


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH_ROWS] for start in range(0, len(items), BATCH_ROWS))


def location_of(url: str | URL) -> str:
    """Says where a database is, with no password."""
    return make_url(url).set(query={}).render_as_string(hide_password=True)


def _names_no_file(url: URL) -> bool:
    name = (url.database or "").removeprefix("file:")
    return name in ("", ":memory:") or url.query.get("mode") == "memory" or url.query.get("vfs") == "memdb"


def postgres_settings() -> str:
    """Returns the select list that sets up one transaction. Behind a pooler, session settings would leak."""
    # Every query has its index. A plan that was cached while a table was tiny would go on scanning it as it grew.
    settings = dict.fromkeys(("enable_seqscan", "enable_hashjoin", "enable_mergejoin", "jit"), "off")
    settings["idle_in_transaction_session_timeout"] = f"{IDLE_TRANSACTION_SECONDS}s"
    settings["lock_timeout"] = f"{LOCK_WAIT_SECONDS}s"
    # Any weaker value could lose a commit in a crash or a failover.
    durable = "CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END"
    values = {name: f"'{value}'" for name, value in settings.items()} | {"synchronous_commit": durable}
    return ", ".join(f"set_config('{name}', {value}, true)" for name, value in values.items())


def _connect_psycopg(_dialect: object, _record: object, arguments: Any, options: Any) -> Any:
    from coordinator.store.sql import postgres

    connection = postgres.Connection.connect(*arguments, **options)
    connection.silence_seconds = SILENCE_TIMEOUT_SECONDS
    return connection


def _leave_demoted_server(context: ExceptionContext) -> None:
    """Drops the connections to a server that has become read-only, so that new ones reach the new primary."""
    error = context.original_exception
    if getattr(error, "sqlstate", None) == _POSTGRES_READ_ONLY or (error.args and error.args[0] in _MYSQL_READ_ONLY):
        context.is_disconnect = True


def describe_error(error: BaseException) -> str:
    """Returns one line, with no SQL and no parameters."""
    cause = error.orig if isinstance(error, StatementError) else error
    number = next(iter(cause.args), None) if cause else None
    if isinstance(error, DataError | IntegrityError) or type(error) is StatementError or number in _MYSQL_QUOTES_VALUES:
        return type(cause).__name__  # Its message may quote a value.
    return (str(cause).strip() or type(cause).__name__).splitlines()[0]
