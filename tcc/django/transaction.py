"""One local transaction on a Django connection: how each attempt begins and ends."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from django.db import Error, transaction

from tcc.dbapi import galera, priority
from tcc.dbapi.driver import Undo
from tcc.dbapi.messages import NO_JOURNAL
from tcc.dbapi.retries import Failure, Retries, failure_of
from tcc.django.queries import execute, rows_of
from tcc.failures import TransactionBroken, log_failure

T = TypeVar("T")

log = logging.getLogger("tcc.participant")


class Attempts:
    def __init__(self, connection: Any, serializable: bool) -> None:
        if connection.vendor not in ("sqlite", "postgresql", "mysql"):
            raise TransactionBroken(f"the barrier needs SQLite, PostgreSQL, MariaDB or MySQL, not {connection.vendor}")
        # Django's TestCase rolls everything back, so there a savepoint stands for the transaction.
        if not all(block._from_testcase for block in connection.atomic_blocks):
            raise TransactionBroken(
                "the call arrived inside transaction.atomic, so its reply would be sent before its commit: serve the"
                " participant with tcc.django.urls(), and keep it out of middleware that opens a transaction"
            )
        self._connection = connection
        self._is_galera = False
        self._driver: Any = None  # The driver's connection on which the last attempt began.
        self._serializable = serializable and connection.vendor != "sqlite"  # SQLite has no other level.

    def run(self, work: Callable[[Any], T], retries: Retries) -> T:
        """Commit `work(connection)`, or roll it back if it raises."""
        connection, committed = self._connection, list[bool]()
        try:
            with self._atomic(retries):
                connection.on_commit(lambda: committed.append(True))
                result = work(connection)
                if connection.needs_rollback:  # `atomic` would roll back without a word.
                    raise TransactionBroken
                if self._serializable and self._is_galera:
                    node = int(rows_of(connection, galera.FIND_NODE)[0][1])
                    execute(connection, galera.write_grid_line(node))
        except Exception as error:
            if not committed:
                raise
            # The writes are committed, so the reply must say so.
            log_failure(log, error, "an on_commit callback failed after its handler had committed")
        return result

    def read(self, query: Callable[[Any], T], _: Retries) -> T:
        """Call `query(connection)` outside a transaction, where a read takes no lock."""
        with ExitStack() as stack:
            if not self._connection.in_atomic_block:
                self._connect(stack)
            return query(self._connection)

    def failure_of(self, error: Exception) -> Failure | None:
        # Django drops a connection that cannot roll back, and then opens another one.
        is_disconnected = self._driver is not None and self._connection.connection is not self._driver
        return failure_of(error.__cause__, is_disconnected) if isinstance(error, Error) else None

    @contextmanager
    def _atomic(self, retries: Retries) -> Iterator[None]:
        connection = self._connection
        with ExitStack() as stack:
            if connection.in_atomic_block:
                stack.enter_context(transaction.atomic(connection.alias))
            else:
                self._begin(stack, retries)
            yield

    def _connect(self, stack: ExitStack) -> None:
        connection, self._driver = self._connection, None
        connection.close_if_health_check_failed()
        if not connection.get_autocommit():
            raise TransactionBroken(
                f"the database {connection.alias!r} has autocommit turned off, so transaction.atomic would never"
                " commit: remove AUTOCOMMIT from its settings"
            )
        self._driver = connection.connection
        stack.push(self._drop_if_unusable)
        if getattr(connection, "_tcc_prepared", (None,))[0] is not self._driver:
            connection._tcc_prepared = self._driver, _prepare(connection)
        self._is_galera = connection._tcc_prepared[1]

    def _begin(self, stack: ExitStack, retries: Retries) -> None:
        connection = self._connection
        self._connect(stack)
        if connection.vendor == "sqlite":
            # A transaction that reads first would fail, not wait, when it meets another writer.
            stack.enter_context(Undo()).shadow(connection, transaction_mode="IMMEDIATE")
        if self._serializable and retries.needs_priority and connection.vendor == "mysql":
            stack.callback(_release_priority, connection)
        if self._serializable and connection.Database.__name__ == "psycopg":
            # psycopg then names the level in its BEGIN, which saves a round trip.
            restore = partial(_set_level, self._driver, connection.connection.isolation_level)
            stack.callback(restore)
            _set_level(self._driver, priority.PSYCOPG_SERIALIZABLE)
            stack.enter_context(transaction.atomic(connection.alias))
            connection.on_commit(restore)  # Before the handler's own callbacks.
        else:
            stack.enter_context(transaction.atomic(connection.alias))
            if self._serializable:
                execute(connection, priority.SET_SERIALIZABLE)
        if self._serializable:
            retries.give_way_if_needed(connection.vendor, lambda query: rows_of(connection, query)[0][0])

    def _drop_if_unusable(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """Django keeps a connection that was lost while idle, if it fails before the transaction has begun."""
        if isinstance(error, Error) and self._connection.connection and not self._connection.is_usable():
            with suppress(Error):
                self._connection.close()


def _prepare(connection: Any) -> bool:
    """Check a new connection, and return whether it leads to a Galera node."""
    if connection.vendor == "sqlite":
        if rows_of(connection, "PRAGMA journal_mode")[0][0] == "off":
            raise TransactionBroken(NO_JOURNAL)
        if getattr(connection.connection, "autocommit", None) is True:  # Since Python 3.12.
            raise TransactionBroken("with autocommit=True sqlite3 ignores a commit: remove it from OPTIONS")
    if is_galera := connection.vendor == "mysql" and bool(rows_of(connection, galera.FIND_GALERA)):
        execute(connection, galera.WAIT_FOR_OTHER_NODES)
    return bool(is_galera)


def _set_level(driver: Any, level: int | None) -> None:
    if not driver.closed and driver.isolation_level != level:
        driver.isolation_level = level


def _release_priority(connection: Any) -> None:
    with suppress(Error):  # A lost connection has released it already.
        execute(connection, priority.MYSQL_RELEASE)
