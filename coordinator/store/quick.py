"""Short cuts that commit the usual batch from the event loop.

A writer thread has to win the GIL back after every call into its driver, which costs a busy loop more than the commit
does. Whatever is unusual is left to `writes.save`. Should a commit that seemed to fail have happened, the versions
will say so there.
"""

import sqlite3
import time
from typing import Any, Protocol

from sqlalchemy.exc import SQLAlchemyError

from coordinator.store import statements
from coordinator.store.database import Database
from coordinator.store.statements import Row
from coordinator.store.writes import Result, Saved, Write, results

QUICK_COMMIT_SECONDS = 0.002
SECONDS_PER_ROW = 0.00005
SLOW_COMMITS_TOLERATED = 3  # A checkpoint makes one commit slow on any disk.
REST_SECONDS = 2.0


class QuickWriter(Protocol):
    async def save(self, batch: list[Write]) -> list[Result] | None:
        """Takes writes with no extras. None leaves them to the caller."""

    async def close(self) -> None: ...


def quick_writer(database: Database) -> QuickWriter | None:
    if database.is_file:
        return _SqliteWriter(database)
    return _PostgresWriter(database) if database.uses_psycopg else None


class _SqliteWriter:
    """Blocks the loop, so it works only while the disk is quick and never waits for a lock."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._slow_commits = 0
        self._rest_until = 0.0

    async def save(self, batch: list[Write]) -> list[Result] | None:
        if time.monotonic() < self._rest_until:
            return None
        try:
            with self._database.without_waiting() as connection:
                try:
                    is_saved = connection and self._commit(connection, [write.row for write in batch])
                finally:
                    if connection and connection.in_transaction:
                        connection.rollback()
        except (sqlite3.Error, SQLAlchemyError):
            return None
        return [Saved.YES] * len(batch) if is_saved else None

    async def close(self) -> None:
        pass  # The connection is the database's.

    def _commit(self, connection: sqlite3.Connection, rows: list[Row]) -> bool:
        connection.execute("BEGIN IMMEDIATE")
        if not statements.write_all(connection.execute, "sqlite", rows):
            return False
        started = time.monotonic()
        connection.commit()
        ended = time.monotonic()
        is_slow = ended - started > QUICK_COMMIT_SECONDS + SECONDS_PER_ROW * len(rows)
        self._slow_commits = self._slow_commits + 1 if is_slow else 0
        if self._slow_commits >= SLOW_COMMITS_TOLERATED:
            self._rest_until = ended + REST_SECONDS
        return True


class _PostgresWriter:
    """One statement on psycopg's asyncio connection."""

    def __init__(self, database: Database) -> None:
        self._driver: Any = database.engine.dialect.loaded_dbapi
        self._database = database
        self._connection: Any = None

    async def save(self, batch: list[Write]) -> list[Result] | None:
        try:
            if self._connection is None:
                self._connection = await self._database.connect_async()
            cursor = await self._connection.execute(*statements.reporting(sorted([write.row for write in batch])))
            written = statements.reported((await cursor.fetchone())[0])
        except self._driver.Error:
            await self.close()
            return None
        return results(batch, written)

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.close()
