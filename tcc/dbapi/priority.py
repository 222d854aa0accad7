"""Lets a handler that keeps losing conflicts finish: first within its process, and then among all processes."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

# Every wait ends by itself, because the handler ahead may be waiting for this one, as a parent does for its child.
QUEUE_SECONDS = 5
GIVE_WAY_SECONDS = 2
# Asking whether a handler has priority costs a round trip. So a process asks only after this many attempts or seconds,
# which is often enough to notice a handler long before it has used up its own attempts.
ASK_EVERY_ATTEMPTS = 10
ASK_EVERY_SECONDS = 0.1
ALERT_SECONDS = 2  # Once it has had to give way, it asks before every attempt for this long.
# When this share of recent calls lost a conflict, they want the same rows, and finish sooner one at a time.
HOT_SHARE = 0.4
HOT_SECONDS = 1  # Then they try running together again. While that fails, the time doubles.
MAX_HOT_SECONDS = 4
SLOW_SECONDS = 0.05  # Calls that take longer would hold up too many others.
_RECENT_CALLS = 16

SET_SERIALIZABLE = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"
PSYCOPG_SERIALIZABLE = 4  # psycopg.IsolationLevel.SERIALIZABLE

_POSTGRES_KEY = 0x7463635F7072696F  # "tcc_prio"
# One statement takes and frees the lock, so it is safe behind a pooler.
_POSTGRES_IS_FREE = (
    f"SELECT CASE WHEN pg_try_advisory_lock_shared({_POSTGRES_KEY}) THEN pg_advisory_unlock_shared({_POSTGRES_KEY}) END"
)
_POSTGRES_CLAIM = f"SELECT pg_try_advisory_xact_lock({_POSTGRES_KEY})"
_MYSQL_KEY = "LEFT(CONCAT('tcc_priority.', COALESCE(DATABASE(), '')), 64)"
MYSQL_RELEASE = f"DO RELEASE_LOCK({_MYSQL_KEY})"  # MySQL's named locks outlast a transaction.


class GiveWay(Exception):
    """Another handler has priority, so this attempt ends before its handler runs."""


class RetryQueue:
    """Handlers that lost a conflict run again one at a time, in order, so that they do not defeat each other.

    While many calls lose, first attempts join the queue too. The estimates need no lock: a lost update does no harm.
    """

    def __init__(self, wait_for: Callable[[list[Future[None]], float], object] = wait) -> None:
        self._wait_for = wait_for
        self._lock = threading.Lock()
        self._last: Future[None] | None = None
        self._lost_share = 0.0
        self._unasked = self._slow_turns = self._hot_seconds = 0
        self._hot_until = self._alert_until = self._next_question = -math.inf

    def take_turn(self, seconds: float = QUEUE_SECONDS) -> Future[None]:
        """Wait for the calls ahead. The caller must then end its turn with `set_result(None)`."""
        mine: Future[None] = Future()
        with self._lock:
            ahead, self._last = self._last, mine
        try:
            if ahead and not ahead.done():
                self._wait_for([ahead], seconds)
        except BaseException:
            mine.set_result(None)
            raise
        return mine

    def take_turn_if_hot(self) -> Future[None] | None:
        if (seconds := self._hot_until - time.monotonic()) <= 0:
            return None
        turn = self.take_turn(min(seconds, HOT_SECONDS))
        if time.monotonic() < self._hot_until:
            return turn
        turn.set_result(None)
        return None

    def note_first_attempt(self, lost: bool) -> None:
        """Count an attempt that ran without a turn."""
        self._lost_share += (lost - self._lost_share) / _RECENT_CALLS
        if lost and self._lost_share > HOT_SHARE and (now := time.monotonic()) > self._hot_until:
            is_still_hot = now < self._hot_until + HOT_SECONDS
            self._hot_seconds = min(2 * self._hot_seconds, MAX_HOT_SECONDS) if is_still_hot else HOT_SECONDS
            self._hot_until, self._lost_share = now + self._hot_seconds, HOT_SHARE

    def note_turn(self, seconds: float) -> None:
        """Note how long a first attempt kept its turn. One slow turn may be chance."""
        self._slow_turns = self._slow_turns + 1 if seconds > SLOW_SECONDS else 0
        if self._slow_turns > 1:
            self._hot_until, self._lost_share = -math.inf, 0.0

    def stay_alert(self) -> None:
        self._alert_until = time.monotonic() + ALERT_SECONDS

    def must_ask(self) -> bool:
        """Whether this attempt has to ask the database if a handler has priority."""
        now = time.monotonic()
        self._unasked += 1
        if self._unasked < ASK_EVERY_ATTEMPTS and self._alert_until < now < self._next_question:
            return False
        self._unasked, self._next_question = 0, now + ASK_EVERY_SECONDS
        return True


def is_free_query(dialect: str) -> str:
    """The query for whether no handler of this database has priority."""
    return _POSTGRES_IS_FREE if dialect == "postgresql" else f"SELECT IS_FREE_LOCK({_MYSQL_KEY})"


def claim_query(dialect: str) -> str:
    """The query that takes priority, unless another handler has it. New attempts give way meanwhile."""
    return _POSTGRES_CLAIM if dialect == "postgresql" else f"SELECT GET_LOCK({_MYSQL_KEY}, 0)"
