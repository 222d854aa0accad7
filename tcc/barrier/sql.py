"""How the barrier uses its two tables on SQLite, PostgreSQL and MySQL. A subclass runs the statements."""

import time
import zlib
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tcc.barrier.backend import Backend, Hold
from tcc.barrier.rules import CHOREOGRAPHY_RUN, RULES, BarrierCall, History, Row, State, Verdict
from tcc.barrier.tables import CLAIM_RUN, SHARED_HORIZON_ID, Tables, Values
from tcc.dbapi.marks import Mark
from tcc.failures import TransactionBroken
from tcc.protocol import CONFIRM

_RECENT_MS = 60_000

T = TypeVar("T")


class SQLBackend(Backend):
    @abstractmethod
    def _tables(self, session: Any) -> Tables: ...

    @abstractmethod
    def _read(self, query: Callable[[Tables], T]) -> T:
        """Call `query`, which sees only committed rows and takes no lock."""

    def lock(self, session: Any, call: BarrierCall, first_row: Row | None) -> History:
        tables = self._tables(session)
        history, sql = self._lock(tables, call, first_row), tables.sql
        if sql.dialect == "mysql":
            values = _key(call) | {"started_ms": call.started_ms, "marked_ms": call.started_ms + 1}
            tables.offer_mark(Mark(tables.write, sql.set_mark, sql.clear_mark, values))
        return history

    def update(self, session: Any, call: BarrierCall, changes: Mapping[str, str | None]) -> bool:
        """The update also proves that the transaction is still alive, whatever errors the handler caught."""
        tables, key, columns = self._tables(session), _key(call), tuple(changes)
        sql, values = tables.sql, key | {f"new_{name}": value for name, value in changes.items()}
        # Servers look for other runs last: under SERIALIZABLE, an earlier read would conflict with tries of other ids.
        if sql.dialect == "postgresql" and call.starts_run:
            if found := tables.read(sql.update(columns, True), values):
                return bool(found[0][0])
        elif sql.dialect == "mysql" and call.starts_run and tables.write(sql.update(columns, True), values):
            return False
        # A MySQL connection with its own `client_flag` does not count a row whose values stay the same.
        elif tables.write(sql.update(columns), values) or tables.read(sql.lock_row, key):
            return sql.dialect == "mysql" and call.starts_run and bool(tables.read(sql.other_runs, key))
        raise TransactionBroken

    def require_intact(self, session: Any, call: BarrierCall) -> None:
        tables = self._tables(session)
        if not tables.is_intact():
            rows = tables.read(tables.sql.lock_row, _key(call))
            if not rows or Row(*rows[0]).state != State.CONFIRMED:
                raise TransactionBroken

    def has_other_run(self, session: Any, call: BarrierCall) -> bool:
        tables = self._tables(session)
        return bool(tables.read(tables.sql.other_runs, _key(call)))

    def holds(self, participant: str, limit: int, after: Hold | None = None, finished: bool = False) -> list[Hold]:
        values = {"participant": participant, "limit": limit, **(after._asdict() if after else {})}
        found = self._read(lambda tables: tables.read(tables.sql.holds(after is None, finished), values))
        return [_hold(fields) for fields in found]

    def rows_of(self, participant: str, transaction_ids: Sequence[str]) -> list[tuple[Hold, Row]]:
        ids = {f"id_{number}": id for number, id in enumerate(transaction_ids)}
        values = {"participant": participant, **ids}
        found = self._read(lambda tables: tables.read(tables.sql.rows_of(list(ids)), values)) if ids else ()
        return [(_hold(fields), Row(*fields[len(Hold._fields) :])) for fields in found]

    def horizon(self, participant: str) -> int:
        values = {"id": _horizon_id(participant)}
        return int(self._read(lambda tables: tables.read(tables.sql.horizon, values))[0][0])

    def advance_horizon(self, participant: str, started_ms: int) -> None:
        def advance(tables: Tables) -> None:
            values = {"id": _horizon_id(participant), "started_ms": started_ms}
            tables.write(tables.sql.insert_horizon, values)
            tables.write(tables.sql.advance_horizon, values)

        self._bookkeep(advance)

    def delete_finished(self, participant: str, from_ms: int, before_ms: int, limit: int) -> list[int]:
        def delete(tables: Tables) -> list[int]:
            span = {"participant": participant, "from_ms": from_ms, "before_ms": before_ms, "limit": limit}
            if oldest := [_hold(fields)._asdict() for fields in tables.read(tables.sql.finished, span)]:
                # By key, not by range: in MySQL a range would lock the gaps that new rows go into.
                tables.write_many(tables.sql.delete_row, oldest)
                if tables.sql.dialect != "sqlite":  # It has no claims.
                    claims = [row | {"run": CLAIM_RUN, "result": row["run"]} for row in oldest]
                    tables.write_many(tables.sql.delete_claim, claims)
            return [row["started_ms"] for row in oldest]

        return self._bookkeep(delete)

    def _bookkeep(self, work: Callable[[Tables], T]) -> T:
        return self.transact(lambda session: work(self._tables(session)), runs_handler=False)

    def _lock(self, tables: Tables, call: BarrierCall, first_row: Row | None) -> History:
        key = _key(call)
        if call.phase == CONFIRM and (history := self._confirm_early(tables, call)):
            return history
        if first_row and (history := self._insert(tables, call, _new_row(call, first_row))):
            return history
        if first_row and tables.sql.dialect == "mysql":
            # A failed insert leaves a shared lock, and duplicates that all upgrade it deadlock. So only writers do.
            rows = [Row(*row) for row in tables.read(tables.sql.share_row, key)]
            if rows and RULES[rows[0].state, call.phase].verdict is not Verdict.RUN:
                return History(rows[0])
        if locked := tables.read(tables.sql.lock_row, key):
            return History(Row(*locked[0]))
        if first_row:  # The insert found a row a moment ago, so a purge has just deleted it.
            return History(None, horizon_ms=call.started_ms + 1)
        return History(None, _read_horizon(tables, call))

    def _confirm_early(self, tables: Tables, call: BarrierCall) -> History | None:
        """Confirm the row in the round trip that locks it. Return None if the call is not the usual one."""
        sql = tables.sql
        # MariaDB reads and then writes. Below SERIALIZABLE, a try could commit between the two.
        if not sql.confirm_early or call.uses_kept_payload or (sql.dialect == "mysql" and not self.serializable):
            return None
        for (result,) in tables.read(sql.confirm_early, _key(call) | {"payload_hash": call.payload_hash}):
            return History(Row(call.participant, State.TRIED, call.payload_hash, result), is_confirmed_early=True)
        return None

    def _insert(self, tables: Tables, call: BarrierCall, row: Values) -> History | None:
        """Write the branch's first row, and read its history. Return None if it has a row already."""
        sql, starts_run = tables.sql, call.starts_run
        if starts_run and sql.dialect == "sqlite":  # One writer at a time, so no claim is needed.
            if not tables.write(sql.insert_row, row):
                return None
            [(horizon_ms, has_other_run)] = tables.read(sql.history, row)
            return History(None, horizon_ms, bool(has_other_run))
        # At a lower isolation level, the horizon is read after the insert, to see what the insert waited for.
        if starts_run and self.serializable and not self.external_effects and _is_recent(call):
            if sql.dialect == "postgresql":
                horizons = dict(map(tuple, tables.read(sql.insert_try, row)))
                if call.run not in horizons:
                    return None
                return History(None, horizons[call.run], CLAIM_RUN not in horizons and not _claim(tables, call, row))
            if tables.write(sql.insert_try, row):
                return History(None)
        if not tables.write(sql.insert_row, row):
            return None
        return History(None, _read_horizon(tables, call), starts_run and not _claim(tables, call, row))


