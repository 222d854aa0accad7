"""Stores the barrier's rows in Redis, in the same atomic step as the handler's writes.

tcc:row:ID RUN BRANCH       the row, as a JSON array
tcc:runs:PARTICIPANT ID     a set of "RUN BRANCH": the rows of that id that took effect
tcc:undone:PARTICIPANT ID   the same, for its cancelled rows
tcc:holds:PARTICIPANT       sorted sets of "STARTED ID RUN BRANCH", which order the rows by age
tcc:finished:PARTICIPANT
tcc:horizons                a sorted set: each participant's horizon
tcc:broken:ID RUN BRANCH    exists if Redis failed in the middle of that branch's writes
tcc:sync                    written by a call that has nothing else to write, so that it can wait for the disk
"""

import hashlib
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import msgspec
import redis

from tcc import arguments
from tcc.barrier.backend import Hold
from tcc.barrier.optimistic import Attempt, Found, OptimisticBackend, StoredRow, row_key
from tcc.barrier.redis.durability import Examiner, Unconfirmed
from tcc.barrier.redis.session import Command, CommandInfo, RedisSession
from tcc.barrier.rules import BarrierCall, Row
from tcc.failures import TransactionBroken
from tcc.redis_durability import Durability

T = TypeVar("T")

_HORIZONS = "tcc:horizons"
_CUMULATIVE = {b"APPEND", b"LPUSH", b"RPUSH", b"XADD", b"ZINCRBY", b"HINCRBY", b"HINCRBYFLOAT", b"INCRBYFLOAT"} | {
    *(b"INCR", b"INCRBY", b"DECR", b"DECRBY")
}
# Redis cannot roll back, and MULTI goes on after an error. This stops at the first one, and returns its position.
_APPLY = """
local at, position = 2, 1
while at <= #ARGV do
    local words = tonumber(ARGV[at])
    local is_done, problem = pcall(function() redis.call(unpack(ARGV, at + 1, at + words)) end)
    if not is_done then
        if position > 1 then redis.call('SET', ARGV[1], position) end
        return {position, string.match(type(problem) == 'table' and problem.err or problem, '%u%u%u+') or 'ERR'}
    end
    at, position = at + words + 1, position + 1
end
return {}
"""

_decode_row = msgspec.json.Decoder(StoredRow).decode
_running: ContextVar[RedisSession | None] = ContextVar("running", default=None)  # The session of the current handler.


