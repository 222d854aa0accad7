"""Named locks, taken all or none and in order of arrival.

A transaction waits only for holders, which wait for nobody, and for transactions that came before it. So there is no
deadlock and no starvation. The statements are text, because SQLAlchemy's constructs would cost more than the commit.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from coordinator.core.model import Transaction
from coordinator.store.sql.database import Database
from coordinator.store.sql.statements import Execute
from coordinator.store.sql.tables import locks, transactions
from coordinator.store.values import WOKEN, Grant, LockRequest, Write

_REQUEST = f"INSERT INTO {locks.name} (run, name, transaction_id, since) VALUES "
_AWAITED = f"""SELECT other.name, other.transaction_id FROM {locks.name} AS own, {locks.name} AS other
    WHERE own.run = ? AND own.held IS NULL"""
_IN_THE_WAY = f"""{_AWAITED} AND other.held = own.name UNION ALL {_AWAITED} AND other.name = own.name
    AND other.since <= own.since AND (other.since < own.since OR other.run < own.run) LIMIT 1"""
_TAKE = f"UPDATE {locks.name} SET held = name WHERE run = ?"
_NAMES = f"SELECT name FROM {locks.name} WHERE run = ?"
_RELEASE = f"DELETE FROM {locks.name} WHERE run = ?"
_EARLIEST = f"SELECT transaction_id, held FROM {locks.name} WHERE name = ? ORDER BY since, run LIMIT 1"
_WAKE = f"UPDATE {transactions.name} SET due_at = {WOKEN}, version = version + 1 WHERE id = ? AND owner IS NOT NULL"
_STAMP = f"SELECT run, version FROM {transactions.name} WHERE id = ?"


class Session:
    """Runs statements whose parameters are marked with `?`, on any driver."""

    def __init__(self, execute: Execute, dialect: str) -> None:
        self._execute = execute
        self._dialect = dialect

    def run(self, statement: str, *parameters: object) -> Any:
        return self._execute(statement if self._dialect == "sqlite" else statement.replace("?", "%s"), parameters)

    def rows(self, statement: str, *parameters: object) -> list[Sequence[Any]]:
        found: list[Sequence[Any]] = self.run(statement, *parameters).fetchall()
        if self._dialect == "mysql":  # Its names are bytes.
            return [[value.decode() if isinstance(value, bytes) else value for value in row] for row in found]
        return found


def change(execute: Execute, dialect: str, written: Sequence[Write]) -> list[Grant]:
    """Releases and requests the locks of writes, in their transaction. Returns what to give to `grant` after it.

    SQLite has one writer at a time, so there the locks are granted in the same transaction.
    """
    pairs = [(write.row, write.extras) for write in written if write.extras]
    session, candidates = Session(execute, dialect), []
    if ended := [row.run for row, extras in pairs if extras.release_locks]:
        candidates = _release(session, ended)
    for row, extras in pairs:
        if names := extras.request_locks:
            values = chain.from_iterable((row.run, name, row.id, row.created_at) for name in names)
            session.run(_REQUEST + ", ".join(["(?, ?, ?, ?)"] * len(names)), *values)
            candidates.append(Grant(row.id, row.run, row.version))
    if dialect != "sqlite":
        return candidates
    Grant.report(written, _take_all(session, candidates))
    return []


def grant(database: Database, candidates: list[Grant]) -> list[Grant]:
    """Gives their locks to those who can have them. If that fails, they ask again by themselves."""
    try:
        with database.writing() as connection:
            return _take_all(Session(connection.exec_driver_sql, database.dialect), candidates)
    except IntegrityError:  # Another coordinator has just granted one of the locks.
        return [one for each in candidates for one in grant(database, [each])] if len(candidates) > 1 else []
    except (SQLAlchemyError, OSError):
        return []


def acquire(database: Database, transaction: Transaction) -> str | None:
    try:
        with database.writing() as connection:
            return _take(Session(connection.exec_driver_sql, database.dialect), transaction.run)
    except IntegrityError:
        return "a lock has just been taken by another transaction"


def next_in_line(session: Session, names: list[str]) -> list[str]:
    return sorted({first.transaction_id for first in _earliest(session, names).values() if not first.is_held})


def first_in_line(database: Database, names: list[str]) -> dict[str, LockRequest]:
    held = select(locks.c.name, locks.c.transaction_id).where(locks.c.held.in_(names))
    with database.reading() as connection:
        holders = {name: LockRequest(id, True) for name, id in connection.execute(held)}
        free = [name for name in names if name not in holders]
        return holders | _earliest(Session(connection.exec_driver_sql, database.dialect), free)


def _take(session: Session, run: str) -> str | None:
    """Returns what is in the way. The unique index of `held` alone excludes a second holder."""
    for name, id in session.rows(_IN_THE_WAY, run, run):
        return f"{name} is taken or awaited by {id}"
    session.run(_TAKE, run)
    return None


def _take_all(session: Session, candidates: list[Grant]) -> list[Grant]:
    return [one for one in candidates if _take(session, one.run) is None]


def _release(session: Session, runs: list[str]) -> list[Grant]:
    """Frees the runs' locks and wakes the next in line, whose new version makes a write that would park it fail."""
    names = sorted({name for run in runs for (name,) in session.rows(_NAMES, run)})
    for run in runs:
        session.run(_RELEASE, run)
    seen: set[str] = set()
    woken = []
    # Look again, because the one that we woke may have been leaving the line at that moment.
    while waiting := sorted(set(next_in_line(session, names)) - seen):
        seen.update(waiting)
        for id in waiting:
            if session.run(_WAKE, id).rowcount:
                woken += [Grant(id, run, version) for run, version in session.rows(_STAMP, id)]
    return woken


def _earliest(session: Session, names: list[str]) -> dict[str, LockRequest]:
    return {name: LockRequest(id, held is not None) for name in names for id, held in session.rows(_EARLIEST, name)}
