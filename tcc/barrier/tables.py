"""The barrier's statements for SQLite, PostgreSQL and MySQL. They are plain SQL, which every library can run fast."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from tcc.barrier.backend import Hold
from tcc.barrier.rules import CHOREOGRAPHY_RUN, FINISHED, Row, State

ROWS, HORIZONS = "tcc_barrier", "tcc_barrier_horizon"
KEY = ("transaction_id", "run", "branch")
# The `run` of a claim: a row that names, in `result`, the run that last tried a branch. No real run can have this name.
CLAIM_RUN, CLAIM_STATE = "~", "claim"
SHARED_HORIZON_ID = 1  # Version 0.1 kept one horizon for the whole database. It still applies to every participant.

Values = Mapping[str, Any]

_COLUMNS = (*KEY, "is_saga", "started_ms", *Row._fields)
_HAS_KEY = " AND ".join(f"{name} = :{name}" for name in KEY)
_HOLD_ORDER = ", ".join(Hold._fields[:4])
_IS_FINISHED = " OR ".join(f"state = '{state}' AND is_saga = {is_saga}" for state, is_saga in FINISHED)


class Statements:
    """A parameter `:name` is a column's value, unless a comment says otherwise. `:id` is the participant's horizon."""

    def __init__(self, dialect: str, rows: str = ROWS, horizons: str = HORIZONS) -> None:
        self.dialect, self._rows = dialect, rows
        is_mysql = dialect == "mysql"
        lock = "" if dialect == "sqlite" else " FOR UPDATE"
        share = {"sqlite": "", "postgresql": " FOR SHARE", "mysql": " LOCK IN SHARE MODE"}[dialect]
        if_absent = "" if is_mysql else " ON CONFLICT DO NOTHING"  # MySQL's INSERT IGNORE would also hide truncation.
        # An expression keeps the planner on the primary key, and away from the index by participant.
        is_own = ("CONCAT(other.participant, '')" if is_mysql else "other.participant || ''") + " = :participant"

        row = f"SELECT {', '.join(Row._fields)} FROM {rows} WHERE {_HAS_KEY}"
        self.lock_row, self.share_row = row + lock, row + share
        self.delete_row = f"DELETE FROM {rows} WHERE {_HAS_KEY}"
        self.delete_claim = f"{self.delete_row} AND result = :result"

        live = (
            f"SELECT other.run FROM {rows} other WHERE other.transaction_id = :transaction_id"
            f" AND {is_own} AND other.state <> '{State.CANCELLED}'"
        )
        self.share_if_live = f"{live} AND other.run = :run AND other.branch = :branch{share}"
        self.other_runs = f"{live} AND other.run <> :run AND other.run <> '{CHOREOGRAPHY_RUN}'"
        if is_mysql:
            # MySQL may lock what it reads. The claim sorts last and ends the scan, before the gap for newer ids.
            # Locked rows are skipped, because a parent branch holds its own while it waits for its child.
            self.other_runs += f" AND other.run < '{CLAIM_RUN}' FOR UPDATE SKIP LOCKED"

        own_horizons = f"FROM {horizons} WHERE id IN ({SHARED_HORIZON_ID}, :id)"
        self.horizon = f"SELECT COALESCE(MAX(started_ms), 0) {own_horizons}"
        self.share_horizons = f"SELECT started_ms {own_horizons}{share}"
        self.history = f"SELECT ({self.horizon}), EXISTS ({self.other_runs})"
        self.insert_horizon = f"INSERT INTO {horizons} (id, started_ms) VALUES (:id, 0){if_absent}"
        self.advance_horizon = (
            f"UPDATE {horizons} SET started_ms = :started_ms WHERE id = :id AND started_ms < :started_ms"
        )

        insert, values = f"INSERT INTO {rows} ({', '.join(_COLUMNS)})", ", ".join(f":{name}" for name in _COLUMNS)
        claim = (
            f":transaction_id, '{CLAIM_RUN}', :branch, :is_saga, :started_ms,"
            f" '{CLAIM_RUN}', '{CLAIM_STATE}', '', :owner, NULL"  # `:owner` is the run.
        )
        self.insert_row = f"{insert} VALUES ({values}){if_absent}"
        self.insert_claim = f"{insert} VALUES ({claim}){if_absent}"
        # A new try in one round trip: its row, its claim and the horizon. MySQL inserts both rows or neither.
        if is_mysql:
            is_recent = f"FROM DUAL WHERE NOT EXISTS (SELECT 1 {own_horizons} AND started_ms > :started_ms)"
            self.insert_try = f"{insert} SELECT {values} {is_recent} UNION ALL SELECT {claim} {is_recent}"
        else:
            self.insert_try = f"{insert} VALUES ({values}), ({claim}){if_absent} RETURNING run, ({self.horizon})"

        listed = f"SELECT {', '.join(Hold._fields)} FROM {rows} WHERE participant = :participant"
        self._listed = f"{listed} AND run <> '{CHOREOGRAPHY_RUN}'"
        self.finished = (
            f"{self._listed} AND ({_IS_FINISHED}) AND started_ms >= :from_ms AND started_ms < :before_ms"
            " ORDER BY started_ms LIMIT :limit"
        )
        self._own_rows = f"SELECT {', '.join(Hold._fields + Row._fields)} FROM {rows} other WHERE {is_own}"
        self.update = cache(self._update)

    def holds(self, is_first_page: bool, finished: bool) -> str:
        """The parameters are `:limit`, and the fields of the hold after which the page starts."""
        query = self._listed if finished else f"{self._listed} AND NOT ({_IS_FINISHED})"
        if not is_first_page:  # The first condition lets every database start from the index.
            after = ", ".join(f":{name}" for name in Hold._fields[:4])
            query += f" AND started_ms >= :started_ms AND ({_HOLD_ORDER}) > ({after})"
        return f"{query} ORDER BY {_HOLD_ORDER} LIMIT :limit"

    def rows_of(self, names: Sequence[str]) -> str:
        """The fields of `Hold` and then of `Row`, for the transactions whose ids are the parameters `names`."""
        return f"{self._own_rows} AND transaction_id IN ({', '.join(f':{name}' for name in names)})"

    def _update(self, columns: tuple[str, ...], finds_other_runs: bool = False) -> str:
        """The new values are the parameters `:new_NAME`."""
        changes = ", ".join(f"{name} = :new_{name}" for name in columns)
        statement = f"UPDATE {self._rows} SET {changes} WHERE {_HAS_KEY}"
        return f"{statement} RETURNING EXISTS ({self.other_runs})" if finds_other_runs else statement


class Tables(ABC):
    """Runs the statements in one transaction. `values` may hold more than a statement needs."""

    sql: Statements

    @abstractmethod
    def read(self, statement: str, values: Values) -> Sequence[Any]: ...

    @abstractmethod
    def write(self, statement: str, values: Values) -> int:
        """Return how many rows were written: 0 for an insert whose key is taken. It waits for a racing insert."""

    @abstractmethod
    def write_many(self, statement: str, values: Sequence[Values]) -> None: ...
