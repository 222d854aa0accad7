"""One attempt at a local transaction: how it begins, and when it may commit."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sqlalchemy import Connection
from sqlalchemy.orm import Session

from tcc import galera, sql
from tcc.database import direct, isolation, watch
from tcc.database.guard import Guard
from tcc.dbapi.messages import NO_JOURNAL
from tcc.dbapi.retries import Retries
from tcc.failures import TransactionBroken

T = TypeVar("T")
Settings = Sequence[tuple[str, Any]]

_HAS_JOURNAL = "tcc_has_journal"


def end_earlier_transaction(session: Session) -> Settings:
    """Commit what a request did with its scoped session before the handler, whose reads must all be fresh.

    Returns the settings that it made, such as a tenant's search path: the next transaction may get another connection.
    """
    settings: Settings = ()
    if session.in_transaction():
        settings = watch.settings_of(session.connection())
        session.commit()
    session.expire_all()
    return settings


class Attempt(watch.Watch):
    """As a watch, it sets the isolation level before the first statement of the user's `after_begin` listener."""

    def __init__(self, session: Session, serializable: bool, settings: Settings, retries: Retries) -> None:
        self._session = session
        self._bind = session.get_bind()
        self._serializable = serializable
        self._settings = settings
        self._retries = retries
        self._has_begun = False

    def run(self, work: Callable[[], T], is_guarded: bool, external_effects: bool) -> T:
        """Commit if `work` returns, and only if the transaction is still the one that was begun."""
        session = self._session
        with self:  # Also while it commits: the session's `after_commit` listeners are outside any handler.
            try:
                connection = self._connect()
                outer, inner = session.get_transaction(), connection.get_transaction()
                if is_guarded:
                    result = Guard(session, connection, external_effects).run(work)
                else:
                    result = work()
                    session.flush()
                if not (outer and outer.is_active and inner and inner.is_active):
                    raise TransactionBroken
                if self._serializable:
                    galera.serialize(connection)
                if not isinstance(self._bind, Connection):
                    isolation.skip_reset(connection)
                outer.commit()
            except BaseException:
                session.rollback()
                raise
        return result

    def on_statement(self, connection: Connection, statement: str) -> None:
        if not self._has_begun and connection.engine is self._bind.engine and connection.dialect.name != "sqlite":
            self._begin(connection)
        direct.send_deferred(connection)

    def _connect(self) -> Connection:
        bind, session = self._bind, self._session
        if isinstance(bind, Connection) and bind.in_transaction() and not session.in_transaction():
            # A test suite that rolls everything back asks for savepoints. Its transaction has its level already.
            if session.join_transaction_mode != "create_savepoint" and not bind.in_nested_transaction():
                raise TransactionBroken(
                    "the session is bound to a connection that is in a transaction, so its commit would save nothing:"
                    " bind it to the engine, or in a test set join_transaction_mode='create_savepoint'"
                )
            self._has_begun = True
        connection = session.connection()
        if self._has_begun and connection.dialect.name != "sqlite":
            _require_rollback(connection)
        else:
            self._begin(connection)
        return connection

    def _begin(self, connection: Connection) -> None:
        self._has_begun = True
        _require_rollback(connection)
        if connection.dialect.name == "sqlite":
            driver: Any = connection.connection.driver_connection
            if not driver.in_transaction:  # As in `sql.take_write_lock`.
                direct.execute(connection, "BEGIN IMMEDIATE")
            return
        galera.prepare(connection)
        if self._serializable:
            isolation.begin_serializable(connection, self._retries, not isinstance(self._bind, Connection))
        for statement, parameters in self._settings:
            connection.exec_driver_sql(statement, parameters)


def _require_rollback(connection: Connection) -> None:
    if not sql.can_roll_back(connection):
        raise TransactionBroken(
            "the engine is in AUTOCOMMIT mode, where nothing can be rolled back: give the handlers an engine without"
            " isolation_level='AUTOCOMMIT', the driver's autocommit=True or skip_autocommit_rollback"
        )
    if connection.dialect.name == "sqlite" and _HAS_JOURNAL not in connection.info:
        if connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "off":
            raise TransactionBroken(NO_JOURNAL)
        connection.info[_HAS_JOURNAL] = True
