"""Keeps a handler's writes inside its local transaction. It stops any other write before it is sent."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session
from sqlalchemy.util import await_only

from tcc import sql
from tcc.database import direct, watch
from tcc.database.repeats import SessionWriteLog
from tcc.database.uncommitted import Uncommitted
from tcc.dbapi import driver, errors, mysql_catalog
from tcc.dbapi.marks import HiddenRollback, Mark
from tcc.dbapi.messages import ENDING_STATEMENT, OR_DECLARE
from tcc.dbapi.statements import effects_of
from tcc.failures import TransactionBroken

T = TypeVar("T")

_SQLITE_SEAL = "tcc_seal"
_USE_THE_SESSION = (
    "write through the session that the handler is given. To use Model.query, db.session or a scoped_session,"
    " pass `db` or that scoped_session as the database, not its engine"
)
_OTHER_CONNECTION = (
    f"the handler wrote through another connection, which would not roll back with it: {_USE_THE_SESSION}. {OR_DECLARE}"
)
_DJANGO = (
    "the handler wrote through Django's ORM, which would not roll back with it: use its session, or give the"
    f" participant a tcc.django.DjangoBackend. {OR_DECLARE}"
)
_COMMIT = "a handler must not commit: its writes are committed when it returns; use flush()"


class Guard(Uncommitted):
    """Watches one attempt. A fault is kept, so the call fails even if the handler catches the error."""

    def __init__(self, session: Session, connection: Connection, external_effects: bool) -> None:
        super().__init__(_USE_THE_SESSION, own=session)
        self.session = session
        self.connection = connection
        self._dbapi_connection = connection.connection.dbapi_connection
        self._external_effects = external_effects
        self._fault: BaseException | None = None
        self._rolled_back = self._has_seen_error = False
        self.writes = SessionWriteLog()
        self.mark: Mark | None = None

    def run(self, work: Callable[[], T]) -> T:
        """Call `work` and flush the session, while the transaction cannot be committed. Raises if it did not last."""
        dialect = self.connection.dialect
        watch.listen_to_django()
        if not dialect.is_async:
            self.follow_sessions_of_thread()
        try:
            if dialect.driver == "psycopg2":
                on_ended = partial(self._refuse, ENDING_STATEMENT)
                with driver.postgres_commit_denied(self.connection.exec_driver_sql, _is_from_server, on_ended):
                    result = self._run_sealed(work)
            else:
                result = self._run_sealed(work)
        except BaseException as error:
            self.finish(error)
            raise
        finally:
            self.mark = None  # It refers to this guard, and the cycle would keep the session until a collection.
        self.finish(None)
        return result

    def checked(self, statement: str) -> str:
        """Return the statement, if it may run on the handler's connection."""
        if self.connection.closed:
            self._refuse(str(TransactionBroken()))
        self._check_effects(statement)
        return statement

    def is_intact(self) -> bool:
        """Whether it is known, without a statement, that the transaction has lost none of its writes."""
        if self._rolled_back or self.connection.closed or self.connection.invalidated:
            return False
        if self.connection.dialect.name == "postgresql":
            return driver.is_intact_psycopg(self.connection.connection.driver_connection)
        return not self._has_seen_error

    def on_statement(self, connection: Connection, statement: str) -> None:
        if connection is self.connection:
            self._check_own(statement)
        else:
            self._check_outside(_OTHER_CONNECTION, connection.dialect.name, statement)
            super().on_statement(connection, statement)

    def on_execute(self, context: Any) -> None:
        if context.root_connection is self.connection:
            self.writes.add_statement(context)

    def on_flush(self, session: Session) -> None:
        if session is self.session:
            self.writes.add_flush(session)

    def on_error(self, context: ExceptionContext) -> None:
        self.writes.drop_failed(context.execution_context)
        if context.connection is self.connection and context.sqlalchemy_exception and not context.is_disconnect:
            self._note_error(context.sqlalchemy_exception)

    def on_checkout(self, pooled: Any) -> None:
        # An async driver's connection is behind an adapter of SQLAlchemy's.
        if pooled.dbapi_connection is pooled.driver_connection:
            checks = driver.Checks(partial(self._check_outside, _OTHER_CONNECTION, self.connection.dialect.name))
            self._undo.shadow(pooled, **driver.checked_methods(pooled, type(pooled.dbapi_connection), checks))

    def on_django_statement(self, statement: str, dialect: str) -> None:
        self._check_outside(_DJANGO, dialect, statement)

    def _on_write_by_select(self, connection: Connection) -> None:
        if not self._external_effects:
            connection.connection.rollback()  # Or a handler that catches the error could still commit it.
            self._refuse(_OTHER_CONNECTION)
        super()._on_write_by_select(connection)

    def _run_sealed(self, work: Callable[[], T]) -> T:
        with self, driver.Undo() as seals:
            self._seal(seals)
            try:
                result = work()
                self.session.flush()
            except Exception as error:
                if self._fault is None or self._fault is error:
                    self._clear_mark(error)
                    raise
            if self._fault:
                raise self._fault
            if self._rolled_back:
                raise TransactionBroken
            self._clear_mark()
        return result

    def _seal(self, seals: driver.Undo) -> None:
        # Shadowed on the instances: an error raised by a commit listener would return the connection unrolled-back.
        connection, refuse = self.connection, partial(self._refuse, _COMMIT)
        get_bind = partial(self._bind_unless_written, self.session.get_bind, connection.engine)
        seals.shadow(self.session, commit=refuse, get_bind=get_bind)
        if connection.dialect.is_async:  # The way to an async driver's cursor, whose statements are not seen.
            seals.shadow(self.session, connection=partial(self._marked, self.session.connection))
        driver_seals, close = driver.Undo(), connection.close
        seals.append(driver_seals.__exit__)

        def unseal_and_close() -> None:
            """After a rollback the driver's connection goes back to the pool, and so to other threads."""
            driver_seals.__exit__()
            close()

        seals.shadow(connection, commit=refuse, close=unseal_and_close)
        self._seal_driver(driver_seals, refuse)

    def _seal_driver(self, seals: driver.Undo, refuse: Callable[[], NoReturn]) -> None:
        dialect, pooled = self.connection.dialect, self.connection.connection
        raw: Any = pooled.driver_connection
        seals.shadow(pooled, commit=partial(self._roll_back_and_refuse, pooled), **self._checked_methods(pooled, raw))
        if dialect.name == "sqlite":
            seal = pooled.info.get(_SQLITE_SEAL) or pooled.info.setdefault(_SQLITE_SEAL, driver.SQLiteSeal())
            seals.append(seal.deny_commit(raw, partial(self._note, _COMMIT), self._note_rollback, await_only))
        elif hasattr(raw, "__dict__") and hasattr(raw, "rollback"):
            rollback = partial(self._note_rollback, raw.rollback)
            seals.shadow(raw, commit=refuse, begin=refuse, rollback=rollback, **self._checked_methods(raw, raw))

    def _checked_methods(self, target: Any, raw: Any) -> dict[str, Callable[..., Any]]:
        checks = driver.Checks(partial(self._marked, self._check_own), self._note_error)
        return {} if self.connection.dialect.is_async else driver.checked_methods(target, type(raw), checks)

    def _marked(self, reach_driver: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """The driver's own cursor can also raise an error later, while its rows are read."""
        self._set_mark()
        return reach_driver(*arguments, **options)

    def _set_mark(self) -> None:
        if self.mark and not (self._fault or self._rolled_back):
            self.mark.set()

    def _clear_mark(self, error: Exception | None = None) -> None:
        if self.mark and self.session.is_active and not (self._fault or self._rolled_back):
            self.mark.clear(error)

    def _note_error(self, error: Exception) -> None:
        self._has_seen_error = True
        cause, fault = (error.orig, error) if isinstance(error, DBAPIError) else (error, HiddenRollback())
        if errors.has_rolled_back(cause, self._dbapi_connection):
            self._fault = self._fault or fault

    def _check_own(self, statement: str) -> None:
        self._check_effects(statement)
        direct.send_deferred(self.connection)

    def _check_effects(self, statement: str) -> None:
        connection = self.connection
        effects = effects_of(statement, connection.dialect.name)
        if effects.ends_transaction:
            self._refuse(ENDING_STATEMENT)
        if effects.needs_mark:
            self._set_mark()
        if not effects.writes:
            return
        if self._fault:
            raise self._fault
        if self._rolled_back or (connection.dialect.name == "sqlite" and not sql.awaits_commit(connection)):
            self._refuse(str(TransactionBroken()))
        if effects.tables or effects.procedures:
            query = partial(_rows_of, connection)
            if obstacle := mysql_catalog.find_obstacle(connection.dialect, query, effects, self._external_effects):
                self._refuse(obstacle)

    def _check_outside(self, message: str, dialect: str, statement: str) -> None:
        if not self._external_effects and effects_of(statement, dialect).writes:
            self._refuse(str(TransactionBroken()) if self._rolled_back else message)

    def _bind_unless_written(self, get_bind: Callable[..., Any], own: Engine, *arguments: Any, **options: Any) -> Any:
        """A session commits its binds one after another, so a crash between them would lose a write or repeat it."""
        bind = get_bind(*arguments, **options)
        if bind.engine is not own and not getattr(options.get("clause"), "is_select", False):
            self._refuse("a handler can write only to its session's default bind, and select() from the others")
        return bind

    def _note_rollback(self, rollback: Callable[[], object] = lambda: None) -> object:
        self._rolled_back = True
        return rollback()

    def _roll_back_and_refuse(self, pooled: Any) -> NoReturn:
        pooled.rollback()  # SQLAlchemy takes a failed commit for the end of the transaction.
        self._refuse(_COMMIT)

    def _note(self, message: str) -> BaseException:
        self._fault = self._fault or TransactionBroken(message)
        return self._fault

    def _refuse(self, message: str) -> NoReturn:
        raise self._note(message)


def offer_mark(mark: Mark) -> None:
    """The running handler's guard keeps the first mark that it is offered."""
    if isinstance(guard := watch.current(), Guard):
        guard.mark = guard.mark or mark


def _is_from_server(error: Exception) -> bool:
    return isinstance(error, DBAPIError) and not error.connection_invalidated


def _rows_of(connection: Connection, statement: str, parameters: tuple[Any, ...]) -> Sequence[Any]:
    return connection.exec_driver_sql(statement, parameters).all()
