"""Keeps a handler's writes inside its `transaction.atomic`. It stops any other write before it is sent."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

from django.db import Error, connections, router
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from tcc.dbapi import driver, errors, mysql_catalog
from tcc.dbapi.marks import HiddenRollback, Mark
from tcc.dbapi.messages import ENDING_STATEMENT, OR_DECLARE
from tcc.dbapi.statements import effects_of
from tcc.django.queries import execute, rows_of
from tcc.django.repeats import DjangoWriteLog
from tcc.failures import TransactionBroken

T = TypeVar("T")

_COMMIT = "a handler must not commit: its writes are committed when it returns"
_BROKEN = (
    "the handler's transaction was ended, or a database error was caught inside it: raise Refused to roll back,"
    " and put a statement that may fail in a transaction.atomic block of its own"
)


class Guard:
    """Watches one attempt. A fault is kept, so the call fails even if the handler catches the error."""

    def __init__(self, connection: Any, external_effects: bool) -> None:
        self.connection = connection
        self.is_open = True  # A task that the handler started keeps its context, and may outlive it.
        self.writes = DjangoWriteLog(connection)
        self.mark: Mark | None = None
        self._external_effects = external_effects
        self._fault: BaseException | None = None

    def run(self, work: Callable[[Any], T]) -> T:
        """Call `work` with a connection that cannot commit. Raises if the transaction did not last."""
        with driver.Undo() as seals, ExitStack() as blocks:
            self._seal(seals, blocks)
            try:
                result = work(self.connection)
            except Exception as error:
                if self._fault is None or self._fault is error:
                    self._clear_mark(error)
                    raise
            if self._fault:
                raise self._fault
            self._clear_mark()
        return result

    def execute(self, run: Callable[..., Any], statement: Any, parameters: Any, many: bool, context: Any) -> Any:
        """Check a statement of any Django connection, and run it."""
        connection = context["connection"]
        text = statement.as_string(connection.connection) if hasattr(statement, "as_string") else str(statement)
        self._check(connection, text)
        if connection is not self.connection:
            return run(statement, parameters, many, context)
        parameters = list(parameters) if many else parameters  # It may be an iterator.
        try:
            with self.writes.logging(text, parameters, many, context["cursor"]):
                return run(statement, parameters, many, context)
        except Error as error:
            self._note_error(connection, error)
            raise

    def check_outside(self, where: str, statement: str, dialect: str) -> None:
        if not self._external_effects and effects_of(statement, dialect).writes:
            self._refuse(
                f"the handler wrote {where}, which would not roll back with it: write only to the database"
                f" {self.connection.alias!r}, from the handler's own thread. {OR_DECLARE}"
            )

    def _check(self, connection: Any, statement: str) -> None:
        if connection is not self.connection:
            self.check_outside(f"through another connection, to {connection.alias!r}", statement, connection.vendor)
            return
        effects = effects_of(statement, connection.vendor)
        if effects.ends_transaction:
            self._refuse(ENDING_STATEMENT)
        if effects.needs_mark:
            self._set_mark()
        if not effects.writes:
            return
        if self._fault:
            raise self._fault
        if connection.needs_rollback or (connection.vendor == "sqlite" and not connection.connection.in_transaction):
            self._refuse(_BROKEN)
        if effects.tables or effects.procedures:
            query = partial(rows_of, connection)
            if obstacle := mysql_catalog.find_obstacle(connection, query, effects, self._external_effects):
                self._refuse(obstacle)

    def _check_raw(self, statement: str) -> None:
        """The driver's own cursor can also raise an error later, while its rows are read."""
        self._set_mark()
        self._check(self.connection, statement)

    def _set_mark(self) -> None:
        if self.mark and not (self._fault or self.connection.needs_rollback):
            self.mark.set()

    def _clear_mark(self, error: Exception | None = None) -> None:
        if self.mark and not (self._fault or self.connection.needs_rollback):
            self.mark.clear(error)

    def _seal(self, seals: driver.Undo, blocks: ExitStack) -> None:
        own, raw = self.connection, self.connection.connection
        commit, rollback = partial(self._refuse, _COMMIT), partial(self._refuse, _BROKEN)
        seals.shadow(own, commit=commit, rollback=rollback, close=rollback)
        if own.vendor == "sqlite":
            if vars(own).get("_tcc_seal", (None,))[0] is not raw:
                own._tcc_seal = raw, driver.SQLiteSeal()
            seals.append(own._tcc_seal[1].deny_commit(raw, partial(self._note, _COMMIT), partial(self._note, _BROKEN)))
        elif hasattr(raw, "__dict__"):
            cursors = driver.checked_methods(raw, type(raw), self._checks(own)._replace(on_statement=self._check_raw))
            seals.shadow(raw, commit=commit, begin=commit, rollback=rollback, **cursors)
        else:  # psycopg2.
            blocks.enter_context(driver.postgres_commit_denied(partial(execute, own), lambda _: not raw.closed, commit))
        for connection in connections.all():
            _wrap(connection)
            open_cursor = partial(self._open_cursor, connection, connection.create_cursor)
            seals.shadow(connection, create_cursor=open_cursor)
        if "sqlalchemy" in sys.modules:  # Otherwise the handler has no engine to write through.
            from tcc.database.watch import ForeignWatch

            blocks.enter_context(ForeignWatch(partial(self.check_outside, "through SQLAlchemy")))

    def _open_cursor(self, connection: Any, create: Callable[..., Any], name: str | None = None) -> Any:
        """Django's wrappers do not see `callproc`, `copy` or `executescript`."""
        return driver.CheckedCursor(create(name), self._checks(connection), seen=("execute", "executemany"))

    def _checks(self, connection: Any) -> driver.Checks:
        return driver.Checks(partial(self._check, connection), partial(self._note_error, connection))

    def _note_error(self, connection: Any, error: Exception) -> None:
        cause, fault = (error.__cause__, error) if isinstance(error, Error) else (error, HiddenRollback())
        if connection is self.connection and errors.has_rolled_back(cause, connection.connection):
            self._fault = self._fault or fault

    def _note(self, message: str) -> BaseException:
        self._fault = self._fault or TransactionBroken(message)
        return self._fault

    def _refuse(self, message: str) -> NoReturn:
        raise self._note(message)


