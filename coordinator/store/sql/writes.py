"""Compare-and-set writes of many transactions in one commit, and their deletion after the retention."""

from sqlalchemy import Connection, delete, insert, select
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from coordinator.core.transitions import FINISHED
from coordinator.store.alerts import StoredAlert
from coordinator.store.interface import StoreUnavailable
from coordinator.store.sql import alerts, locks, statements, tables, tags
from coordinator.store.sql.database import BATCH_ROWS, Database, describe_error
from coordinator.store.values import Extras, Grant, Rejected, Result, Row, Saved, Write, split_tags
from tcc.sql import is_retryable


class _Conflict(Exception):
    pass


def save(database: Database, writes: list[Write]) -> list[Result]:
    try:
        return _commit(database, writes)
    except _Conflict:
        if len(writes) == 1:
            return [Saved.STALE]
        return _save_current(database, writes)
    except DBAPIError as error:
        if len(writes) == 1 and isinstance(error, DataError | IntegrityError):
            return [Rejected(describe_error(error))]
        if len(writes) == 1 or error.connection_invalidated or error.statement is None:
            return [StoreUnavailable(describe_error(error))] * len(writes)
        return _save_halves(database, writes)  # The statement was rejected, so nothing was committed.


def purge(database: Database, horizon: float) -> int:
    columns = tables.transactions.c
    old = select(columns.id, columns.run, columns.created_at, columns.tags)
    old = old.where(columns.state.in_(sorted(FINISHED)), columns.owner.is_(None))
    old = old.where(columns.created_at < horizon, columns.finished_at < horizon)
    with database.writing() as connection:
        rows = connection.execute(old.limit(BATCH_ROWS).with_for_update(skip_locked=True)).all()
        if rows:
            connection.execute(delete(tables.transactions).where(columns.id.in_([row.id for row in rows])))
            connection.execute(delete(tables.parts).where(tables.parts.c.run.in_([row.run for row in rows])))
            gone = [(tag, row.created_at, row.id, False) for row in rows for tag in split_tags(row.tags)]
            statements.change_tags(connection.exec_driver_sql, database.dialect, gone)
    return len(rows)


def results(writes: list[Write], written_ids: set[str]) -> list[Result]:
    """Gives each write its result after a commit. No other code reports a write as saved."""
    if len(written_ids) == len(writes):  # The usual case, and much quicker.
        return [Saved.YES] * len(writes)
    return [Saved.YES if write.row.id in written_ids else Saved.STALE for write in writes]


def _save_current(database: Database, writes: list[Write]) -> list[Result]:
    columns = tables.transactions.c
    query = select(columns.id, columns.run, columns.version).where(columns.id.in_([w.row.id for w in writes]))
    with database.reading() as connection:
        stored = {
            id: (run, version) for id, run, version in connection.execute(query.with_for_update(skip_locked=True))
        }
    current = [w for w in writes if stored.get(w.row.id, (w.row.run, 0)) == (w.row.run, w.row.version - 1)]
    if len(current) == len(writes):
        return _save_halves(database, writes)
    saved = dict(zip((w.row.id for w in current), save(database, current) if current else [], strict=True))
    return [saved.get(write.row.id, Saved.STALE) for write in writes]


def _save_halves(database: Database, writes: list[Write]) -> list[Result]:
    middle = len(writes) // 2
    return save(database, writes[:middle]) + save(database, writes[middle:])


def _commit(database: Database, writes: list[Write]) -> list[Result]:
    rows = sorted([write.row for write in writes])  # Coordinators that lock rows in one order rarely deadlock.
    is_one_statement = database.dialect == "postgresql" and not any(write.extras for write in writes)
    try:
        with database.reading() if is_one_statement else database.writing() as connection:
            written = _write_rows(connection, rows, tags.changes_of(writes))
            unusual = [write for write in writes if write.extras and write.row.id in written]
            _write_extras(connection, [(write.row, write.extras) for write in unusual if write.extras])
            candidates = locks.change(connection.exec_driver_sql, database.dialect, unusual)
    except DBAPIError as error:
        is_taken = isinstance(error, IntegrityError) and str(error.statement).startswith(statements.INSERT)
        is_deadlock = is_retryable(error) and database.dialect != "sqlite"
        if is_taken or is_deadlock:
            raise _Conflict from None
        raise
    if candidates:
        Grant.report(unusual, locks.grant(database, candidates))
    return results(writes, written)


def _write_rows(connection: Connection, rows: list[Row], tag_changes: list[statements.TagChange]) -> set[str]:
    if connection.dialect.name == "postgresql":
        return statements.reported(connection.exec_driver_sql(*statements.reporting(rows, tag_changes)).scalar())
    if not statements.write_all(connection.exec_driver_sql, connection.dialect.name, rows):
        raise _Conflict
    statements.change_tags(connection.exec_driver_sql, connection.dialect.name, tag_changes)
    return {row.id for row in rows}


def _write_extras(connection: Connection, written: list[tuple[Row, Extras]]) -> None:
    parts = tables.parts
    if new_parts := [
        {"run": row.run, "number": number, "data": data}
        for row, extras in written
        for number, data in extras.encoded.new_parts
    ]:
        connection.execute(insert(parts), new_parts)
    for row, extras in written:
        if before := extras.encoded.drop_parts_before:
            connection.execute(delete(parts).where(parts.c.run == row.run, parts.c.number < before))
        if extras.alert:
            alerts.insert(connection, StoredAlert((row.run, row.version), extras.now, extras.alert))
