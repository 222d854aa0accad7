"""How the barrier uses its two tables on SQLite, PostgreSQL and MySQL. A subclass supplies the statements."""

import time
import zlib
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, Protocol, TypeVar

from tcc.barrier.backend import Backend, Hold
from tcc.barrier.rules import CHOREOGRAPHY_RUN, RULES, BarrierCall, History, Row, Verdict
from tcc.failures import TransactionBroken

ROWS, HORIZONS = "tcc_barrier", "tcc_barrier_horizon"
KEY = ("transaction_id", "run", "branch")
# The `run` of a claim: a row that names, in `result`, the run that last tried a branch. No real run can have this name.
CLAIM_RUN = "~"
SHARED_HORIZON_ID = 1  # Version 0.1 kept one horizon for the whole database. It still applies to every participant.

_RECENT_MS = 60_000

T = TypeVar("T")
Values = Mapping[str, Any]


class Query(Enum):
    """The parameters are `key_of` a row, the participant as `own_name`, and its horizon as `own_id`."""

    LOCK_ROW = auto()  # The fields of `Row`, FOR UPDATE.
    SHARE_ROW = auto()  # The same, with a shared lock.
    SHARE_IF_LIVE = auto()  # The row, with a shared lock, if it is the participant's and is not cancelled.
    # The participant's rows of the same id, under another run, that are not cancelled. Write `participant` as an
    # expression, to keep the planner on the primary key and away from the index by participant.
    OTHER_RUNS = auto()
    # MySQL may lock what it reads. The claim sorts last and ends the scan, before the gap that newer ids go into.
    # Locked rows are skipped, because a parent branch holds its own while it waits for its child.
    OTHER_RUNS_ON_MYSQL = auto()
    HORIZON = auto()  # The later of the shared horizon and the participant's, or 0.
    SHARE_HORIZONS = auto()  # Both, with a shared lock.
    HISTORY = auto()  # HORIZON, and whether OTHER_RUNS finds any.
    ADVANCE_HORIZON = auto()  # To `horizon_ms`, if that is later.
    DELETE_ROW = auto()
    DELETE_CLAIM = auto()  # If it names the run `owner`.


class Tables(Protocol):
    """The two tables, in one transaction."""

    dialect: str  # sqlite, postgresql or mysql.

    def read(self, query: Query, values: Values) -> Sequence[Any]: ...

    def write(self, query: Query, values: Sequence[Values]) -> None: ...

    def insert_if_absent(self, table: str, values: Values) -> bool:
        """Insert a row unless its key is taken, and say whether it went in. It waits for a racing insert."""

    def update(self, key: Values, changes: Values) -> bool:
        """Change a row, and say whether the database counted it."""

    def update_and_find_run(self, values: Values, changes: Values) -> bool | None:
        """Change a row, and say whether OTHER_RUNS finds any. None if the row is gone. For PostgreSQL."""

    def holds(self, participant: str, limit: int, after: Hold | None, finished: bool) -> list[Hold]: ...

    def rows_of(self, participant: str, transaction_ids: Sequence[str]) -> Sequence[Any]:
        """Read the fields of `Hold` and then of `Row`. Write `participant` as an expression, as in OTHER_RUNS."""

    def finished(self, participant: str, from_ms: int, before_ms: int, limit: int) -> list[Hold]:
        """List the oldest finished rows that started in the span."""


class SQLBackend(Backend):
    @abstractmethod
    def _tables(self, session: Any) -> Tables: ...

    def lock(self, session: Any, call: BarrierCall, first_row: Row | None) -> History:
        tables, key = self._tables(session), key_of(call)
        if first_row and tables.insert_if_absent(ROWS, _new_row(call, first_row)):
            return _history_of_new_row(tables, call)
        if first_row and tables.dialect == "mysql":
            # A failed insert leaves a shared lock, and duplicates that all upgrade it deadlock. So only writers do.
            rows = [Row(*row) for row in tables.read(Query.SHARE_ROW, key)]
            if rows and RULES[rows[0].state, call.phase].verdict is not Verdict.RUN:
                return History(rows[0])
        if locked := tables.read(Query.LOCK_ROW, key):
            return History(Row(*locked[0]))
        if first_row:  # The insert found a row a moment ago, so a purge has just deleted it.
            return History(None, horizon_ms=call.started_ms + 1)
        return History(None, _read_horizon(tables, call))

    def update(self, session: Any, call: BarrierCall, changes: Mapping[str, str | None]) -> bool:
        """The update also proves that the transaction is still alive, whatever errors the handler caught."""
        tables = self._tables(session)
        # Servers look for other runs last: under SERIALIZABLE, an earlier read would conflict with tries of other ids.
        if call.starts_run and tables.dialect == "postgresql":
            found = tables.update_and_find_run(_own_key(call), changes)
        elif tables.update(key_of(call), changes) or tables.read(Query.LOCK_ROW, key_of(call)):
            # A MySQL connection with its own `client_flag` does not count a row whose values stay the same.
            found = call.starts_run and tables.dialect == "mysql" and _has_other_run(tables, call)
        else:
            found = None
        if found is None:
            raise TransactionBroken
        return found

    def has_other_run(self, session: Any, call: BarrierCall) -> bool:
        return _has_other_run(self._tables(session), call)

    def holds(self, participant: str, limit: int, after: Hold | None = None, finished: bool = False) -> list[Hold]:
        return self._look_up(lambda tables: tables.holds(participant, limit, after, finished))

    def rows_of(self, participant: str, transaction_ids: Sequence[str]) -> list[tuple[Hold, Row]]:
        found, size = self._look_up(lambda tables: tables.rows_of(participant, transaction_ids)), len(Hold._fields)
        return [(Hold(*fields[:size]), Row(*fields[size:])) for fields in found]

    def horizon(self, participant: str) -> int:
        return int(self._look_up(lambda tables: tables.read(Query.HORIZON, {"own_id": _horizon_id(participant)}))[0][0])

    def advance_horizon(self, participant: str, started_ms: int) -> None:
        def advance(session: Any) -> None:
            tables, id = self._tables(session), _horizon_id(participant)
            tables.insert_if_absent(HORIZONS, {"id": id, "started_ms": 0})
            tables.write(Query.ADVANCE_HORIZON, [{"own_id": id, "horizon_ms": started_ms}])

        self.transact(advance, runs_handler=False)

    def delete_finished(self, participant: str, from_ms: int, before_ms: int, limit: int) -> list[int]:
        def delete(session: Any) -> list[int]:
            tables = self._tables(session)
            if oldest := tables.finished(participant, from_ms, before_ms, limit):
                # By key, not by range: in MySQL a range would lock the gaps that new rows go into.
                tables.write(Query.DELETE_ROW, [key_of(row) for row in oldest])
                if tables.dialect != "sqlite":  # It has no claims.
                    claims = [key_of(row) | {"key_run": CLAIM_RUN, "owner": row.run} for row in oldest]
                    tables.write(Query.DELETE_CLAIM, claims)
            return [row.started_ms for row in oldest]

        return self.transact(delete, runs_handler=False)

    def _look_up(self, read: Callable[[Tables], T]) -> T:
        return self.transact(lambda session: read(self._tables(session)), runs_handler=False)


