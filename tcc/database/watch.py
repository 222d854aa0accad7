"""Shows the database work of a running handler or step to its `Watch`.

The listeners are global, because a stray write may use any engine. A context variable limits them to the code that
the handler runs, so other threads and tasks pay one look-up for each statement.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar, Token
from functools import cache
from typing import Any, Self
from weakref import WeakKeyDictionary, WeakSet, ref

from sqlalchemy import Connection, Engine, Pool, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.orm import Session

from tcc import sql

_MAX_SETTINGS = 32


class Watch:
    """Is told what a function does, and may raise to stop it. This base class allows everything.

    Inside its `with` block, it replaces the watch of any caller.
    """

    is_open = True  # A task that the function started keeps its context, and may outlive it.
    _token: "Token[Watch | None]"

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.is_open = False
        _current.reset(self._token)

    def on_statement(self, connection: Connection, statement: str) -> None:
        pass

    def on_execute(self, context: Any) -> None:
        """Is given the execution context of a statement that `on_statement` has allowed."""

    def on_flush(self, session: Session) -> None:
        pass

    def on_error(self, context: ExceptionContext) -> None:
        pass

    def on_session(self, session: Session) -> None:
        pass

    def on_checkout(self, pooled: Any) -> None:
        pass

    def on_django_statement(self, statement: str, dialect: str) -> None:
        pass


class ForeignWatch(Watch):
    """For a handler of another backend: shows `check` each statement and its dialect."""

    def __init__(self, check: Callable[[str, str], None]) -> None:
        self._check = check

    def on_statement(self, connection: Connection, statement: str) -> None:
        self._check(statement, connection.dialect.name)


_current: ContextVar[Watch | None] = ContextVar("tcc_watch", default=None)
# Both the thread and the context must match: FastAPI moves a request's session between the threads of one pool.
_begun: ContextVar[tuple[int, WeakSet[Session]] | None] = ContextVar("tcc_sessions", default=None)
_sessions: WeakKeyDictionary[Connection, ref[Session]] = WeakKeyDictionary()
_settings: WeakKeyDictionary[Connection, deque[tuple[str, Any]]] = WeakKeyDictionary()


def current() -> Watch | None:
    watch = _current.get()
    return watch if watch is not None and watch.is_open else None


def sessions_of_thread() -> WeakSet[Session]:
    """The sessions that have begun a transaction on this thread, in this context."""
    begun = _begun.get()
    if begun is None or begun[0] != threading.get_ident():
        _begun.set(begun := (threading.get_ident(), WeakSet()))
    return begun[1]


def session_of(connection: Connection) -> Session | None:
    reference = _sessions.get(connection)
    return reference() if reference else None


def settings_of(connection: Connection) -> list[tuple[str, Any]]:
    """The statements, with their parameters, that changed the connection's settings outside any handler."""
    return list(_settings.get(connection, ()))


@event.listens_for(Engine, "do_execute")
@event.listens_for(Engine, "do_executemany")
def _on_execute(cursor: Any, statement: str, parameters: Any, context: Any) -> None:
    if watch := current():
        if _is_users(context.root_connection):
            watch.on_statement(context.root_connection, statement)
            watch.on_execute(context)
    elif statement[:40].lstrip().upper().startswith(("SET ", "USE ", "SELECT SET_CONFIG")):
        _settings.setdefault(context.root_connection, deque(maxlen=_MAX_SETTINGS)).append((statement, parameters))


@event.listens_for(Engine, "do_execute_no_params")
def _on_execute_without_parameters(cursor: Any, statement: str, context: Any) -> None:
    _on_execute(cursor, statement, None, context)


@event.listens_for(Engine, "handle_error")
def _on_error(context: ExceptionContext) -> None:
    if watch := current():
        watch.on_error(context)


@event.listens_for(Pool, "checkout")
def _on_checkout(driver: Any, record: Any, pooled: Any) -> None:
    if (watch := current()) and sql.INTERNAL not in record.info:
        watch.on_checkout(pooled)


@event.listens_for(Session, "after_transaction_create")
def _on_transaction(session: Session, transaction: Any) -> None:
    sessions_of_thread().add(session)
    _on_attach(session, None)


@event.listens_for(Session, "before_attach")
def _on_attach(session: Session, instance: Any) -> None:
    if watch := current():
        watch.on_session(session)


@event.listens_for(Session, "after_flush")
def _on_flush(session: Session, context: Any) -> None:
    if watch := current():
        watch.on_flush(session)


@event.listens_for(Session, "after_begin")
def _on_begin(session: Session, transaction: Any, connection: Connection) -> None:
    _sessions[connection] = ref(session)


def _is_users(connection: Connection) -> bool:
    try:
        return sql.INTERNAL not in connection.info
    except NotImplementedError:  # SQLAlchemy is asking the server about itself, on an engine's first connection.
        return False


def listen_to_django() -> None:
    """Django has connections for each thread: this thread's are wrapped now, and the others when they connect."""
    if (django := sys.modules.get("django.db")) and (signals := sys.modules.get("django.db.backends.signals")):
        _wrap_new_connections(signals.connection_created)
        if sys.modules["django.conf"].settings.configured:
            for connection in django.connections.all():
                _wrap_django(connection)


@cache
def _wrap_new_connections(signal: Any) -> None:
    signal.connect(_wrap_django)


def _wrap_django(connection: Any, **_: Any) -> None:
    if _on_django_execute not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _on_django_execute)  # Django removes the user's own from the end.


def _on_django_execute(execute: Any, statement: str, parameters: Any, many: bool, context: Any) -> Any:
    if watch := current():
        watch.on_django_statement(str(statement), context["connection"].vendor)
    return execute(statement, parameters, many, context)
