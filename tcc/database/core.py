"""The `Database` class: sessions from any kind of source, and local transactions that run again when they must."""

import asyncio
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import Connection, Engine, Table
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from sqlalchemy.util import await_only

from tcc import sql
from tcc.database import isolation, watch
from tcc.database.guard import Guard
from tcc.database.transaction import Attempt, Settings, end_earlier_transaction
from tcc.dbapi.priority import RetryQueue
from tcc.dbapi.retries import Failure, Retries, failure_of, run_with_retries
from tcc.failures import TransactionBroken

if TYPE_CHECKING:
    from flask import Flask

T = TypeVar("T")

# At SERIALIZABLE, MySQL's plain reads take locks. At READ UNCOMMITTED, they see what may be rolled back.
_MYSQL_READS = ("SET TRANSACTION ISOLATION LEVEL READ COMMITTED", ())


class Database:
    """Wraps an Engine, sessionmaker, scoped_session, Flask-SQLAlchemy `db`, AsyncEngine or async_sessionmaker.

    The methods are blocking code. For an async database that same code runs in SQLAlchemy's greenlet.
    Without `serializable`, handlers run at the engine's own isolation level. With `external_effects`, they may
    write through other connections.
    """

    def __init__(self, source: Any, *, serializable: bool = True, external_effects: bool = False) -> None:
        self.serializable = serializable
        self.external_effects = external_effects
        self.app: Flask | None = None  # Lends its context to a Flask-SQLAlchemy session outside requests.
        self._open_session, self.is_async, self._is_scoped = _session_factory(source)
        self._retry_queue = RetryQueue(isolation.wait_on_loop) if self.is_async else RetryQueue()

    def transact(self, work: Callable[[Any], T]) -> T:
        """Commit `work(session)`, or roll it back if it raises. After a lost conflict or connection it runs again.

        A lost commit may have gone through, so `work` must be safe to repeat. It can write only through its session,
        and cannot commit.
        """
        return self._transact(work, runs_handler=True)

    def bookkeep(self, work: Callable[[Any], T]) -> T:
        """`transact` for the toolkit's own work that runs no handler, at the engine's own isolation level."""
        return self._transact(work, runs_handler=False)

    def read(self, query: Callable[[Connection], T]) -> T:
        """Call `query`, which only reads. It sees what is committed, and waits for no handler's lock or turn."""
        if self._is_scoped and (app := self._app_to_enter()):
            with app.app_context():
                return self.read(query)
        attempt = partial(self._attempt_read, query, self._take_over_session() if self._is_scoped else ())
        return run_with_retries(attempt, _failure_of, RetryQueue(), self.sleep)

    def create_tables(self, *tables: Table) -> None:
        if app := self._app_to_enter():
            with app.app_context():
                return self.create_tables(*tables)
        with watch.Watch(), blocking_session(self._open_session()).get_bind().engine.connect() as connection:
            return sql.create_tables(connection, *tables)

    def sleep(self, seconds: float) -> None:
        if self.is_async:
            await_only(asyncio.sleep(seconds))
        else:
            time.sleep(seconds)

    def _transact(self, work: Callable[[Any], T], runs_handler: bool) -> T:
        if self._is_scoped and (app := self._app_to_enter()):
            with app.app_context():
                return self._transact(work, runs_handler)
        attempt = partial(self._attempt, work, runs_handler, self._take_over_session() if self._is_scoped else ())
        return run_with_retries(attempt, _failure_of, self._retry_queue, self.sleep)

    def _attempt(self, work: Callable[[Any], T], runs_handler: bool, settings: Settings, retries: Retries) -> T:
        blocking = blocking_session(session := self._open_session())
        try:
            attempt = Attempt(blocking, runs_handler and self.serializable, settings, retries)
            return attempt.run(partial(work, session), runs_handler, self.external_effects)
        finally:
            if not self._is_scoped:  # A scoped session is the application's to close.
                blocking.close()

    def _attempt_read(self, query: Callable[[Connection], T], settings: Settings, retries: Retries) -> T:
        bind = blocking_session(self._open_session()).get_bind()
        if bind.dialect.name == "sqlite" and isinstance(bind, Engine):
            # No transaction is begun, because the application's listener may begin it with the write lock.
            with watch.Watch(), bind.connect() as connection:
                return query(connection)
        if bind.dialect.name in sql.MYSQL_DIALECTS:
            settings = [_MYSQL_READS, *settings]
        return self._attempt(lambda session: query(blocking_session(session).connection()), False, settings, retries)

    def _take_over_session(self) -> Settings:
        session = self._open_session()
        if "commit" in vars(session):
            raise TransactionBroken("a handler cannot start another local transaction on its own session")
        return end_earlier_transaction(session)

    def _app_to_enter(self) -> "Flask | None":
        if self.app is None or not self._is_scoped:
            return None
        from flask import has_app_context

        return None if has_app_context() else self.app


def blocking_session(session: Any) -> Session:
    """The session itself, or the one behind an AsyncSession."""
    blocking: Session = getattr(session, "sync_session", session)
    return blocking


def checked_connection(session: Any) -> tuple[Connection, Callable[[str], str]]:
    """The session's connection, and a function that shows a statement for `direct` to the running handler's guard."""
    guard, blocking = watch.current(), blocking_session(session)
    if isinstance(guard, Guard) and guard.session is blocking:
        return guard.connection, guard.checked
    return blocking.connection(), str


def _failure_of(error: Exception) -> Failure | None:
    return failure_of(error.orig, error.connection_invalidated) if isinstance(error, DBAPIError) else None


def _session_factory(source: Any) -> tuple[Callable[[], Any], bool, bool]:
    """How to get a session, whether it is async, and whether it is scoped."""
    if isinstance(source, Engine):
        return partial(Session, source), False, False
    if isinstance(source, sessionmaker):
        return source, False, False
    if isinstance(scoped := getattr(source, "session", source), scoped_session):
        return scoped, False, True
    # Not imported here, because it needs greenlet. Whoever has an async engine has imported it.
    if extension := sys.modules.get("sqlalchemy.ext.asyncio"):
        if isinstance(source, extension.AsyncEngine):
            return partial(extension.AsyncSession, source), True, False
        if isinstance(source, extension.async_sessionmaker):
            return source, True, False
    raise TypeError(
        "the database must be an Engine, a sessionmaker, Flask-SQLAlchemy's db, an AsyncEngine"
        f" or an async_sessionmaker, not {type(source).__name__}"
    )
