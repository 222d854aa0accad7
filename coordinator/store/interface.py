"""What a store must offer. `tests/coordinator/store/contract` holds every implementation to it."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from coordinator.batching import Offload, Threads
from coordinator.core.model import Transaction
from coordinator.core.transitions import State
from coordinator.store import values
from coordinator.store.alerts import AlertKey, StoredAlert
from coordinator.store.documents import Document, Kind
from coordinator.store.presence import Presence
from coordinator.store.values import Cursor, Listed, Result, SagaEvent, SagaRow, Slice, Write
from tcc.errors import TCCError

T = TypeVar("T")
Counters = dict[Slice, bytes]

THREADS = 8


class StoreUnavailable(TCCError):
    """An operation failed, and may or may not have taken effect. The message is one line, with no stored value."""


class PartlyUnavailable(StoreUnavailable):
    """A read failed for some of its transactions, whose shard is down. It can be repeated for the others."""

    def __init__(self, message: str, ids: frozenset[str]) -> None:
        super().__init__(message)
        self.ids = ids


class StoreFull(StoreUnavailable):
    """A new transaction was not stored, for lack of space. Those that are stored can still be written."""


class StoreError(TCCError):
    """The store cannot be opened, or lacks an ability. The message is one line for the user."""


class Store(Protocol):
    """Methods block, may be called from any thread, and raise `StoreUnavailable`. A change is durable on return."""

    is_memory: bool
    label_secret: bytes = b""  # See `tags.keyed`. `page` finds a label by its plain tag all the same.

    @property
    def sql(self) -> "SqlAbilities | None":
        return None

    @property
    def is_durable(self) -> bool:
        """False if the user has chosen a store that can forget."""
        return True

    @property
    def restarts(self) -> int:
        """Grows when one of several servers has restarted or been replaced, which need not make any method fail."""
        return 0

    def prepare(self, allow_lost_commits: bool) -> bool:
        """Checks durability, migrates, and returns whether the store is new. Raises `StoreError`."""

    def now(self) -> float:
        """Returns the time by the store's clock."""

    def close(self) -> None:
        """Closes the idle connections. New ones open as they are needed."""

    # Transactions.

    def save(self, writes: list[Write]) -> list[Result]:
        """Stores each write whose run and previous version are the stored ones. No two may have the same id."""

    def load(self, ids: list[str]) -> list[values.Loaded | values.Damaged | None]:
        """Returns the transaction of each id, in order."""

    def rows(self, ids: list[str]) -> list[values.Row]:
        """Returns the rows that exist, in the given order, without reading their parts."""

    def versions(self, ids: list[str]) -> dict[str, int]:
        """Returns the version of each transaction that exists."""

    def purge(self, horizon: float) -> int:
        """Deletes some transactions that finished before this time and have no work left. Returns how many."""

    # Claims, on which `claims` builds. They only save duplicate work: the version check alone guarantees correctness.

    def backlogs(self, due_by: float, due_after: float | None = None) -> list[values.Backlog]:
        """Returns what is due. With `due_after`, it reads only what fell due later, and names the woken lanes."""

    def move(self, due: values.Due, limit: int, owner: str, due_at: float | None = None) -> list[str]:
        """Atomically sets the owner of what `find` gives, and the due time if given. Versions stay. Returns the ids."""

    # Lists by index.

    def find(self, index: values.Due | values.IdPrefix | State, limit: int | None) -> list[str]:
        """Returns the first ids by due time, by id, or (for a state) by creation time."""

    def page(self, wanted: values.Filter, cursor: Cursor | None, limit: int) -> tuple[list[Listed], Cursor | None]:
        """Lists transactions, newest first. The next cursor is None at the end; before it, a page may be short."""

    def count(self, by: values.Grouping, tags: Sequence[str] = ()) -> dict[str, int]:
        """Counts the unfinished by state, the stuck by cause, the owned by owner, or the unowned by lane.

        Only those count that have all of the given tags.
        """

    def count_tags(self, prefix: str, within: Sequence[str] = ()) -> dict[str, int]:
        """Counts the transactions of each tag with this prefix, among those that have all of the other tags.

        The prefix ends in an ASCII character.
        """

    # Documents.

    def get_document(self, kind: Kind[T], name: str, version: int | None = None) -> Document[T] | None:
        """Returns the latest version, or the given one of a kind that keeps its history."""

    def list_documents(self, kind: Kind[T]) -> list[Document[T]]:
        """Returns the latest version of each document, in the order of their names."""

    def put_document(self, kind: Kind[T], name: str, value: T, version: int | None) -> bool:
        """Writes a document if it is still at this version, and says whether it did. None matches any version."""

    def remove_documents(self, kind: Kind[T], names: list[str]) -> None:
        """Deletes those of the documents that exist."""

    def count_versions(self, kind: Kind[T], may_wait: bool = True) -> int | None:
        """Counts all versions of a kind that keeps its history. Returns None if it would have to wait and may not."""

    # Locks, which writes request and release. They are granted all or none, in the order of (created_at, run).

    def acquire_locks(self, transaction: Transaction) -> str | None:
        """Takes the locks that a stored transaction has requested, or says what it has to wait for."""

    def first_in_line(self, names: list[str]) -> dict[str, values.LockRequest]:
        """Returns the holder of each lock, or else its first waiter, if it has either."""

    # Alerts, a queue that writes add to.

    def oldest_alerts(self, limit: int) -> list[StoredAlert]:
        """Returns alerts in the order of their times and keys."""

    def change_alerts(self, add: Sequence[StoredAlert] = (), remove: Sequence[AlertKey] = ()) -> None:
        """Adds the alerts whose keys are new, and deletes others."""

    # Counters. `statistics` knows what is in them.

    def read_counters(self, seconds: int, since: int) -> Counters:
        """Returns the slices of this length that start at this time or later."""

    def change_counters(self, slices: list[Slice], change: Callable[[Counters], Counters], keep: int) -> None:
        """Atomically replaces slices by what `change` makes of them. Drops those that start `keep` lengths earlier."""

    # Choreographed sagas, which the coordinator only watches.

    def record_saga(self, saga: SagaRow, event: SagaEvent | None) -> None:
        """Adds the saga and the event if they are new. Of two ends, the later one is kept."""

    def list_sagas(self, state: str | None, before: Cursor | None, limit: int, now: float) -> list[SagaRow]:
        """Lists sagas, newest first. The state "overdue" means running past the deadline."""

    def load_saga(self, id: str, limit: int) -> tuple[SagaRow, list[SagaEvent]] | None:
        """Returns a saga and its first events by time."""

    def count_overdue_sagas(self, now: float) -> int:
        """Counts the sagas that are running past their deadlines."""

    def purge_sagas(self, horizon: float) -> int:
        """Deletes some sagas that ended before this time. Returns how many."""

    # These have defaults, which most stores can keep.

    def attach(self) -> "AsyncStore":
        """Returns the store as the running event loop uses it."""
        return AsyncStore(self)

    def scrub(self) -> None:
        """Clears earlier versions of records out of the store's files, where the store can do that by itself."""

    def presence(self) -> Presence:
        """Returns a new way to show that this process lives, and to see that others have died."""
        return Presence()

    def for_forked_child(self) -> "Store":
        """Returns the same store with connections of its own."""
        return self