def key_of(call: BarrierCall | Hold) -> dict[str, Any]:
    return {"key_transaction_id": call.transaction_id, "key_run": call.run, "key_branch": call.branch}


def _own_key(call: BarrierCall) -> dict[str, Any]:
    return key_of(call) | {"own_name": call.participant}


def _new_row(call: BarrierCall, row: Row) -> dict[str, Any]:
    key = {"transaction_id": call.transaction_id, "run": call.run, "branch": call.branch}
    fields = {name: value for name, value in row._asdict().items() if value is not None}
    return {**key, "is_saga": call.is_saga, "started_ms": call.started_ms, **fields}


def _history_of_new_row(tables: Tables, call: BarrierCall) -> History:
    """Read this after the insert, not with it, to see what the insert waited for."""
    if call.starts_run and tables.dialect == "sqlite":  # One writer at a time, so no claim is needed.
        [(horizon_ms, has_other_run)] = tables.read(Query.HISTORY, _own_key(call) | {"own_id": _horizon_id_of(call)})
        return History(None, horizon_ms, bool(has_other_run))
    return History(None, _read_horizon(tables, call), call.starts_run and not _claim(tables, call))


def _has_other_run(tables: Tables, call: BarrierCall) -> bool:
    query = Query.OTHER_RUNS_ON_MYSQL if tables.dialect == "mysql" else Query.OTHER_RUNS
    return bool(tables.read(query, _own_key(call)))


def _claim(tables: Tables, call: BarrierCall) -> bool:
    """Claim the branch for the call's run, and return False if a run that is not cancelled has it.

    A query cannot see a racing run that has not committed, but a primary key can.
    """
    claim = _new_row(call._replace(run=CLAIM_RUN), Row(CLAIM_RUN, "claim", "", result=call.run))
    if tables.insert_if_absent(ROWS, claim):
        return True
    key = key_of(call) | {"key_run": CLAIM_RUN}
    locked = tables.read(Query.LOCK_ROW, key)
    if not locked:  # A purge has just removed it.
        return tables.insert_if_absent(ROWS, claim)
    owner = Row(*locked[0]).result
    if owner != call.run and tables.read(Query.SHARE_IF_LIVE, _own_key(call) | {"key_run": owner}):
        return False
    tables.update(key, {"result": call.run})
    return True


def _read_horizon(tables: Tables, call: BarrierCall) -> int:
    """Read the start time before which the participant's rows may have been purged."""
    id = _horizon_id_of(call)
    if call.started_ms >= time.time() * 1000 - _RECENT_MS:
        return int(tables.read(Query.HORIZON, {"own_id": id})[0][0])
    # Under REPEATABLE READ, a plain read can miss the purge that took the row. These see it, or force a retry.
    tables.insert_if_absent(HORIZONS, {"id": id, "started_ms": 0})
    return int(max(row[0] for row in tables.read(Query.SHARE_HORIZONS, {"own_id": id})))


def _horizon_id_of(call: BarrierCall) -> int:
    """A subscriber's steps do not share the horizon of a participant with the same name."""
    return _horizon_id(f"{CHOREOGRAPHY_RUN} {call.participant}" if call.run == CHOREOGRAPHY_RUN else call.participant)


def _horizon_id(owner: str) -> int:
    """The key is a 32-bit integer. Two owners with one key would only refuse more old calls than they need to."""
    return SHARED_HORIZON_ID + 1 + zlib.crc32(owner.encode()) % 2**30
