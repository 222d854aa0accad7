"""When a local transaction runs again."""

import random
import time
from collections.abc import Callable
from enum import Enum, auto
from typing import TypeVar

from tcc.backoff import backoff
from tcc.dbapi import errors
from tcc.dbapi.marks import HiddenRollback
from tcc.dbapi.priority import GIVE_WAY_SECONDS, GiveWay, RetryQueue, claim_query, is_free_query

T = TypeVar("T")

# A lost connection or a lock timeout: the database is in trouble, and the caller should hear of it soon.
MAX_FAILURES = 10
FAILURE_SECONDS = 5
# A lost conflict: another transaction got its work done.
MAX_CONFLICTS = 50
CONFLICT_SECONDS = 30
CONFLICTS_BEFORE_PRIORITY = 3


class Failure(Enum):
    CONFLICT = auto()  # The database has let the winner finish.
    COLLISION = auto()  # A conflict in Redis or MongoDB, where the winner may still be running.
    UNAVAILABLE = auto()


def failure_of(driver_error: BaseException | None, is_disconnected: bool) -> Failure | None:
    """Why the attempt failed, or None if another attempt would fail too."""
    if errors.is_conflict(driver_error):
        return Failure.CONFLICT
    return Failure.UNAVAILABLE if is_disconnected or errors.is_retryable(driver_error) else None


class Retries:
    """Counts the attempts of one call."""

    def __init__(self, queue: RetryQueue) -> None:
        self.conflicts = 0
        self._queue = queue
        self._failures = self._collisions = 0
        self.began = time.monotonic()
        self._giving_way_since: float | None = None

    @property
    def needs_priority(self) -> bool:
        return self.conflicts >= CONFLICTS_BEFORE_PRIORITY

    def give_way_if_needed(self, dialect: str, ask: Callable[[str], object]) -> None:
        """Take priority if this call needs it. Raise `GiveWay` if another has it. `ask` runs a query for one value."""
        if self.needs_priority:
            may_run = ask(claim_query(dialect))
        else:
            may_run = not self._queue.must_ask() or ask(is_free_query(dialect))
        if not may_run:
            self._queue.stay_alert()
            if self._giving_way_since is None or time.monotonic() - self._giving_way_since < GIVE_WAY_SECONDS:
                raise GiveWay

    def pause_to_give_way(self) -> float:
        now = time.monotonic()
        self._giving_way_since = self._giving_way_since or now
        # One that needs priority asks more often, so that it is usually the next to run.
        longest = 0.005 if self.needs_priority else min(0.05, 0.01 + (now - self._giving_way_since) / 2)
        return random.uniform(longest / 2, longest)

    def pause_after(self, failure: Failure) -> float | None:
        """The seconds until the next attempt, or None if there is to be none."""
        self._giving_way_since = None
        elapsed = time.monotonic() - self.began
        if failure is Failure.CONFLICT:
            self.conflicts += 1
            # No backoff: whoever starts later loses again.
            return 0 if self.conflicts < MAX_CONFLICTS and elapsed < CONFLICT_SECONDS else None
        if failure is Failure.COLLISION:
            self._collisions += 1
            return backoff(self._collisions, 0.001, 0.05, random.random()) if elapsed < CONFLICT_SECONDS else None
        self._failures += 1
        if self._failures < MAX_FAILURES and elapsed < FAILURE_SECONDS:
            return backoff(self._failures, 0.004, FAILURE_SECONDS, random.random())
        return None


def run_with_retries(
    attempt: Callable[[Retries], T],
    classify: Callable[[Exception], Failure | None],
    queue: RetryQueue,
    sleep: Callable[[float], None],
) -> T:
    """Call `attempt` until it returns, fails for good, or has failed too often."""
    turn = early_turn = queue.take_turn_if_hot()
    retries = Retries(queue)
    try:
        while True:
            try:
                result = attempt(retries)
                break
            except GiveWay:
                sleep(retries.pause_to_give_way())
            except Exception as error:
                failure = Failure.CONFLICT if isinstance(error, HiddenRollback) else classify(error)
                if failure is None or (pause := retries.pause_after(failure)) is None:
                    raise
                if turn is None and failure is Failure.CONFLICT:
                    queue.note_first_attempt(lost=True)
                    turn = queue.take_turn()
                if pause:
                    sleep(pause)
        if turn is None:
            queue.note_first_attempt(lost=False)
        return result
    finally:
        if early_turn:
            queue.note_turn(time.monotonic() - retries.began)
        if turn:
            turn.set_result(None)