class _ReadFromPrimary:
    """A router that keeps a handler's reads in its transaction. A balance read from a replica would lose updates."""

    def db_for_read(self, model: Any, **hints: Any) -> str | None:
        guard = _current.get()
        alias = guard.connection.alias if guard and guard.is_open else None
        return alias if alias and router.db_for_write(model, **hints) == alias else None


_current: ContextVar[Guard | None] = ContextVar("tcc_django_guard", default=None)
_ROUTER = _ReadFromPrimary()


def run_guarded(work: Callable[[Any], T], external_effects: bool, connection: Any) -> T:
    if router.routers and router.routers[0] is not _ROUTER:
        router.routers = [_ROUTER, *(other for other in router.routers if other is not _ROUTER)]
    token = _current.set(guard := Guard(connection, external_effects))
    try:
        return guard.run(work)
    finally:
        guard.is_open = False
        _current.reset(token)


def offer_mark(mark: Mark) -> None:
    if (guard := _current.get()) and guard.is_open:
        guard.mark = guard.mark or mark


def write_log() -> DjangoWriteLog:
    """The writes of the running handler."""
    return cast(Guard, _current.get()).writes


@receiver(connection_created)  # For the connections of other threads.
def _wrap(connection: Any, **_: Any) -> None:
    if _on_execute not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _on_execute)  # Django removes the user's own from the end.


def _on_execute(run: Callable[..., Any], *arguments: Any) -> Any:
    guard = _current.get()
    return guard.execute(run, *arguments) if guard and guard.is_open else run(*arguments)
