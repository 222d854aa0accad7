"""The coordinators that share the store, and the participants that operators have paused."""

import time

from msgspec import Struct

from coordinator.store.documents import ABSENT, Kind
from coordinator.store.interface import Store
from coordinator.store.presence import TOKENS

LEASE_SECONDS = 4.0  # A node that has been silent for this long counts as dead.
PURGE_SECONDS = 600.0  # Every load lists the nodes, so dead ones must not pile up. One that returns is added again.


class Node(Struct):
    id: str
    name: str
    started_at: float
    seen_at: float
    lost_at: float = 0.0  # When the store was last seen to have lost writes.


class Pause(Struct):
    since: float


NODES, PAUSES = Kind("node", Node, is_advisory=True), Kind("pause", Pause)


def announce(store: Store, node: Node, version: int | None = None) -> bool:
    return store.put_document(NODES, node.id, node, version)


def live(store: Store, now: float) -> list[Node]:
    nodes = (one.value for one in store.list_documents(NODES) if one.value.seen_at > now - LEASE_SECONDS)
    return sorted(nodes, key=lambda node: node.started_at)


def wait_for_silent(store: Store, own: str | None = None) -> None:
    """Returns when each other node has either renewed its lease or lost it."""
    before = [node for node in live(store, store.now()) if node.id != own]
    deadline = time.monotonic() + LEASE_SECONDS
    while before and any(node in before for node in live(store, store.now())) and time.monotonic() < deadline:
        time.sleep(0.1)


def silences(store: Store, now: float) -> dict[str, float]:
    """Returns the seconds since each node's last heartbeat. A node that is known to be gone is missing."""
    return {one.name: now - one.value.seen_at for one in store.list_documents(NODES)}


def remove(store: Store, node_id: str) -> None:
    store.remove_documents(NODES, [node_id])
    store.remove_documents(TOKENS, [node_id])


def purge(store: Store, now: float) -> None:
    if dead := [one.name for one in store.list_documents(NODES) if one.value.seen_at < now - PURGE_SECONDS]:
        store.remove_documents(TOKENS, dead)
        store.remove_documents(NODES, dead)


def paused_hosts(store: Store) -> dict[str, float]:
    """Returns each paused host, and since when it is paused."""
    return {one.name: one.value.since for one in store.list_documents(PAUSES)}


def pause(store: Store, host: str, now: float) -> None:
    store.put_document(PAUSES, host, Pause(now), ABSENT)


def resume(store: Store, host: str) -> None:
    store.remove_documents(PAUSES, [host])
