"""The barrier's backend for SQLite, PostgreSQL and MySQL, through SQLAlchemy."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from sqlalchemy import MetaData
from sqlalchemy.util import await_only, greenlet_spawn

from tcc import sql
from tcc.barrier.rules import BarrierCall
from tcc.barrier.sql import SQLBackend
from tcc.barrier.sqlalchemy.schema import define_tables
from tcc.barrier.sqlalchemy.tables import SQLAlchemyTables
from tcc.barrier.tables import Tables
from tcc.database import Database, blocking_session, checked_connection, watch
from tcc.database.guard import Guard

T = TypeVar("T")


class SQLAlchemyBackend(SQLBackend):
    """The arguments are those of `Participant`."""

    def __init__(
        self, source: Any, metadata: MetaData | None = None, serializable: bool = True, external_effects: bool = False
    ) -> None:
        super().__init__()
        self.database = Database(source, serializable=serializable, external_effects=external_effects)
        self.is_async, self.serializable, self.external_effects = self.database.is_async, serializable, external_effects
        self._schema = define_tables(MetaData() if metadata is None else metadata)

    def transact(self, work: Callable[[Any], T], runs_handler: bool = True) -> T:
        return self.database.transact(work) if runs_handler else self.database.bookkeep(work)

    def cumulative_writes(self, session: Any, call: BarrierCall) -> list[str]:
        blocking_session(session).flush()
        return cast(Guard, watch.current()).writes.digests(call.phase)

    def use_app(self, app: Any) -> None:
        self.database.app = app

    def create_tables(self) -> None:
        self.database.create_tables(*self._schema)

    def is_missing_table(self, error: BaseException) -> bool:
        return sql.is_missing_table(error, *self._schema)

    def is_retryable(self, error: BaseException) -> bool:
        return sql.is_retryable(error)

    async def run(self, blocking: Callable[[], T], is_question: bool = False) -> T:
        return await (greenlet_spawn(blocking) if self.is_async else super().run(blocking, is_question))

    def wait(self, awaitable: Awaitable[T]) -> T:
        return await_only(awaitable)

    def sleep(self, seconds: float) -> None:
        self.database.sleep(seconds)

    def _tables(self, session: Any) -> SQLAlchemyTables:
        return SQLAlchemyTables(self._schema, *checked_connection(session))

    def _read(self, query: Callable[[Tables], T]) -> T:
        return self.database.read(lambda connection: query(SQLAlchemyTables(self._schema, connection)))
