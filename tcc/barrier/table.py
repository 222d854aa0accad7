"""The barrier's rows. Everything here runs in the caller's transaction and commits nothing."""

import hashlib
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    and_,
    bindparam,
    or_,
    select,
)
from sqlalchemy.dialects import mysql

from tcc import exact_json, sql
from tcc.barrier.rules import PHASES, REFUSALS, RULES, Rule, State, Verdict
from tcc.database import TransactionBroken
from tcc.errors import Refused
from tcc.protocol import ACTION, COMPENSATE, CONFIRM, TRY

_KEY = ("transaction_id", "run", "branch")
_NO_HORIZON = {"id": 1, "started_ms": 0}
_RECENT_MS = 60_000


class Call(NamedTuple):
    """The three names must satisfy `protocol.is_name`."""

    transaction_id: str
    run: str
    branch: str
    operation: str
    started_ms: int
    payload_hash: str


class Entry(NamedTuple):
    """A call that the barrier let in, and what its row holds."""

    rule: Rule
    result: bytes | None = None  # JSON.
    children: Sequence[str] = ()


class Barrier:
    """Call `enter`; if its verdict is RUN, do the work and call `leave`; then commit."""

    def __init__(self, participant: str, metadata: MetaData | None = None) -> None:
        self._participant = participant
        self.tables = self._rows, self._horizon = _define_tables(MetaData() if metadata is None else metadata)
        columns = self._rows.c
        this_row = and_(*(columns[name] == bindparam(f"key_{name}") for name in _KEY))
        read = select(columns.state, columns.payload_hash, columns.result, columns.children).where(this_row)
        self._lock_row, self._share_row = read.with_for_update(), read.with_for_update(read=True)
        self._update_row = self._rows.update().where(this_row)
        self._delete_row = self._rows.delete().where(this_row)
        self._read_horizon = select(self._horizon.c.started_ms)

    def enter(self, connection: Connection, call: Call) -> Entry:
        """Lock the branch's row, writing it if it is the first. After `Refused` the caller must roll back."""
        phase = PHASES[call.operation]
        if phase == CONFIRM:
            return self._judge(connection, call, self._lock_row)
        if sql.insert_if_absent(connection, self._rows, self._first_row(call)):
            self._refuse_if_too_old(connection, call)
            return Entry(RULES[None, phase])
        if connection.dialect.name in sql.MYSQL_DIALECTS:
            # Every duplicate now shares the row's lock, and those that ask for more deadlock. So only writers ask.
            entry = self._judge(connection, call, self._share_row)
            if entry.rule.verdict is not Verdict.RUN:
                return entry
        return self._judge(connection, call, self._lock_row)

    def leave(
        self,
        connection: Connection,
        call: Call,
        state: State | None,
        result: bytes | None = None,
        children: Sequence[str] = (),
    ) -> None:
        """Record how the work ended: `entry.rule.state`, or None if it is still under way.

        The write also proves that the work left the transaction alive, whatever errors it caught.
        """
        values: dict[str, Any] = {"participant": self._participant} if state is None else {"state": state.value}
        if call.operation != CONFIRM and state is not None:
            values["result"] = result.decode() if result else None
        if PHASES[call.operation] == TRY:
            values["children"] = ",".join(children) or None
        if connection.execute(self._update_row, _key(call) | values).rowcount != 1:
            raise TransactionBroken

    def advance_horizon(self, connection: Connection, started_ms: int) -> None:
        """Commit this before `delete_batch`: a call that finds its row gone must also find the horizon."""
        sql.insert_if_absent(connection, self._horizon, _NO_HORIZON)
        behind = self._horizon.c.started_ms < started_ms
        connection.execute(self._horizon.update().where(behind).values(started_ms=started_ms))

    def delete_batch(self, connection: Connection, from_ms: int, before_ms: int, size: int) -> list[int]:
        """Delete the participant's oldest finished rows in a span of start times, and return their start times."""
        columns = self._rows.c
        finished = or_(
            columns.state == State.CONFIRMED.value,
            columns.state == State.CANCELLED.value,
            and_(columns.state == State.TRIED.value, columns.is_saga),
        )
        oldest = connection.execute(
            select(columns.started_ms, *(columns[name] for name in _KEY))
            .where(columns.participant == self._participant, columns.started_ms.between(from_ms, before_ms - 1))
            .where(finished)
            .order_by(columns.started_ms)
            .limit(size)
        ).all()
        if oldest:
            # By key, not by range: in MySQL a range would lock the gaps that new rows go into.
            connection.execute(self._delete_row, [_key(row) for row in oldest])
        return [row.started_ms for row in oldest]

    def _first_row(self, call: Call) -> dict[str, Any]:
        return {
            "transaction_id": call.transaction_id,
            "run": call.run,
            "branch": call.branch,
            "participant": self._participant,
            "state": (State.ATTEMPTED if PHASES[call.operation] == TRY else State.CANCELLED).value,
            "is_saga": call.operation in (ACTION, COMPENSATE),
            "started_ms": call.started_ms,
            "payload_hash": call.payload_hash,
        }

    def _judge(self, connection: Connection, call: Call, read: Any) -> Entry:
        phase = PHASES[call.operation]
        row = connection.execute(read, _key(call)).first()
        if row is None:
            self._refuse_if_too_old(connection, call)
            # Any other call found its key taken a moment ago, so a purge has just removed the row.
            raise _refusal(RULES[None, CONFIRM].code if phase == CONFIRM else "too_old")
        rule = RULES[State(row.state), phase]
        if rule.verdict is Verdict.REFUSE:
            raise _refusal(rule.code)
        if phase == TRY and row.payload_hash != call.payload_hash:
            raise _refusal("payload_changed")
        return Entry(rule, row.result.encode() if row.result else None, row.children.split(",") if row.children else ())

    def _refuse_if_too_old(self, connection: Connection, call: Call) -> None:
        """A statement of its own: as part of the insert it would see the horizon as it was before the insert waited."""
        read = self._read_horizon
        if call.started_ms < time.time() * 1000 - _RECENT_MS:
            # Under REPEATABLE READ a plain read can miss the purge that took this row. These see it, or fail to retry.
            sql.insert_if_absent(connection, self._horizon, _NO_HORIZON)
            read = read.with_for_update(read=True)
        if call.started_ms < (connection.scalar(read) or 0):
            raise _refusal("too_old")


