"""What this process learns about a saga while one of its callers waits for it."""

from weakref import WeakValueDictionary

from coordinator.core.model import Transaction
from coordinator.core.transitions import State
from coordinator.engine.observers import Observer
from coordinator.transports import Request
from tcc.protocol import ACTION


class AwaitedSaga:
    def __init__(self) -> None:
        self.errors: dict[str, BaseException] = {}  # What each step last raised.
        self.finished: Transaction | None = None  # As it was stored. It saves the caller a read.


class AwaitedSagas(Observer):
    def __init__(self) -> None:
        self._by_id: WeakValueDictionary[str, AwaitedSaga] = WeakValueDictionary()

    def follow(self, id: str) -> AwaitedSaga:
        """Follows the saga for as long as the caller keeps what this returns."""
        return self._by_id.setdefault(id, AwaitedSaga())

    def note_error(self, call: Request, error: BaseException) -> None:
        if call.operation == ACTION and (saga := self._by_id.get(call.transaction.id)):
            saga.errors[call.branch.name] = error

    def stored(self, transaction: Transaction, previous: State | None, was_stuck: bool) -> None:
        if transaction.finished_at is not None and (saga := self._by_id.get(transaction.id)):
            saga.finished = transaction
