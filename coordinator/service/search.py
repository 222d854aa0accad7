"""What operators search by, and the store's filter that finds it."""

from msgspec import structs

from coordinator import addresses
from coordinator.store import tags
from coordinator.store.causes import COORDINATOR
from coordinator.store.interface import Store
from coordinator.store.tags import tag
from coordinator.store.values import Filter
from tcc.errors import RequestError


class Search(Filter):
    waiting: str | None = None  # One of `waiting.AWAITED`.
    name: str | None = None
    version: int | None = None
    label: tuple[tuple[str, str], ...] = ()


def filter_for(store: Store, search: Search) -> Filter:
    """A row names only its first stuck call, so causes are found by their tags."""
    wanted = Filter(*structs.astuple(search)[: len(Filter.__struct_fields__)])
    if search.cause:
        wanted.cause, wanted.tags = None, (*wanted.tags, tag(tags.CAUSE, search.cause))
    if search.stuck and search.participant:
        wanted.participant, wanted.tags = None, (*wanted.tags, _stuck_at(store, search.participant))
    if search.version and not search.name:
        raise RequestError(400, "invalid", "Give the name of a saga or machine too.", "version")
    if search.name:
        kind, value = (tags.VERSION, f"{search.name}@{search.version}") if search.version else (tags.NAME, search.name)
        wanted.tags += (tag(kind, value),)
    if search.waiting:
        wanted.tags += (tag(tags.WAITS_FOR, search.waiting),)
    wanted.tags += tuple(tags.label_tag(*label) for label in search.label)
    return wanted


def _stuck_at(store: Store, participant: str) -> str:
    exact = tag(tags.STUCK_AT, participant)
    if participant == COORDINATOR or addresses.has_port(participant):
        return exact
    found = sorted(store.count_tags(f"{exact}:"))
    if len(found) > 1:
        hosts = ", ".join(one.partition(":")[2] for one in found[:10])
        raise RequestError(
            400, "invalid", f"Work is stuck at several of its ports. Choose one: {hosts}.", "participant"
        )
    return found[0] if found else exact
