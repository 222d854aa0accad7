"""The part that Redis and MongoDB share: they find a conflict when a transaction writes, instead of locking rows."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from tcc.barrier.backend import Backend, Hold
from tcc.barrier.rules import FINISHED, BarrierCall, History, Row, State
from tcc.dbapi.priority import RetryQueue
from tcc.dbapi.retries import Failure, run_with_retries

T = TypeVar("T")


class StoredRow(NamedTuple):
    """The order of the fields is the storage format."""

    participant: str
    state: str
    payload_hash: str
    result: str | None
    children: str | None
    is_saga: bool
    started_ms: int

    @property
    def is_finished(self) -> bool:
        return (self.state, self.is_saga) in FINISHED

    @property
    def took_effect(self) -> bool:
        return self.state != State.CANCELLED

    def listed(self, key: str) -> tuple[Hold, Row]:
        """The row as `Backend.rows_of` gives it. The key is its `row_key`."""
        id, run, branch = key.split()
        return Hold(self.started_ms, id, run, branch, self.state, self.is_saga), Row(*self[:5])


class Found(NamedTuple):
    row: StoredRow | None
    horizon_ms: int
    branches: Iterable[str]  # "RUN BRANCH" for each of the participant's rows of this id that took effect.


@dataclass(slots=True)
class Attempt:
    """One run of a transaction. The barrier's row is kept here, and written with the commit."""

    locks: ExitStack = field(default_factory=ExitStack)
    is_reader: bool = False  # On MongoDB: its handler read something that it did not write.
    lost_as_reader: int = 0  # How many of the call's earlier attempts were such.
    call: BarrierCall | None = None
    found: Found | None = None
    row: StoredRow | None = None

    def change(self) -> tuple[BarrierCall, StoredRow] | None:
        """The row to write, if there is one."""
        return (self.call, self.row) if self.call and self.row else None


_attempt: ContextVar[Attempt] = ContextVar("attempt")


class OptimisticBackend(Backend):
    def __init__(self, external_effects: bool) -> None:
        super().__init__()
        self.external_effects = external_effects
        self._branch_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._registry_lock = threading.Lock()
        self._retry_queue = RetryQueue()

    @abstractmethod
    def _attempt(self, work: Callable[[Any], T], attempt: Attempt, runs_handler: bool) -> T:
        """Call `work(session)` once, and commit its writes together with the attempt's row."""

    @abstractmethod
    def _read(self, session: Any, call: BarrierCall) -> Found:
        """Read the branch's history, so that the commit fails if another transaction changes it first."""

    @abstractmethod
    def _is_conflict(self, error: BaseException) -> bool: ...

    def transact(self, work: Callable[[Any], T], runs_handler: bool = True) -> T:
        lost_as_reader = 0

        def run_once(_: object) -> T:
            nonlocal lost_as_reader
            token = _attempt.set(attempt := Attempt(lost_as_reader=lost_as_reader))
            try:
                with attempt.locks:
                    return self._attempt(work, attempt, runs_handler)
            finally:
                _attempt.reset(token)
                lost_as_reader += attempt.is_reader

        return run_with_retries(run_once, self._failure_of, self._retry_queue, self.sleep)

    def _failure_of(self, error: Exception) -> Failure | None:
        if self._is_conflict(error):
            return Failure.COLLISION
        return Failure.UNAVAILABLE if self.is_retryable(error) else None

    def lock(self, session: Any, call: BarrierCall, first_row: Row | None) -> History:
        attempt = _attempt.get()
        with self._registry_lock:
            branch_lock = self._branch_locks.setdefault(row_key(call), threading.Lock())
        attempt.locks.enter_context(branch_lock)  # Only saves work: a duplicate waits here, and is then replayed.
        attempt.call, attempt.found = call, (found := self._read(session, call))
        if found.row is None and first_row is not None:
            attempt.row = StoredRow(*first_row, call.is_saga, call.started_ms)
        return History(found.row and Row(*found.row[:5]), found.horizon_ms, _has_other_run(found, call))

    def update(self, session: Any, call: BarrierCall, changes: Mapping[str, Any]) -> bool:
        attempt = _attempt.get()
        if row := attempt.row or (attempt.found and attempt.found.row):
            attempt.row = row._replace(**changes)
        return False

    def has_other_run(self, session: Any, call: BarrierCall) -> bool:
        return _has_other_run(_attempt.get().found or self._read(session, call), call)


def row_key(call: BarrierCall) -> str:
    """A space sorts before every character of a name, so these sort as their parts do."""
    return f"{call.transaction_id} {call.run} {call.branch}"


def _has_other_run(found: Found, call: BarrierCall) -> bool:
    return any(branch.partition(" ")[0] != call.run for branch in found.branches)
