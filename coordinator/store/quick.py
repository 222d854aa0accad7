"""A short cut for SQLite: the usual batch, committed on the caller's thread while the disk is quick.

A writer thread has to win the GIL back after every statement, which costs a busy event loop more than a fast commit
does. Whatever is unusual, or would have to wait, is left to `writes.save`.
"""

import sqlite3
import time

from sqlalchemy.exc import SQLAlchemyError

from coordinator.store import writes
from coordinator.store.database import Database
from coordinator.store.writes import Saved, Write

QUICK_COMMIT_SECONDS = 0.002
SECONDS_PER_ROW = 0.00005
SLOW_COMMITS_TOLERATED = 3  # A checkpoint makes one commit slow on any disk.
REST_SECONDS = 2.0


class QuickWriter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._slow_commits = 0
        self._rest_until = 0.0

    def save(self, batch: list[Write]) -> list[Saved] | None:
        """None leaves the batch to the caller. Should a failed commit have happened, the versions will say so."""
        if time.monotonic() < self._rest_until or any(write.extras for write in batch):
            return None
        try:
            with self._database.without_waiting() as connection:
                try:
                    return [Saved.YES] * len(batch) if connection and self._commit(connection, batch) else None
                finally:
                    if connection and connection.in_transaction:
                        connection.rollback()
        except (sqlite3.Error, SQLAlchemyError):
            return None

    def _commit(self, connection: sqlite3.Connection, batch: list[Write]) -> bool:
        connection.execute("BEGIN IMMEDIATE")
        for statement, values, count in writes.statements("sqlite", batch):
            if connection.execute(statement, values).rowcount != count:
                return False
        started = time.monotonic()
        connection.commit()
        ended = time.monotonic()
        is_slow = ended - started > QUICK_COMMIT_SECONDS + SECONDS_PER_ROW * len(batch)
        self._slow_commits = self._slow_commits + 1 if is_slow else 0
        if self._slow_commits >= SLOW_COMMITS_TOLERATED:
            self._rest_until = ended + REST_SECONDS
        return True
