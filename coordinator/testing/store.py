"""The store's real tables and SQL on SQLite in memory, behind commits that can go wrong."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

from sqlalchemy import Connection, Engine, NullPool, create_engine
from sqlalchemy.exc import OperationalError

from coordinator.batching import Offload
from coordinator.store.interface import AsyncStore
from coordinator.store.sql.quick import QuickStore, SqliteWriter
from coordinator.store.sql.schema import migrate
from coordinator.store.sql.store import SqlStore
from coordinator.store.sql.tables import transactions
from coordinator.store.values import NEVER, NOBODY
from tcc import sql

_SURVEY = f"""
    SELECT count(*), total(owner != '{NOBODY}'), coalesce(min(due_at) FILTER (WHERE owner = '{NOBODY}'), {NEVER})
    FROM {transactions.name} WHERE owner IS NOT NULL
"""


class Commit(Enum):
    """What becomes of one commit."""

    DONE = "done"
    REJECTED = "a statement is rejected"
    FAILED = "the commit fails"
    UNHEARD = "the commit lands, but its result is lost"
    CRASH_BEFORE = "crash before the commit"
    CRASH_AFTER = "crash after the commit"


class Crash(BaseException):
    """Unwinds the code of a process that has just died, past its `except Exception`."""


class Survey(NamedTuple):
    unsettled: int
    owned: int
    due_at: float  # The earliest among those that nobody owns.


class SharedDatabase:
    def __init__(self, now: Callable[[], float], committed: Callable[[], None]) -> None:
        self.now = now
        self.committed = committed
        self.connection = _engine().connect()
        self.sqlite = _driver(self.connection)
        self.sqlite.deserialize(_empty_store())

    def survey(self) -> Survey:
        return Survey(*self.sqlite.execute(_SURVEY).fetchone())

    def unsettled_ids(self) -> list[str]:
        query = f"SELECT id FROM {transactions.name} WHERE owner IS NOT NULL ORDER BY created_at"
        return [id for (id,) in self.sqlite.execute(query)]

    def close(self) -> None:
        self.connection.close()


class SimulatedStore(SqlStore):
    """The store as one coordinator sees it. Blocking functions run one at a time, so all share one connection."""

    def __init__(self, database: SharedDatabase, next_commit: Callable[[], Commit]) -> None:
        self.engine = database.connection.engine
        self.url, self.dialect, self.is_memory = self.engine.url, "sqlite", True
        self.has_row_locks = False
        self._database = database
        self._next_commit = next_commit

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        yield self._database.connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        sqlite = self._database.sqlite
        sqlite.execute("BEGIN")
        try:
            yield self._database.connection
            self.commit()
        finally:
            sqlite.rollback()

    def commit(self) -> None:
        commit = self._next_commit()
        if commit in (Commit.DONE, Commit.UNHEARD, Commit.CRASH_AFTER):
            self._database.sqlite.commit()
            self._database.committed()
        if commit in (Commit.CRASH_BEFORE, Commit.CRASH_AFTER):
            raise Crash
        if commit is not Commit.DONE:
            statement = "a statement" if commit is Commit.REJECTED else None
            raise OperationalError(statement, None, sqlite3.OperationalError("simulated failure"))

    @contextmanager
    def without_waiting(self) -> Iterator[Any]:
        sqlite = self._database.sqlite
        yield SimpleNamespace(execute=sqlite.execute, commit=self.commit, rollback=sqlite.rollback)

    def attach_to(self, offload: Offload, is_quick: Callable[[], bool], crash: Callable[[], None]) -> AsyncStore:
        """Returns production's quick write path, which takes a batch whenever `is_quick` allows it."""
        return QuickStore(self, _QuickWriter(self, is_quick, crash), offload)

    def now(self) -> float:
        return self._database.now()


class _QuickWriter(SqliteWriter):
    def __init__(self, store: SimulatedStore, is_quick: Callable[[], bool], crash: Callable[[], None]) -> None:
        super().__init__(store, timer=store.now)
        self._is_quick = is_quick
        self._crash = crash

    async def commit(self, *batch: Any, **options: Any) -> set[str] | None:
        try:
            return await super().commit(*batch, **options) if self._is_quick() else None
        except Crash:
            self._crash()
            raise asyncio.CancelledError from None


@cache
def _engine() -> Engine:
    """Shared for its compiled statements. Each of its connections is a database of its own."""
    arguments: dict[str, Any] = {"isolation_level": None, "check_same_thread": False}
    return sql.mark_internal(create_engine("sqlite://", poolclass=NullPool, connect_args=arguments))


@cache
def _empty_store() -> bytes:
    database = SqlStore("sqlite://")
    migrate(database)
    with database.reading() as connection:
        image = _driver(connection).serialize()
    database.close()
    return image


def _driver(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)
