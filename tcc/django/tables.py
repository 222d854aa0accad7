"""The barrier's statements. They are plain SQL, because the ORM would take longer than the database does."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from django.db import IntegrityError

from tcc.barrier.backend import Hold
from tcc.barrier.rules import CHOREOGRAPHY_RUN, FINISHED, Row, State
from tcc.barrier.sql import CLAIM_RUN, HORIZONS, KEY, ROWS, SHARED_HORIZON_ID, Query, Values
from tcc.dbapi import errors

_HAS_KEY = " AND ".join(f"{name} = %(key_{name})s" for name in KEY)
_HOLD_ORDER = ", ".join(Hold._fields[:4])
_LIST = f"SELECT {', '.join(Hold._fields)} FROM {ROWS} WHERE participant = %s AND run <> '{CHOREOGRAPHY_RUN}'"
_IS_FINISHED = " OR ".join(f"state = '{state}' AND is_saga = {is_saga}" for state, is_saga in FINISHED)


@cache
def _statements(dialect: str) -> dict[Query, str]:
    lock = "" if dialect == "sqlite" else " FOR UPDATE"
    share = {"sqlite": "", "postgresql": " FOR SHARE", "mysql": " LOCK IN SHARE MODE"}[dialect]
    participant = "CONCAT(other.participant, '')" if dialect == "mysql" else "other.participant || ''"
    row = f"SELECT {', '.join(Row._fields)} FROM {ROWS} WHERE {_HAS_KEY}"
    live = (
        f"SELECT other.run FROM {ROWS} other WHERE other.transaction_id = %(key_transaction_id)s"
        f" AND {participant} = %(own_name)s AND other.state <> '{State.CANCELLED}'"
    )
    other_runs = f"{live} AND other.run <> %(key_run)s AND other.run <> '{CHOREOGRAPHY_RUN}'"
    horizons = f"FROM {HORIZONS} WHERE id IN ({SHARED_HORIZON_ID}, %(own_id)s)"
    horizon = f"SELECT COALESCE(MAX(started_ms), 0) {horizons}"
    return {
        Query.LOCK_ROW: row + lock,
        Query.SHARE_ROW: row + share,
        Query.SHARE_IF_LIVE: f"{live} AND other.run = %(key_run)s AND other.branch = %(key_branch)s{share}",
        Query.OTHER_RUNS: other_runs,
        Query.OTHER_RUNS_ON_MYSQL: f"{other_runs} AND other.run < '{CLAIM_RUN}' FOR UPDATE SKIP LOCKED",
        Query.HORIZON: horizon,
        Query.SHARE_HORIZONS: f"SELECT started_ms {horizons}{share}",
        Query.HISTORY: f"SELECT ({horizon}), EXISTS ({other_runs})",
        Query.ADVANCE_HORIZON: (
            f"UPDATE {HORIZONS} SET started_ms = %(horizon_ms)s WHERE id = %(own_id)s AND started_ms < %(horizon_ms)s"
        ),
        Query.DELETE_ROW: f"DELETE FROM {ROWS} WHERE {_HAS_KEY}",
        Query.DELETE_CLAIM: f"DELETE FROM {ROWS} WHERE {_HAS_KEY} AND result = %(owner)s",
    }


class DjangoTables:
    """`tcc.barrier.sql.Tables` on a Django connection."""

    def __init__(self, connection: Any) -> None:
        self.dialect: str = connection.vendor
        self._connection = connection
        self._statements = _statements(self.dialect)

    def read(self, query: Query, values: Values) -> Sequence[Any]:
        return rows_of(self._connection, self._statements[query], values)

    def write(self, query: Query, values: Sequence[Values]) -> None:
        with self._connection.cursor() as cursor:
            cursor.executemany(self._statements[query], values)

    def insert_if_absent(self, table: str, values: Values) -> bool:
        statement = insert_into(table, tuple(values))
        if self.dialect != "mysql":  # There, INSERT IGNORE would also hide truncation.
            statement += " ON CONFLICT DO NOTHING"
        try:
            return execute(self._connection, statement, list(values.values())) == 1
        except IntegrityError as error:
            if errors.is_mysql_duplicate(error.__cause__):
                return False
            raise

    def update(self, key: Values, changes: Values) -> bool:
        return execute(self._connection, _update(tuple(changes)), {**key, **changes}) == 1

    def update_and_find_run(self, values: Values, changes: Values) -> bool | None:
        statement = f"{_update(tuple(changes))} RETURNING EXISTS ({self._statements[Query.OTHER_RUNS]})"
        return next((found for (found,) in rows_of(self._connection, statement, {**values, **changes})), None)

    def holds(self, participant: str, limit: int, after: Hold | None, finished: bool) -> list[Hold]:
        query, values = _LIST if finished else f"{_LIST} AND NOT ({_IS_FINISHED})", list[object]([participant])
        if after:  # The first condition lets every database start from the index.
            query += f" AND started_ms >= %s AND ({_HOLD_ORDER}) > (%s, %s, %s, %s)"
            values += [after.started_ms, *after[:4]]
        return self._list(f"{query} ORDER BY {_HOLD_ORDER} LIMIT %s", [*values, limit])

    def rows_of(self, participant: str, transaction_ids: Sequence[str]) -> Sequence[Any]:
        own = "CONCAT(participant, '')" if self.dialect == "mysql" else "participant || ''"
        query = f"SELECT {', '.join(Hold._fields + Row._fields)} FROM {ROWS} WHERE {own} = %s AND transaction_id IN"
        marks = ", ".join(["%s"] * len(transaction_ids))
        return rows_of(self._connection, f"{query} ({marks})", [participant, *transaction_ids])

    def finished(self, participant: str, from_ms: int, before_ms: int, limit: int) -> list[Hold]:
        query = f"{_LIST} AND ({_IS_FINISHED}) AND started_ms BETWEEN %s AND %s ORDER BY started_ms LIMIT %s"
        return self._list(query, [participant, from_ms, before_ms - 1, limit])

    def _list(self, query: str, values: list[object]) -> list[Hold]:
        return [Hold._make((*row[:-1], bool(row[-1]))) for row in rows_of(self._connection, query, values)]


def rows_of(connection: Any, statement: str, parameters: Any = None) -> Sequence[Any]:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return list(cursor.fetchall())


def execute(connection: Any, statement: str, parameters: Any = None) -> int:
    """Run a statement, and return how many rows it wrote."""
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return int(cursor.rowcount)


@cache
def insert_into(table: str, columns: tuple[str, ...]) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join(['%s'] * len(columns))})"


@cache
def _update(columns: tuple[str, ...]) -> str:
    return f"UPDATE {ROWS} SET {', '.join(f'{name} = %({name})s' for name in columns)} WHERE {_HAS_KEY}"
