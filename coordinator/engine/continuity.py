"""Since when the store is known to have moved only forward. Older undecided transactions ask their participants.

A store can be restored unseen whenever no coordinator watches it. So a gap ends when this node starts, unless it sees
an older node at work; when the store comes back after a failure; and when the store has lost a node's write.
"""

from collections.abc import Callable, Mapping

from coordinator.engine.observers import log
from coordinator.store.nodes import LEASE_SECONDS, Node

_ROUNDING_SECONDS = 0.001


class Continuity:
    """The store's threads call the methods. Each attribute is replaced whole, so the loop may read it."""

    def __init__(self, node: str, now: Callable[[], float], restarts: Callable[[], int]) -> None:
        self.gap_ended_at = 0.0
        self.watching_since = 0.0  # This node's own part of that time, which it announces as its start.
        self.last_beat = 0.0
        self._first_beat = 0.0
        self.lost_at = 0.0  # When some node last saw that the store had lost writes.
        self._node, self._now = node, now
        self._restarts, self._restarts_seen = restarts, restarts()
        self._was_cut_off = False
        self._first_seen: Mapping[str, Node] = {}

    def before_beat(self, stored: Mapping[str, Node]) -> None:
        """Takes the nodes as the store has them, before this one's heartbeat overwrites its last."""
        now = self._now()
        if not self.watching_since:
            self.gap_ended_at = self.watching_since = now
            self._first_seen = stored
        self.check(self.last_beat, stored)
        # A backup holds nodes that look alive. Only a heartbeat that moves proves that one is.
        for id, first in self._first_seen.items():
            if id in stored and stored[id].seen_at > first.seen_at:
                self.gap_ended_at = min(self.gap_ended_at, max(stored[id].started_at, self.lost_at))
        if now > self.watching_since + LEASE_SECONDS:
            self._first_seen = {}

    def after_beat(self, seen_at: float) -> None:
        self._first_beat = self._first_beat or seen_at
        self.last_beat = seen_at

    def check(self, written: float, stored: Mapping[str, Node]) -> None:
        """Compares the heartbeat that this node had written before a read with the nodes that it read."""
        if (restarts := self._restarts()) != self._restarts_seen:  # One shard may have been restored alone.
            self._end_gap()
            self._restarts_seen = restarts
        if (lost_at := max((node.lost_at for node in stored.values()), default=0.0)) > self.lost_at:
            self.lost_at, self.gap_ended_at = lost_at, max(self.gap_ended_at, lost_at)
        own = stored.get(self._node)
        # A copy that lacks this node is older than its first heartbeat. A node that removed it as dead is newer.
        latest = own.seen_at if own else max((node.seen_at for node in stored.values()), default=0.0)
        if latest < (written if own else min(written, self._first_beat)) - _ROUNDING_SECONDS:
            self.note_loss()
        elif self._was_cut_off or (written and not own):
            self._end_gap()

    def note_failure(self) -> None:
        self._was_cut_off = True

    def note_loss(self) -> None:
        if self._now() > self.lost_at + LEASE_SECONDS:
            log.warning("the store has lost writes, as after a restore; run `tcc reconcile` to find what it forgot")
        self.lost_at = self._now()
        self._end_gap()

    def _end_gap(self) -> None:
        self._first_seen, self._was_cut_off = {}, False
        self.gap_ended_at = self.watching_since = self._now()