class SqlAbilities(Protocol):
    """What only a SQL store offers: row locks, and a database for `tcc.events`."""

    has_row_locks: bool  # Whether another program can keep a transaction locked.
    engine: Any

    def are_locked(self, ids: list[str]) -> list[bool]:
        """Says for each transaction whether somebody has it locked at this moment. It never waits."""


class AsyncStore:
    """A store as one event loop uses it. `offload` runs its methods, or functions that call them, off the loop."""

    def __init__(self, store: Store, offload: Offload | None = None) -> None:
        """The simulator gives an `offload` that needs no threads."""
        self._store = store
        self._threads = readers, writer = Threads(THREADS, "tcc-store"), Threads(1, "tcc-writer")
        self.offload: Offload = offload or readers
        self._offload_writes = offload or writer

    def save(self, writes: list[Write]) -> "asyncio.Future[list[Result]]":
        """Does `Store.save` in the quickest way that the store has. One batch runs at a time."""
        return self._offload_writes(self._store.save, writes)

    async def close(self) -> None:
        for threads in self._threads:
            threads.close()


def reachable_versions(store: Store, ids: list[str]) -> dict[str, int]:
    """Does `Store.versions`, and leaves out the transactions whose shard is down."""
    try:
        return store.versions(ids)
    except PartlyUnavailable as error:
        return reachable_versions(store, [id for id in ids if id not in error.ids])