def _key(call: BarrierCall) -> dict[str, Any]:
    return {
        "transaction_id": call.transaction_id,
        "run": call.run,
        "branch": call.branch,
        "participant": call.participant,
    }


def _new_row(call: BarrierCall, row: Row) -> dict[str, Any]:
    """The parameters of every statement about a first row."""
    others = {"is_saga": call.is_saga, "started_ms": call.started_ms, "owner": call.run, "id": _horizon_id_of(call)}
    return _key(call) | row._asdict() | others


def _hold(fields: Sequence[Any]) -> Hold:
    return Hold._make((*fields[:5], bool(fields[5])))


def _claim(tables: Tables, call: BarrierCall, row: Values) -> bool:
    """Claim the branch for the call's run, and return False if a run that is not cancelled has it.

    A query cannot see a racing run that has not committed, but a primary key can.
    """
    sql, key = tables.sql, _key(call)
    if tables.write(sql.insert_claim, row):
        return True
    locked = tables.read(sql.lock_row, key | {"run": CLAIM_RUN})
    if not locked:  # A purge has just removed it.
        return bool(tables.write(sql.insert_claim, row))
    owner = Row(*locked[0]).result
    if owner != call.run and tables.read(sql.share_if_live, key | {"run": owner}):
        return False
    tables.write(sql.update(("result",)), key | {"run": CLAIM_RUN, "new_result": call.run})
    return True


def _is_recent(call: BarrierCall) -> bool:
    return call.started_ms >= time.time() * 1000 - _RECENT_MS


def _read_horizon(tables: Tables, call: BarrierCall) -> int:
    """Read the start time before which the participant's rows may have been purged."""
    values = {"id": _horizon_id_of(call)}
    if _is_recent(call):
        return int(tables.read(tables.sql.horizon, values)[0][0])
    # Under REPEATABLE READ, a plain read can miss the purge that took the row. These see it, or force a retry.
    tables.write(tables.sql.insert_horizon, values)
    return int(max(row[0] for row in tables.read(tables.sql.share_horizons, values)))


def _horizon_id_of(call: BarrierCall) -> int:
    """A subscriber's steps do not share the horizon of a participant with the same name."""
    return _horizon_id(f"{CHOREOGRAPHY_RUN} {call.participant}" if call.run == CHOREOGRAPHY_RUN else call.participant)


def _horizon_id(owner: str) -> int:
    """The key is a 32-bit integer. Two owners with one key would only refuse more old calls than they need to."""
    return SHARED_HORIZON_ID + 1 + zlib.crc32(owner.encode()) % 2**30
