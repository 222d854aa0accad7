"""The barrier's statements, built once for a backend's tables."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Executable, Table, and_, bindparam, func, or_, select, tuple_

from tcc import sql
from tcc.barrier.backend import Hold
from tcc.barrier.rules import CHOREOGRAPHY_RUN, FINISHED, Row, State
from tcc.barrier.sql import CLAIM_RUN, HORIZONS, KEY, ROWS, SHARED_HORIZON_ID, Query, Values


class Statements:
    def __init__(self, rows: Table, horizons: Table) -> None:
        self.tables = {ROWS: rows, HORIZONS: horizons}
        has_key = and_(*(rows.c[name] == bindparam(f"key_{name}") for name in KEY))
        row = select(*rows.c[Row._fields]).where(has_key)
        other = rows.alias("other").c
        live = select(other.run).where(
            other.transaction_id == bindparam("key_transaction_id"),
            other.participant + "" == bindparam("own_name"),
            other.state != State.CANCELLED.value,
        )
        live_row = live.where(other.run == bindparam("key_run"), other.branch == bindparam("key_branch"))
        other_runs = live.where(other.run != bindparam("key_run"), other.run != CHOREOGRAPHY_RUN)
        is_own = horizons.c.id == bindparam("own_id")
        applies = or_(horizons.c.id == SHARED_HORIZON_ID, is_own)
        horizon = select(func.coalesce(func.max(horizons.c.started_ms), 0)).where(applies)
        behind = horizons.update().where(is_own, horizons.c.started_ms < bindparam("horizon_ms"))
        self.queries: dict[Query, Executable] = {
            Query.LOCK_ROW: row.with_for_update(),
            Query.SHARE_ROW: row.with_for_update(read=True),
            Query.SHARE_IF_LIVE: live_row.with_for_update(read=True),
            Query.OTHER_RUNS: other_runs,
            Query.OTHER_RUNS_ON_MYSQL: other_runs.where(other.run < CLAIM_RUN).with_for_update(skip_locked=True),
            Query.HORIZON: horizon,
            Query.SHARE_HORIZONS: select(horizons.c.started_ms).where(applies).with_for_update(read=True),
            Query.HISTORY: select(horizon.scalar_subquery(), other_runs.exists()),
            Query.ADVANCE_HORIZON: behind.values(started_ms=bindparam("horizon_ms")),
            Query.DELETE_ROW: rows.delete().where(has_key),
            Query.DELETE_CLAIM: rows.delete().where(has_key, rows.c.result == bindparam("owner")),
        }
        self.update = rows.update().where(has_key)
        self.update_and_find_run = self.update.returning(other_runs.exists())
        self.is_finished = or_(
            *(and_(rows.c.state == state.value, rows.c.is_saga == is_saga) for state, is_saga in FINISHED)
        )


class SQLAlchemyTables:
    """`tcc.barrier.sql.Tables` on a SQLAlchemy connection."""

    def __init__(self, statements: Statements, connection: Connection) -> None:
        self.dialect = "mysql" if sql.is_mysql(connection) else connection.dialect.name
        self._statements = statements
        self._connection = connection

    def read(self, query: Query, values: Values) -> Sequence[Any]:
        return self._connection.execute(self._statements.queries[query], values).all()

    def write(self, query: Query, values: Sequence[Values]) -> None:
        self._connection.execute(self._statements.queries[query], values)

    def insert_if_absent(self, table: str, values: Values) -> bool:
        return sql.insert_if_absent(self._connection, self._statements.tables[table], values)

    def update(self, key: Values, changes: Values) -> bool:
        return self._connection.execute(self._statements.update, {**key, **changes}).rowcount > 0

    def update_and_find_run(self, values: Values, changes: Values) -> bool | None:
        found: bool | None = self._connection.scalar(self._statements.update_and_find_run, {**values, **changes})
        return found

    def holds(self, participant: str, limit: int, after: Hold | None, finished: bool) -> list[Hold]:
        order = self._statements.tables[ROWS].c[Hold._fields[:4]]
        conditions = [] if finished else [~self._statements.is_finished]
        if after:  # The first condition lets every database start from the index.
            conditions += [order.started_ms >= after.started_ms, tuple_(*order) > after[:4]]
        return self._list(participant, conditions, list(order), limit)

    def rows_of(self, participant: str, transaction_ids: Sequence[str]) -> Sequence[Any]:
        columns = self._statements.tables[ROWS].c
        own = select(*columns[Hold._fields], *columns[Row._fields]).where(columns.participant + "" == participant)
        return self._connection.execute(own.where(columns.transaction_id.in_(transaction_ids))).all()

    def finished(self, participant: str, from_ms: int, before_ms: int, limit: int) -> list[Hold]:
        started_ms = self._statements.tables[ROWS].c.started_ms
        conditions = [self._statements.is_finished, started_ms.between(from_ms, before_ms - 1)]
        return self._list(participant, conditions, [started_ms], limit)

    def _list(self, participant: str, where: list[ColumnElement[bool]], order: list[Any], limit: int) -> list[Hold]:
        columns = self._statements.tables[ROWS].c
        own = select(*columns[Hold._fields]).where(columns.participant == participant, columns.run != CHOREOGRAPHY_RUN)
        return [Hold(*row) for row in self._connection.execute(own.where(*where).order_by(*order).limit(limit))]
