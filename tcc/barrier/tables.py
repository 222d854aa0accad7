"""The barrier's statements for SQLite, PostgreSQL and MySQL. They are plain SQL, which every library can run fast."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from tcc.barrier.backend import Hold
from tcc.barrier.rules import CHOREOGRAPHY_RUN, FINISHED, PAYLOAD_SIGN, Row, State
from tcc.dbapi import SEPARATOR
from tcc.dbapi.marks import Mark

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

    def __init__(self, dialect: str, rows: str = ROWS, horizons: str = HORIZONS, confirms_early: bool = False) -> None:
        self.dialect, self._rows = dialect, rows
        is_mysql = dialect == "mysql"
        lock = "" if dialect == "sqlite" else " FOR UPDATE"
        share = {"sqlite": "", "postgresql": " FOR SHARE", "mysql": " LOCK IN SHARE MODE"}[dialect]
        if_absent = "" if is_mysql else " ON CONFLICT DO NOTHING"  # MySQL's INSERT IGNORE would also hide truncation.
        # An expression keeps the planner on the primary key, and away from the index by participant.
        is_own = ("CONCAT(other.participant, '')" if is_mysql else "other.participant || ''") + " = :participant"
        self._by_key = " FORCE INDEX (PRIMARY)" if is_mysql else ""  # MySQL would weigh the other index each time.
        other = f"{rows} other{self._by_key}"

        row = f"SELECT {', '.join(Row._fields)} FROM {rows} WHERE {_HAS_KEY}"
        self.lock_row, self.share_row = row + lock, row + share
        self.delete_row = f"DELETE FROM {rows} WHERE {_HAS_KEY}"
        self.delete_claim = f"{self.delete_row} AND result = :result"

        # These move the start to `:marked_ms` and back. No other call can see that, because the row is locked.
        self.set_mark = f"UPDATE {rows} SET started_ms = :marked_ms WHERE {_HAS_KEY}"
        self.clear_mark = f"UPDATE {rows} SET started_ms = :started_ms WHERE {_HAS_KEY} AND started_ms = :marked_ms"

        # Confirms a row that has no children and no pending writes, and gives its result.
        is_plain = (
            f"{_HAS_KEY} AND {is_own} AND state = '{State.TRIED}' AND payload_hash = :payload_hash"
            f" AND ASCII(children) = {ord(PAYLOAD_SIGN)}"
        )
        confirm = f"UPDATE {other} SET state = '{State.CONFIRMED}', children = NULL WHERE {is_plain}"
        if is_mysql:
            confirm = f"SELECT result FROM {other} WHERE {is_plain}{lock}{SEPARATOR}{confirm}"
        else:
            confirm += " RETURNING result"
        self.confirm_early = confirm if confirms_early else None

        live = (
            f"SELECT other.run FROM {other} WHERE other.transaction_id = :transaction_id"
            f" AND {is_own} AND other.state <> '{State.CANCELLED}'"
        )
        self.share_if_live = f"{live} AND other.run = :run AND other.branch = :branch{share}"
        self.other_runs = f"{live} AND other.run <> :run AND other.run <> '{CHOREOGRAPHY_RUN}'"
        if is_mysql:
            # MySQL may lock what it reads. The claim sorts last and ends the scan, before the gap for newer ids.
            # Locked rows are skipped, because a parent branch holds its own while it waits for its child.
            self.other_runs += f" AND other.run < '{CLAIM_RUN}' LIMIT 1 FOR UPDATE SKIP LOCKED"

        own_horizons = f"FROM {horizons} WHERE id IN ({SHARED_HORIZON_ID}, :id)"
        self.horizon = f"SELECT COALESCE(MAX(started_ms), 0) {own_horizons}"
        self.share_horizons = f"SELECT started_ms {own_horizons}{share}"
        self.history = f"SELECT ({self.horizon}), EXISTS ({self.other_runs})"
        self.insert_horizon = f"INSERT INTO {horizons} (id, started_ms) VALUES (:id, 0){if_absent}"
        self.advance_horizon = (
            f"UPDATE {horizons} SET started_ms = :started_ms WHERE id = :id AND started_ms < :started_ms"
        )

        insert, values = f"INSERT INTO {rows} ({', '.join(_COLUMNS)})", ", ".join(f":{name}" for name in _COLUMNS)
        # `:owner` is the run.
        claim_fields = f":branch, :is_saga, :started_ms, '{CLAIM_RUN}', '{CLAIM_STATE}', '', :owner, NULL"
        claim = f":transaction_id, '{CLAIM_RUN}', {claim_fields}"
        self.insert_row = f"{insert} VALUES ({values}){if_absent}"
        self.insert_claim = f"{insert} VALUES ({claim}){if_absent}"
        # A new try in one round trip: its row, its claim and the horizon. MySQL inserts both rows or neither.
        if is_mysql:
            # If the call is too old, the claim gets the row's own key, and so the insert fails.
            run = f"IF(EXISTS (SELECT 1 {own_horizons} AND started_ms > :started_ms), :run, '{CLAIM_RUN}')"
            self.insert_try = f"{insert} VALUES ({values}), (:transaction_id, {run}, {claim_fields})"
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
        """The new values are the parameters `:new_NAME`.

        With `finds_other_runs`, PostgreSQL returns whether there is one, and MySQL updates only if there is none.
        """
        changes = ", ".join(f"{name} = :new_{name}" for name in columns)
        statement = f"UPDATE {self._rows}{self._by_key} SET {changes} WHERE {_HAS_KEY}"
        if finds_other_runs and self.dialect == "mysql":  # It can read the table only through a derived one.
            return f"{statement} AND NOT EXISTS (SELECT 1 FROM ({self.other_runs}) other_runs)"
        return f"{statement} RETURNING EXISTS ({self.other_runs})" if finds_other_runs else statement


class Tables(ABC):
    """Runs the statements in one transaction. `values` may hold more than a statement needs."""

    sql: Statements

    @abstractmethod
    def is_intact(self) -> bool:
        """Whether it is known, without a statement, that the transaction has lost none of its writes."""

    @abstractmethod
    def offer_mark(self, mark: Mark) -> None:
        """Give the mark to the guard of the running handler, if there is one."""

    @abstractmethod
    def read(self, statement: str, values: Values) -> Sequence[Any]: ...

    @abstractmethod
    def write(self, statement: str, values: Values) -> int:
        """Return how many rows were written: 0 for an insert whose key is taken. It waits for a racing insert."""

    @abstractmethod
    def write_many(self, statement: str, values: Sequence[Values]) -> None: ...
