"""Finds the writes that a function made and that nobody will commit."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection, RootTransaction, event
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session
from sqlalchemy.util.concurrency import in_greenlet

from tcc import sql
from tcc.database import watch
from tcc.dbapi.driver import Undo
from tcc.dbapi.statements import effects_of
from tcc.errors import Pending
from tcc.failures import TransactionBroken

_STEP_REMEDY = "call commit() on it before returning, or rollback() to drop them"
_POSTGRES_HAS_WRITTEN = """
    SELECT txid_current_if_assigned() IS NOT NULL AND EXISTS (
        SELECT 1 FROM pg_locks JOIN pg_class ON pg_class.oid = relation
        WHERE pid = pg_backend_pid() AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
        AND relkind = 'r' AND relpersistence <> 't')
"""


class UncommittedWrites(TransactionBroken):
    """A function ended with writes that it had neither committed nor rolled back."""


@contextmanager
def no_lost_writes() -> Iterator[None]:
    """Raise `UncommittedWrites` if the code inside leaves writes in a SQLAlchemy session or connection.

    They are rolled back, also when the code raises, so that a later user of the session does not commit them.
    """
    uncommitted = Uncommitted(_STEP_REMEDY)
    uncommitted.follow_sessions_of_thread()
    try:
        with uncommitted:
            yield
    except BaseException as error:
        uncommitted.finish(error)
        raise
    uncommitted.finish(None)


class Uncommitted(watch.Watch):
    """Follows every session and connection that a function uses, except `own`."""

    def __init__(self, remedy: str, own: Session | None = None) -> None:
        self._remedy = remedy
        self._own = own
        self._sessions: dict[Session, set[int]] = {}  # Each with the objects that were changed before the function.
        self._writers: dict[Connection, RootTransaction | None] = {}  # Each with the transaction that wrote last.
        self._closed_unsaved = False
        self._undo = Undo()

    def follow_sessions_of_thread(self) -> None:
        """Call it first if nothing else runs on this thread meanwhile, so that any change to its sessions counts."""
        # Changing an object that was loaded earlier fires no event.
        for session in [*watch.sessions_of_thread()]:
            if session is not self._own and session.in_transaction():
                self._follow(session, _changed(session))

    def finish(self, error: BaseException | None) -> None:
        """Roll back what is unsaved. Raise if there is any, unless the function has failed anyway."""
        if not (self._undo or self._sessions):
            return
        with self._undo:
            is_unsaved = self._roll_back() or self._closed_unsaved
        if is_unsaved and (error is None or isinstance(error, Pending)):
            raise UncommittedWrites(f"writes to a session or connection were never committed: {self._remedy}")

    def on_session(self, session: Session) -> None:
        if session is not self._own and session not in self._sessions:
            self._follow(session, set())

    def on_statement(self, connection: Connection, statement: str) -> None:
        if session := watch.session_of(connection):
            self.on_session(session)
        effects = effects_of(statement, connection.dialect.name)
        if connection not in self._writers and (effects.writes or effects.may_write):
            self._writers[connection] = None
            event.listen(connection, "after_cursor_execute", self._note_write)
            self._undo.append(partial(event.remove, connection, "after_cursor_execute", self._note_write))
            self._check_at_close(connection, partial(self._has_written, connection))

    def _follow(self, session: Session, changed_before: set[int]) -> None:
        self._sessions[session] = changed_before
        self._check_at_close(session, partial(self._is_unsaved, session))

    def _check_at_close(self, target: Session | Connection, is_unsaved: Callable[[], bool]) -> None:
        """No event tells a close, which drops writes in silence, from a rollback."""
        close = target.close

        def checked_close() -> None:
            # A `with` block that an exception leaves is meant to roll back.
            if watch.current() is self and sys.exception() is None and is_unsaved():
                self._closed_unsaved = True
            close()

        if "close" not in vars(target):
            self._undo.shadow(target, close=checked_close)

    def _note_write(self, connection: Connection, cursor: Any, statement: str, *_: Any) -> None:
        effects = effects_of(statement, connection.dialect.name)
        # With RETURNING, SQLite counts the rows only as they are fetched.
        changed_rows = cursor.rowcount != 0 or cursor.description
        if effects.ends_transaction:
            self._writers[connection] = None
        elif effects.writes and changed_rows and sql.awaits_commit(connection):
            self._writers[connection] = connection.get_transaction()
        elif effects.may_write and not effects.writes and _has_locked_a_table_to_write(connection):
            self._on_write_by_select(connection)

    def _on_write_by_select(self, connection: Connection) -> None:
        self._writers[connection] = connection.get_transaction()

    def _has_written(self, connection: Connection) -> bool:
        transaction = self._writers[connection]
        return transaction is not None and transaction.is_active

    def _is_unsaved(self, session: Session) -> bool:
        connections = (connection for connection in self._writers if watch.session_of(connection) is session)
        return any(map(self._has_written, connections)) or bool(_changed(session) - self._sessions[session])

    def _roll_back(self) -> bool:
        """Roll back whatever has unsaved writes, and say whether anything had."""
        sessions = [session for session in self._sessions if self._is_unsaved(session)]
        connections = [connection for connection in self._writers if self._has_written(connection)]
        unsaved: list[Session | Connection] = [*sessions, *connections]
        # An async connection can be reached only from its event loop.
        if not any(connection.dialect.is_async for connection in connections) or in_greenlet():
            for target in unsaved:
                with suppress(SQLAlchemyError):  # The function's own fault is the one to report.
                    target.rollback()
        return bool(unsaved)


def _has_locked_a_table_to_write(connection: Connection) -> bool:
    """A function's writes do not show in the statement. Only PostgreSQL can tell of them."""
    if connection.dialect.name != "postgresql":
        return False
    driver: Any = connection.connection.dbapi_connection
    with closing(driver.cursor()) as cursor:  # The driver's, so that no listener sees the question.
        cursor.execute(_POSTGRES_HAS_WRITTEN)
        return bool(cursor.fetchone()[0])


def _changed(session: Session) -> set[int]:
    modified = (instance for instance in session.dirty if session.is_modified(instance))
    return {id(instance) for instance in (*session.new, *session.deleted, *modified)}
