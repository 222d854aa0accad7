"""Lets a handler that keeps losing conflicts finish: first within its process, and then among all processes."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

# Every wait ends by itself, because the handler ahead may be waiting for this one, as a parent does for its child.
QUEUE_SECONDS = 5
GIVE_WAY_SECONDS = 2
# Asking whether a handler has priority costs a round trip, so a process asks only this often.
ASK_EVERY_SECONDS = 0.01
ALERT_SECONDS = 2  # Once it has had to give way, it asks before every attempt for this long.
# When this share of recent calls lost a conflict, they want the same rows, and finish sooner one at a time.
HOT_SHARE = 0.4
HOT_SECONDS = 1
SLOW_SECONDS = 0.05  # A call that takes longer would hold up too many others.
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
        self._hot_until = self._alert_until = self._next_question = 0.0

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
        turn = self.take_turn(seconds)
        if time.monotonic() < self._hot_until:
            return turn
        turn.set_result(None)
        return None

    def note_first_attempt(self, lost: bool) -> None:
        """Count an attempt that ran without a turn."""
        self._lost_share += (lost - self._lost_share) / _RECENT_CALLS
        if lost and self._lost_share > HOT_SHARE:
            self._hot_until, self._lost_share = time.monotonic() + HOT_SECONDS, HOT_SHARE

    def note_turn(self, seconds: float) -> None:
        """Note how long a first attempt kept its turn."""
        if seconds > SLOW_SECONDS:
            self._hot_until = self._lost_share = 0.0

    def stay_alert(self) -> None:
        self._alert_until = time.monotonic() + ALERT_SECONDS

    def must_ask(self) -> bool:
        """Whether this attempt has to ask the database if a handler has priority."""
        now = time.monotonic()
        if now < self._next_question and now > self._alert_until:
            return False
        self._next_question = now + ASK_EVERY_SECONDS
        return True


def is_free_query(dialect: str) -> str:
    """The query for whether no handler of this database has priority."""
    return _POSTGRES_IS_FREE if dialect == "postgresql" else f"SELECT IS_FREE_LOCK({_MYSQL_KEY})"


def claim_query(dialect: str) -> str:
    """The query that takes priority, unless another handler has it. New attempts give way meanwhile."""
    return _POSTGRES_CLAIM if dialect == "postgresql" else f"SELECT GET_LOCK({_MYSQL_KEY}, 0)"
