"""Short cuts that commit the usual batch from the event loop.

A writer thread has to win the GIL back after every call into its driver, which costs a busy loop more than the commit
does. Whatever is unusual is left to `writes.save`. If a commit seemed to fail but did happen, the version check
there finds out.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from sqlalchemy.exc import SQLAlchemyError

from coordinator.batching import Offload
from coordinator.store.interface import AsyncStore, Store
from coordinator.store.sql import locks, statements, tags
from coordinator.store.sql.database import Database
from coordinator.store.sql.statements import TagChange
from coordinator.store.sql.writes import results
from coordinator.store.values import Result, Row, Write

QUICK_COMMIT_SECONDS = 0.002
SECONDS_PER_ROW = 0.00005
SLOW_COMMITS_TOLERATED = 3  # A checkpoint makes one commit slow on any disk.
REST_SECONDS = 2.0
LOCK_ATTEMPTS = 40
LOCK_PAUSE_SECONDS = 0.00005


class QuickWriter(Protocol):
    async def commit(
        self, rows: list[Row], tag_changes: Sequence[TagChange] = (), locking: Sequence[Write] = ()
    ) -> set[str] | None:
        """Returns the ids of the rows that it committed, or None to leave the batch to `writes.save`."""

    async def close(self) -> None: ...


class QuickStore(AsyncStore):
    def __init__(self, store: Store, writer: QuickWriter, offload: Offload | None = None) -> None:
        super().__init__(store, offload)
        self._writer = writer

    def save(self, writes: list[Write]) -> "asyncio.Future[list[Result]]":
        if any(write.extras and not write.extras.has_only_locks for write in writes):
            return super().save(writes)
        return asyncio.get_running_loop().create_task(self._save_quickly(writes))

    async def close(self) -> None:
        await super().close()
        await self._writer.close()

    async def _save_quickly(self, writes: list[Write]) -> list[Result]:
        locking = [write for write in writes if write.extras]
        written = await self._writer.commit([write.row for write in writes], tags.changes_of(writes), locking)
        return await super().save(writes) if written is None else results(writes, written)


def quick_writer(database: Database) -> QuickWriter | None:
    if database.is_file:
        return SqliteWriter(database)
    return _PostgresWriter(database) if database.uses_psycopg else None


class SqliteWriter:
    """Blocks the loop, so it works only while the disk is quick and other writers are brief."""

    def __init__(self, database: Database, timer: Callable[[], float] = time.monotonic) -> None:
        self._database = database
        self._timer = timer
        self._slow_commits = 0
        self._rest_until = 0.0

    async def commit(
        self, rows: list[Row], tag_changes: Sequence[TagChange] = (), locking: Sequence[Write] = ()
    ) -> set[str] | None:
        if self._timer() < self._rest_until:
            return None
        for _ in range(LOCK_ATTEMPTS):
            try:
                with self._database.without_waiting() as connection:
                    if connection:
                        try:
                            is_saved = self._commit(connection, rows, tag_changes, locking)
                        finally:
                            connection.rollback()  # Does nothing after a commit.
                        return {row.id for row in rows} if is_saved else None
            except (sqlite3.Error, SQLAlchemyError) as error:
                if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_BUSY:
                    return None
            await _let_others_write()
        return None

    async def close(self) -> None:
        pass  # The connection is the database's.

    def _commit(
        self,
        connection: sqlite3.Connection,
        rows: list[Row],
        tag_changes: Sequence[TagChange],
        locking: Sequence[Write],
    ) -> bool:
        connection.execute("BEGIN IMMEDIATE")
        if not statements.write_all(connection.execute, "sqlite", rows):
            return False
        statements.change_tags(connection.execute, "sqlite", tag_changes)
        if locking:
            locks.change(connection.execute, "sqlite", locking)
        started = self._timer()
        connection.commit()
        ended = self._timer()
        is_slow = ended - started > QUICK_COMMIT_SECONDS + SECONDS_PER_ROW * (len(rows) + len(tag_changes))
        self._slow_commits = self._slow_commits + 1 if is_slow else 0
        if self._slow_commits >= SLOW_COMMITS_TOLERATED:
            self._rest_until = ended + REST_SECONDS
        return True


async def _let_others_write() -> None:
    """Waits for a fraction of a commit. SQLite's own waits and the loop's timers take a millisecond or more."""
    until = time.monotonic() + LOCK_PAUSE_SECONDS
    await asyncio.sleep(0)
    if (left := until - time.monotonic()) > 0:  # The loop had nothing else to do.
        time.sleep(left)


class _PostgresWriter:
    """One statement on psycopg's asyncio connection."""

    def __init__(self, database: Database) -> None:
        self._driver: Any = database.engine.dialect.loaded_dbapi
        self._database = database
        self._connection: Any = None

    async def commit(
        self, rows: list[Row], tag_changes: Sequence[TagChange] = (), locking: Sequence[Write] = ()
    ) -> set[str] | None:
        if locking:
            return None
        try:
            if self._connection is None:
                self._connection = await self._database.connect_async()
            cursor = await self._connection.execute(*statements.reporting(sorted(rows), tag_changes))
            return statements.reported((await cursor.fetchone())[0])
        except (self._driver.Error, OSError):
            await self.close()
            return None

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.close()
