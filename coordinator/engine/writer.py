"""Group commit: the writes of all transactions share one queue, and each batch is one commit."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from coordinator.batching import Batcher
from coordinator.core.model import Transaction
from coordinator.core.transitions import State
from coordinator.engine.observers import Observer
from coordinator.store import claims
from coordinator.store.interface import AsyncStore, Store
from coordinator.store.values import Grant, Result, Row, Write

STORE_RETRY_SECONDS = 0.5
_STATES = {state.value: state for state in State}  # Calling `State` is slow.


class Writer:
    def __init__(
        self,
        store: Store,
        async_store: AsyncStore,
        observers: Sequence[Observer],
        locks_granted: Callable[[Grant], None],
    ) -> None:
        self.queue = Batcher(async_store.save)
        self._lock_checks: Batcher[str, bool] = Batcher(partial(async_store.offload, claims.are_locked, store))
        self._observers = observers
        self._locks_granted = locks_granted

    def write(self, write: Write, then: Callable[[Result], None]) -> None:
        size = len(write.row.record)
        if write.extras:
            size += sum(len(data) for _, data in write.extras.encoded.new_parts)
        self.queue.add(write, size, then)

    def write_when_unlocked(self, write: Write, then: Callable[[Result], None], is_wanted: Callable[[], bool]) -> None:
        """Waits for a locked row outside the queue, where the write would delay every batch that it joined."""

        def checked(is_locked: bool | Exception) -> None:
            if not is_wanted():
                return
            if is_locked is True:
                loop = asyncio.get_running_loop()
                loop.call_later(STORE_RETRY_SECONDS, self.write_when_unlocked, write, then, is_wanted)
            else:
                self.write(write, then)

        self._lock_checks.add(write.row.id, 0, checked)

    def announce(self, transaction: Transaction, previous: Row | None, write: Write) -> None:
        """Reports a durable write to the observers, and to the transactions that it has given locks to."""
        if previous is None or previous.state != write.row.state or previous.stuck != write.row.stuck:
            state, was_stuck = (_STATES[previous.state], previous.stuck) if previous else (None, False)
            for observer in self._observers:
                observer.stored(transaction, state, was_stuck)
        if write.extras:
            for grant in write.extras.grants:
                self._locks_granted(grant)