class RedisBackend(OptimisticBackend):
    """For a `redis.Redis` client. Handlers get a `RedisSession`, and must use it in place of the client.

    A call is answered once it is on disk and on every connected replica, of which there must be at least `replicas`.
    `durable=False` accepts a server that forgets calls when it crashes.
    """

    def __init__(
        self, client: redis.Redis, *, external_effects: bool = False, durable: bool = True, replicas: int = 0
    ) -> None:
        if not isinstance(client, redis.Redis):
            kind = f"{type(client).__module__}.{type(client).__name__}"
            raise TypeError(f"client must be a blocking redis.Redis for one server, not {kind}")
        arguments.require_flags(external_effects=external_effects, durable=durable)
        if type(replicas) is not int or replicas < 0 or (replicas and not durable):
            raise ValueError(f"replicas must be a whole number, and 0 with durable=False, not {replicas!r:.80}")
        super().__init__(external_effects)
        self._examiner = Examiner(replicas) if durable else None
        self._client = client
        self._known_commands: dict[str, CommandInfo] = {}
        self._is_checked = False
        for method in ("execute_command", "pipeline"):
            if method not in vars(client):
                setattr(client, method, partial(_outside_handlers, getattr(client, method)))

    def create_tables(self) -> None:
        """There is nothing to create. Refuses a server that may evict or forget the barrier's rows."""
        self.transact(lambda session: None, runs_handler=False)

    def holds(self, participant: str, limit: int, after: Hold | None = None, finished: bool = False) -> list[Hold]:
        start = f"({_by_age(after.started_ms, ' '.join(after[1:4]))}" if after else "-"
        entries = self._page(f"tcc:holds:{participant}", start, "+", limit)
        if finished:  # Read second, so that a hold which ends meanwhile is in one of the two.
            entries = sorted({*entries, *self._page(f"tcc:finished:{participant}", start, "+", limit)})[:limit]
        holds = [hold for hold, _ in self._rows([key for _, key in entries])]
        if len(holds) < len(entries) == limit:  # A purge took some, and a short page would pass for the last one.
            last = Hold._make((entries[-1][0], *entries[-1][1].split(), "", False))
            holds += self.holds(participant, limit - len(holds), last, finished)
        return holds

    def rows_of(self, participant: str, transaction_ids: Sequence[str]) -> list[tuple[Hold, Row]]:
        with self._client.pipeline(transaction=False) as reading:
            for id in transaction_ids:
                reading.sunion([f"tcc:runs:{participant} {id}", f"tcc:undone:{participant} {id}"])
            branches = zip(transaction_ids, reading.execute(), strict=True)
        return self._rows([f"{id} {self._text(branch)}" for id, members in branches for branch in members])

    def horizon(self, participant: str) -> int:
        started_ms: Any = self._client.zscore(_HORIZONS, participant)
        return int(started_ms or 0)

    def advance_horizon(self, participant: str, started_ms: int) -> None:
        self._client.zadd(_HORIZONS, {participant: started_ms}, gt=True)

    def delete_finished(self, participant: str, from_ms: int, before_ms: int, limit: int) -> list[int]:
        index = f"tcc:finished:{participant}"
        entries = self._page(index, f"[{_by_age(from_ms, '')}", f"({_by_age(before_ms, '')}", limit)
        with self._client.pipeline() as deleting:
            for started_ms, key in entries:
                id, _, branch = key.partition(" ")
                deleting.delete(f"tcc:row:{key}")
                deleting.srem(f"tcc:runs:{participant} {id}", branch)
                deleting.srem(f"tcc:undone:{participant} {id}", branch)
                deleting.zrem(index, _by_age(started_ms, key))
            deleting.execute()
        return [started_ms for started_ms, _ in entries]

    def cumulative_writes(self, session: RedisSession, call: BarrierCall) -> list[str]:
        adding = (write for write in session.writes if write[0] in _CUMULATIVE)
        return [hashlib.sha256(b"\0".join(write)).hexdigest()[:16] for write in adding]

    def is_retryable(self, error: BaseException) -> bool:
        return isinstance(error, redis.WatchError | redis.ConnectionError | redis.TimeoutError | Unconfirmed)

    def _is_conflict(self, error: BaseException) -> bool:
        return isinstance(error, redis.WatchError)

    def _attempt(self, work: Callable[[Any], T], attempt: Attempt, runs_handler: bool) -> T:
        if not self._is_checked:
            self._refuse_eviction()
        session, is_clean = RedisSession(self._client, self._known_commands), False
        token = _running.set(session if runs_handler and not self.external_effects else None)
        try:
            durability = self._examiner.durability_of(session._connection) if self._examiner else None
            try:
                result = work(session)
            except Exception:
                _execute(session, [])  # The handler may have refused on reads that are out of date.
                is_clean = True
                raise
            waits = _commit(session, attempt, durability)
            is_clean = True
            if self._examiner and durability and waits:
                self._examiner.confirm(durability, waits)
            return result
        finally:
            _running.reset(token)
            session.close(is_clean)

    def _refuse_eviction(self) -> None:
        """Also without `durable`: a server that runs normally would then repeat effects."""
        memory: Any = self._client.info("memory")
        if memory.get("maxmemory") and memory.get("maxmemory_policy", "").startswith("allkeys"):
            raise TransactionBroken("this Redis may evict the barrier's rows; set its maxmemory-policy to noeviction")
        self._is_checked = True

    def _read(self, session: RedisSession, call: BarrierCall) -> Found:
        key, runs = row_key(call), f"tcc:runs:{call.participant} {call.transaction_id}"
        reads: list[Command] = [
            ("MGET", f"tcc:row:{key}", f"tcc:broken:{key}"),
            ("ZSCORE", _HORIZONS, call.participant),
        ]
        if call.starts_run:
            reads.append(("SMEMBERS", runs))
        watch = ("WATCH", f"tcc:row:{key}", f"tcc:broken:{key}", *([runs] if call.starts_run else ()))
        _, (row, broken), horizon, *branches = session.exchange([watch, *reads])
        if broken:
            raise _half_written(key, int(broken))
        names = [name.decode() for members in branches for name in members]
        return Found(_decode_row(row) if row else None, int(float(horizon or 0)), names)

    def _page(self, index: str, start: str, end: str, limit: int) -> list[tuple[int, str]]:
        members: Any = self._client.zrangebylex(index, start, end, 0, limit)
        parts = (self._text(member).partition(" ") for member in members)
        return [(int(started_ms), key) for started_ms, _, key in parts]

    def _rows(self, keys: list[str]) -> list[tuple[Hold, Row]]:
        rows: Any = self._client.mget([f"tcc:row:{key}" for key in keys]) if keys else []
        return [_decode_row(row).listed(key) for key, row in zip(keys, rows, strict=True) if row]

    def _text(self, member: bytes | str) -> str:
        return member if isinstance(member, str) else member.decode()


