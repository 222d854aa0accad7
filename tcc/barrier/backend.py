"""The interface between the barrier and a database library. A backend stores rows, and decides nothing."""

import asyncio
import contextvars
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from tcc.barrier.rules import BarrierCall, History, Row

T = TypeVar("T")

# Not asyncio's default pool: handlers that wait for child branches would use up its few threads.
MAX_THREADS = 64
QUESTION_THREADS = 4


class Hold(NamedTuple):
    """A branch that is not finished. Holds are listed in the order of the first four fields."""

    started_ms: int
    transaction_id: str
    run: str
    branch: str
    state: str
    is_saga: bool = False

    @property
    def started_at(self) -> datetime:
        return datetime.fromtimestamp(self.started_ms / 1000, UTC)


class Backend(ABC):
    """The methods are blocking code. An async backend overrides `run`, `wait` and `sleep` to run them on its loop.

    `holds`, `rows_of` and `horizon` read what is committed, and must never wait for a handler: it may be a parent
    branch, which waits for a coordinator that waits for their answer.
    """

    is_async = False  # Handlers are `async def`.
    serializable = True  # Handlers that run at the same time cannot lose each other's updates.
    external_effects = False  # A try also acts outside the transaction, so its attempt is committed first.

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="tcc")
        self._question_threads = ThreadPoolExecutor(QUESTION_THREADS, thread_name_prefix="tcc-question")

    @abstractmethod
    def transact(self, work: Callable[[Any], T], runs_handler: bool = True) -> T:
        """Call `work(session)`, and keep all of its writes, or none if it raises. After a conflict, call it again.

        The barrier never reads its own writes, so a database with no rollback can queue them until `work` returns.
        """

    @abstractmethod
    def lock(self, session: Any, call: BarrierCall, first_row: Row | None) -> History:
        """Read the branch's history. If it has no row, write `first_row`, unless that is None.

        The transaction may commit only if no other one has changed the row meanwhile: lock it, or watch it.
        To save the `update`, a backend may confirm the row at once if that is all the update would do, and if the call
        carries the row's payload. It says so in the history, and is then asked to `require_intact` instead.
        """

    @abstractmethod
    def update(self, session: Any, call: BarrierCall, changes: Mapping[str, str | None]) -> bool:
        """Change fields of the locked row. Return True if it finds another run that `lock` did not report."""

    @abstractmethod
    def has_other_run(self, session: Any, call: BarrierCall) -> bool:
        """Whether the participant has a row of this id, under another run, that is not cancelled."""

    @abstractmethod
    def holds(self, participant: str, limit: int, after: Hold | None = None, finished: bool = False) -> list[Hold]:
        """List one page of the rows that are not in `rules.FINISHED`, or with `finished` of all rows, oldest first."""

    @abstractmethod
    def rows_of(self, participant: str, transaction_ids: Sequence[str]) -> list[tuple[Hold, Row]]:
        """List the participant's rows of these transactions, in any state and order."""

    @abstractmethod
    def horizon(self, participant: str) -> int:
        """Read the start time before which the participant's rows may have been purged, or 0."""

    @abstractmethod
    def advance_horizon(self, participant: str, started_ms: int) -> None:
        """Move the participant's horizon forward, never back, and commit."""

    @abstractmethod
    def delete_finished(self, participant: str, from_ms: int, before_ms: int, limit: int) -> list[int]:
        """Delete the oldest rows in `rules.FINISHED` that started in the span, and return their start times."""

    @abstractmethod
    def create_tables(self) -> None:
        """Create whatever the rows are stored in, if it is missing."""

    def cumulative_writes(self, session: Any, call: BarrierCall) -> list[str]:
        """List digests of the running handler's writes that add up if they are repeated, such as a debit."""
        return []

    def require_intact(self, session: Any, call: BarrierCall) -> None:
        """Raise unless an early confirm can still commit, whatever errors its handler caught."""
        raise NotImplementedError

    def use_app(self, app: Any) -> None:  # noqa: B027
        """Note the Flask app, if sessions need its context outside requests."""

    def is_missing_table(self, error: BaseException) -> bool:
        """Whether the error means that `create_tables` was never called."""
        return False

    def is_retryable(self, error: BaseException) -> bool:
        """Whether the error means that the database is busy."""
        return False

    async def run(self, blocking: Callable[[], T], is_question: bool = False) -> T:
        """Run code that uses this backend without blocking the event loop."""
        threads = self._question_threads if is_question else self._threads
        return await asyncio.get_running_loop().run_in_executor(threads, contextvars.copy_context().run, blocking)

    def wait(self, awaitable: Awaitable[T]) -> T:
        """Get an async handler's result, from code under `run`."""
        raise TypeError(f"{type(self).__name__} cannot run async handlers")

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
