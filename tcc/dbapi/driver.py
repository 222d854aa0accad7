"""Guards the driver's own connection, whose statements and commits SQLAlchemy and Django do not see."""

import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

# PostgreSQL runs the query of such a cursor at commit, where the cast fails and rolls the transaction back.
_DECLARE_SEAL = (
    "DECLARE tcc_seal CURSOR WITH HOLD FOR SELECT CAST('a handler must not commit' || left(random()::text, 0) AS int)"
)
_PSYCOPG_IN_TRANSACTION = 2  # psycopg.pq.TransactionStatus.INTRANS


def is_intact_psycopg(driver: Any) -> bool:
    """Whether it is psycopg's, in a transaction with no error. After one, PostgreSQL takes a commit for a rollback."""
    return hasattr(driver, "pgconn") and driver.pgconn.transaction_status == _PSYCOPG_IN_TRANSACTION


class Undo(list[Callable[[], object]]):
    """Callbacks that run in reverse order when the block ends. Each call needs several, and ExitStack is slow."""

    def __enter__(self) -> "Undo":
        return self

    def __exit__(self, *_: object) -> None:
        while self:
            self.pop()()

    def shadow(self, target: object, **methods: object) -> None:
        """Replace methods or attributes of one object until the block ends."""
        attributes = target.__dict__
        earlier = None if attributes.keys().isdisjoint(methods) else attributes.copy()
        attributes |= methods
        self.append(partial(_restore, attributes, methods, earlier))


def _restore(attributes: dict[str, object], names: dict[str, object], earlier: dict[str, object] | None) -> None:
    for name in names:
        if earlier and name in earlier:
            attributes[name] = earlier[name]
        elif name in attributes:
            del attributes[name]


class Checks(NamedTuple):
    on_statement: Callable[[str], None]  # Before it runs.
    on_error: Callable[[Exception], None] = lambda _: None


class CheckedCursor:
    """A driver's cursor that shows its statements and their errors to `checks`, except in the methods `seen`."""

    def __init__(self, cursor: Any, checks: Checks, seen: tuple[str, ...] = ()) -> None:
        vars(self).update({name: getattr(cursor, name) for name in seen}, _cursor=cursor, _checks=checks)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._cursor, name)
        return partial(_run_checked, attribute, self._checks, name) if name in _RUNNERS else attribute

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._cursor, name, value)

    def __iter__(self) -> Any:
        return iter(self._cursor)

    def __next__(self) -> Any:
        return next(self._cursor)

    def __enter__(self) -> "CheckedCursor":
        self._cursor.__enter__()
        return self

    def __exit__(self, *details: Any) -> Any:
        return self._cursor.__exit__(*details)


# The methods that run SQL, each with the statement that its first argument stands for.
_RUNNERS = {
    "execute": "{}",
    "executemany": "{}",
    "executescript": "{}",
    "copy": "{}",
    "callproc": "CALL {}",
}
_SELF_REPORTING = ("sqlalchemy.", "django.", "tcc.database.direct", "tcc.dbapi.")  # They show their own statements.
_runners_of: dict[type, list[str]] = {}


def checked_methods(connection: Any, driver_class: type, checks: Checks) -> dict[str, Callable[..., Any]]:
    """Replacements for the methods through which a blocking connection, or a pool's proxy for it, runs SQL."""
    if driver_class not in _runners_of:
        _runners_of[driver_class] = [name for name in _RUNNERS if hasattr(connection, name)]
    methods: dict[str, Callable[..., Any]] = {"cursor": partial(_open_cursor, connection.cursor, checks)}
    for name in _runners_of[driver_class]:
        methods[name] = partial(_run_checked, getattr(connection, name), checks, name)
    return methods


def _open_cursor(open_cursor: Callable[..., Any], checks: Checks, /, *given: Any, **options: Any) -> Any:
    opened = open_cursor(*given, **options)
    is_seen = sys._getframe(1).f_globals.get("__name__", "").startswith(_SELF_REPORTING)
    return opened if is_seen else CheckedCursor(opened, checks)


def _run_checked(run: Any, checks: Checks, name: str, /, *given: Any, **options: Any) -> Any:
    statement = given[0] if given else options.get("query", "")
    if hasattr(statement, "as_string") and hasattr(run, "__self__"):  # Composed with psycopg.sql.
        statement = statement.as_string(run.__self__)
    text = statement.decode(errors="replace") if isinstance(statement, bytes) else statement
    checks.on_statement(_RUNNERS[name].format(text))
    try:
        return run(*given, **options)
    except Exception as error:
        checks.on_error(error)
        raise


@contextmanager
def postgres_commit_denied(
    execute: Callable[[str], object], is_server_error: Callable[[Exception], bool], on_ended: Callable[[], object]
) -> Iterator[None]:
    """The methods of psycopg2's connection cannot be replaced, so the server is made to refuse a commit."""
    execute(_DECLARE_SEAL)
    yield
    try:
        execute("CLOSE tcc_seal")
    except Exception as error:
        if not is_server_error(error):
            raise
        on_ended()


class SQLiteSeal:
    """The methods of sqlite3's connection cannot be replaced, but SQLite asks before it prepares a statement.

    Installing an authorizer makes SQLite prepare every cached statement again. So there is one for each connection,
    and it is installed again only if a COMMIT may be among those statements.
    """

    def __init__(self) -> None:
        self._listeners: tuple[Callable[[], object], Callable[[], object]] | None = None
        self._endings = 0  # Prepared since the last handler. The first ended its transaction, and is not cached.

    def deny_commit(
        self,
        driver: Any,
        on_commit: Callable[[], object],
        on_rollback: Callable[[], object],
        wait: Callable[[Any], object] | None = None,
    ) -> Callable[[], None]:
        """Return the function that allows commits again. `wait` awaits the calls of an async driver."""
        if self._endings != 1 and (pending := driver.set_authorizer(self._authorize)) is not None and wait:
            wait(pending)
        self._listeners = on_commit, on_rollback
        return partial(self._allow_commit, driver)

    def _allow_commit(self, driver: Any) -> None:
        self._listeners, self._endings = None, 2
        with suppress(sqlite3.ProgrammingError, ValueError):  # It was closed meanwhile.
            if driver.in_transaction:
                self._endings = 0

    def _authorize(self, action: int, operation: str | None, *_: object) -> int:
        if action != sqlite3.SQLITE_TRANSACTION or operation == "BEGIN":
            return sqlite3.SQLITE_OK
        if self._listeners is None:
            self._endings += 1
            return sqlite3.SQLITE_OK
        on_commit, on_rollback = self._listeners
        if operation == "ROLLBACK":
            on_rollback()
            return sqlite3.SQLITE_OK
        on_commit()
        return sqlite3.SQLITE_DENY
