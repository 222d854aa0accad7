"""Knows which lanes have due work, at a cost that does not grow with what waits in the store.

Reading everything that is due is cheap, unless a large backlog stays due, as that of a paused host does. Then it is
read seldom. In between, the lanes are remembered, and only what has just fallen due or been woken is read.
"""

from coordinator.store.interface import Store
from coordinator.store.values import Backlog

FEW_ROWS = 200
ROWS_READ_PER_SECOND = 10_000
LONGEST_REST_SECONDS = 30.0
OVERLAP_SECONDS = 2.0  # A row may be committed some time after its due time.


class DueLanes:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[tuple[str, bool], Backlog] = {}
        self._read_at = self._all_read_at = self._rest_seconds = 0.0

    def read(self, now: float) -> list[Backlog]:
        """Returns the backlogs, the longest due first. It blocks."""
        if self._all_read_at <= now < self._all_read_at + self._rest_seconds:
            found = self._store.backlogs(now, self._read_at - OVERLAP_SECONDS)
        else:
            found, self._known = self._store.backlogs(now), {}
            rows = sum(backlog.size or 0 for backlog in found)
            self._rest_seconds = min(rows / ROWS_READ_PER_SECOND, LONGEST_REST_SECONDS) if rows > FEW_ROWS else 0.0
            self._all_read_at = now
        self._read_at = now
        for backlog in found:
            self._known.setdefault((backlog.lane, backlog.stuck), backlog)
        return sorted(self._known.values(), key=lambda backlog: (backlog.due_at, backlog.lane, backlog.stuck))

    def drained(self, backlogs: list[Backlog]) -> None:
        for backlog in backlogs:  # A read that had timed out may have ended since, and dropped the lane already.
            self._known.pop((backlog.lane, backlog.stuck), None)

    def read_all_next(self) -> None:
        """To be called after releasing transactions, which have been due for some time."""
        self._rest_seconds = 0.0
