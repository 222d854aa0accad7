"""Counts on the fast path: a look-up and two additions for each event."""

from bisect import bisect_left

from coordinator.addresses import CALLS_TO_THE_STORE, host_of
from coordinator.core.events import ErrorKind, Reply
from coordinator.core.model import Transaction
from coordinator.core.transitions import State
from coordinator.engine.observers import Observer
from coordinator.store.tally import BOUNDS_SECONDS, CALLED, FINISHED, OTHER, RETRIED, STARTED, Numbers, Series, Tally
from coordinator.transports import Request

MAX_SERIES = 5000  # While the store is away, nothing takes them.
QUEUED = "queued"

_Key = tuple[str, str, str, str]  # A plain tuple is made several times faster than a `Series`.


class Counter(Observer):
    def __init__(self) -> None:
        self._numbers: dict[_Key, Numbers] = {}

    def take(self) -> Tally:
        """Returns what has been counted since the last call."""
        numbers, self._numbers = self._numbers, {}
        return [(Series(*key), counted) for key, counted in numbers.items()]

    def call_ended(self, request: Request, reply: Reply | None) -> None:
        operation = request.operation
        if request.url in CALLS_TO_THE_STORE or (reply and reply.error is ErrorKind.SHORTAGE):
            return
        host = host_of(request.url)
        if reply is None:
            self._add((CALLED, operation, QUEUED, host))
        else:
            self._add((CALLED, operation, reply.outcome, host), reply.duration)
        if request.branch.progress.failures:
            self._add((RETRIED, operation, "", host))

    def stored(self, transaction: Transaction, previous: State | None, was_stuck: bool) -> None:
        if previous is None:
            self._add((STARTED, transaction.mode, "", ""))
        if transaction.finished_at is not None and previous is not transaction.state:
            seconds = max(transaction.finished_at - transaction.created_at, 0.0)
            self._add((FINISHED, transaction.mode, transaction.state, ""), seconds)

    def _add(self, key: _Key, seconds: float | None = None) -> None:
        numbers = self._numbers.get(key)
        if numbers is None:
            if key[3] and len(self._numbers) >= MAX_SERIES:
                key = (*key[:3], OTHER)
            numbers = self._numbers.setdefault(key, [0] * (2 if seconds is None else len(BOUNDS_SECONDS) + 2))
        if seconds is None:
            numbers[1] += 1
        else:
            numbers[0] += seconds
            numbers[bisect_left(BOUNDS_SECONDS, seconds) + 1] += 1