def _commit(session: RedisSession, attempt: Attempt, durability: Durability | None) -> list[Any]:
    """Return the replies by which `durability` can confirm the call."""
    waits = durability.commands() if durability else []
    if (change := attempt.change()) is None:
        # The row that it replays may not be durable yet, and a connection can wait only for its own writes.
        writes_too = durability is not None and durability.must_wait
        return _execute(session, [("INCR", "tcc:sync")] if writes_too else [], waits)[1]
    call, row = change
    key = row_key(call)
    entry, runs = _by_age(row.started_ms, key), f"tcc:runs:{row.participant} {call.transaction_id}"
    writes: list[Command] = [*session.writes, ("SET", f"tcc:row:{key}", msgspec.json.encode(row))]
    writes.append(("SADD" if row.took_effect else "SREM", runs, f"{call.run} {call.branch}"))
    if not row.took_effect:
        writes.append(("SADD", f"tcc:undone:{row.participant} {call.transaction_id}", f"{call.run} {call.branch}"))
    writes.append(("ZADD", f"tcc:{'finished' if row.is_finished else 'holds'}:{row.participant}", 0, entry))
    if row.is_finished:
        writes.append(("ZREM", f"tcc:holds:{row.participant}", entry))
    words = [word for write in writes for word in (len(write), *write)]
    [failure], waited = _execute(session, [("EVAL", _APPLY, 0, f"tcc:broken:{key}", *words)], waits)
    if isinstance(failure, Exception):
        raise failure
    if failure and failure[0] > 1:
        raise _half_written(key, failure[0])
    if failure:
        raise TransactionBroken(f"Redis refused the call's first write ({failure[1].decode()}), so none was made")
    return waited


def _execute(
    session: RedisSession, commands: list[Command], after: Sequence[Command] = ()
) -> tuple[list[Any], list[Any]]:
    """Run the commands as one step, unless a key that the session has read has changed. Then run `after`."""
    replies, *later = session.exchange([("MULTI",), *commands, ("EXEC",), *after])[len(commands) + 1 :]
    if replies is None:
        raise redis.WatchError("another client changed a key that the handler read")
    return replies, later


def _outside_handlers(method: Callable[..., T], *given: Any, **options: Any) -> T:
    if session := _running.get():
        session.fail(TransactionBroken("a handler must use its session, not the Redis client, which has no barrier"))
    return method(*given, **options)


def _half_written(key: str, position: int) -> TransactionBroken:
    return TransactionBroken(
        f"Redis refused write number {position} of the handler, and cannot roll back those before it;"
        f" undo them by hand, then delete the key 'tcc:broken:{key}'"
    )


def _by_age(started_ms: int, key: str) -> str:
    return f"{max(started_ms, 0):015} {key}"
