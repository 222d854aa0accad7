"""Quarantines a transaction whose owners keep dying before they can write it. Loading it may be what kills them."""

from msgspec import Struct

from coordinator.core.retry import loss_delay
from coordinator.store import claims
from coordinator.store.documents import Kind
from coordinator.store.interface import Store, reachable_versions
from coordinator.store.values import Due

DEATHS_BEFORE_QUARANTINE = 4


class _Suspects(Struct):
    node: str  # The last one that died.
    deaths: dict[str, tuple[int, int]]  # By id: a version, and how many nodes died while they owned that version.


_KIND, _NAME = Kind("suspects", _Suspects, is_advisory=True), "all"


def count_death(store: Store, node: str, now: float) -> None:
    """Counts a node's death against the transactions that it owns. Each death is counted once."""
    found = store.get_document(_KIND, _NAME)
    if found and found.value.node == node:
        return
    earlier, owned = found.value.deaths if found else {}, set(store.find(Due(node), None))
    deaths = {}
    for id, version in reachable_versions(store, sorted(owned | earlier.keys())).items():
        known_version, count = earlier.get(id, (version, 0))
        if count := (count if known_version == version else 0) + (id in owned):
            deaths[id] = (version, count)
    for id, (version, count) in deaths.items():
        if count >= DEATHS_BEFORE_QUARANTINE and id in owned:
            # Each gets another delay, so the innocent ones soon run without the guilty one.
            claims.quarantine(store, id, now, now + loss_delay(count + 1, id))
            deaths[id] = (version + 1, count)
    store.put_document(_KIND, _NAME, _Suspects(node, deaths), None)
