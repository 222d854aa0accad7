"""This node's lease, and the release of dead nodes' transactions. The methods block, so the loop offloads them."""

import math
import os
import socket

from coordinator.core import runs
from coordinator.engine.context import Context
from coordinator.store import claims, keys, nodes, suspects
from coordinator.store.documents import ABSENT
from coordinator.store.presence import TOKENS

HEARTBEAT_SECONDS = 1.0
CLOSED_LEASE_SECONDS = 1.3  # The lease of a node whose presence has closed. A live one holds a new one by then.


class Membership:
    def __init__(self, context: Context) -> None:
        self.renewed_at = 0.0
        self.up_since = 0.0  # When the oldest of the nodes that were alive at this one's start had started.
        self.origin = ""  # Names the store in the runs of its transactions.
        self._context = context
        self._name = f"{socket.gethostname()}:{os.getpid()}"[-70:]
        self._presence = context.store.presence()
        self._known: set[str] = set()
        self._token: str | None = None
        self._connected_since = self._token_changed_at = 0.0

    def renew(self) -> None:
        context = self._context
        store = context.store
        try:
            now = self._beat()
        except Exception:
            context.continuity.note_failure()
            raise
        if not self.renewed_at:
            self.up_since = min((node.started_at for node in nodes.live(store, now)), default=now)
        elif now - self.renewed_at > nodes.LEASE_SECONDS - HEARTBEAT_SECONDS:
            self._connected_since = now
        is_first, is_late = not self.renewed_at, now - self.renewed_at > CLOSED_LEASE_SECONDS
        self.renewed_at = now
        token = self._presence.hold()
        if token != self._token and not is_first:
            self._token_changed_at = now
        if token and (token != self._token or is_late):  # A late node's token may have been removed.
            store.put_document(TOKENS, context.node, token, None)
        self._token = token

    def release_dead_nodes(self) -> tuple[bool, float]:
        """Returns whether a node died or left, and when the next lease that matters will end."""
        context = self._context
        store, now = context.store, context.clock.now()
        # After an outage of the database every node looks dead, until it has had time to renew its lease.
        if now - self.renewed_at >= nodes.LEASE_SECONDS or now - self._connected_since <= 2 * HEARTBEAT_SECONDS:
            return False, math.inf
        owners = [owner for owner in store.count("owner") if owner != context.node]
        silences = nodes.silences(store, now)  # Read after the owners, so that a new node is among them.
        for node, silence in list(silences.items()):
            # Our heartbeat must be the later one, or the node would take its removal for a restore.
            is_silent = silence >= max(CLOSED_LEASE_SECONDS, now - self.renewed_at)
            if node != context.node and is_silent and self._has_closed(node, now):
                nodes.remove(store, node)
                del silences[node]
        has_left, self._known = bool(self._known - silences.keys()), set(silences)
        dead = [owner for owner in owners if silences.get(owner, math.inf) >= nodes.LEASE_SECONDS]
        for owner in dead:
            suspects.count_death(store, owner, now)
            claims.release(store, owner)
        leases = (CLOSED_LEASE_SECONDS, nodes.LEASE_SECONDS)
        left = (lease - silences.get(owner, math.inf) for owner in owners for lease in leases)
        return bool(dead) or has_left, now + min((seconds for seconds in left if seconds > 0), default=math.inf)

    def resign(self) -> None:
        try:
            nodes.remove(self._context.store, self._context.node)
            claims.release(self._context.store, self._context.node)
        finally:
            self._presence.close()

    def _beat(self) -> float:
        context = self._context
        store, continuity = context.store, context.continuity
        context.clock.follow(store.now)
        self.origin = self.origin or keys.shared_key(store, "origin")[: runs.ORIGIN_DIGITS]
        while True:
            stored = store.list_documents(nodes.NODES)
            continuity.before_beat({one.name: one.value for one in stored})
            now = context.clock.now()
            node = nodes.Node(context.node, self._name, continuity.watching_since, now, continuity.lost_at)
            # If the store goes back between the read and the write, the old heartbeat is the only sign of it.
            if nodes.announce(store, node, next((one.version for one in stored if one.name == node.id), ABSENT)):
                continuity.after_beat(now)
                return now

    def _has_closed(self, node: str, now: float) -> bool:
        if now - self._token_changed_at <= nodes.LEASE_SECONDS:  # What closed our connection closed the others' too.
            return False
        token = self._context.store.get_document(TOKENS, node)
        # Ours may have closed too since the last heartbeat, so it is checked afterwards.
        return token is not None and self._presence.is_closed(token.value) and self._presence.hold() == self._token