def hash_payload(payload: Any) -> str:
    return hashlib.sha256(exact_json.canonical(payload)).hexdigest()


def _key(call: Any) -> dict[str, Any]:
    return {"key_transaction_id": call.transaction_id, "key_run": call.run, "key_branch": call.branch}


def _refusal(code: str) -> Refused:
    return Refused(REFUSALS[code], code)


def _define_tables(metadata: MetaData) -> tuple[Table, Table]:
    defined = {table.name: table for table in metadata.tables.values()}
    if "tcc_barrier" in defined:  # By another participant of the same service.
        return defined["tcc_barrier"], defined["tcc_barrier_horizon"]
    text = Text().with_variant(mysql.MEDIUMTEXT(charset="utf8mb4"), *sql.MYSQL_DIALECTS)
    rows = Table(
        "tcc_barrier",
        metadata,
        *(Column(key, sql.ASCII_NAME, primary_key=True) for key in _KEY),
        Column("participant", sql.ASCII_NAME, nullable=False),
        Column("state", String(16), nullable=False),
        Column("is_saga", Boolean, nullable=False),
        Column("started_ms", BigInteger, nullable=False),
        Column("payload_hash", String(64), nullable=False),
        Column("result", text),
        Column("children", text),
        Index("tcc_barrier_by_age", "participant", "started_ms"),
    )
    horizon = Table(
        "tcc_barrier_horizon",
        metadata,
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("started_ms", BigInteger, nullable=False),
    )
    return rows, horizon
