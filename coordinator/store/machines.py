"""Published state machines. A version is never changed or removed."""

from msgspec import Struct

from coordinator.store.documents import ABSENT, Kind
from coordinator.store.interface import Store


class Published(Struct):
    name: str
    version: int
    published_at: float
    comment: bytes
    content: bytes  # JSON: the definition and the services' addresses.


MACHINES = Kind("machine", Published, keeps_history=True)


class VersionConflict(Exception):
    def __init__(self, latest: int) -> None:
        self.latest = latest


def find(store: Store, name: str, version: int | None = None) -> Published | None:
    """Returns the latest version, unless one is named."""
    found = store.get_document(MACHINES, name, version)
    return found.value if found else None


def latest_of_each(store: Store) -> list[Published]:
    return [one.value for one in store.list_documents(MACHINES)]


def publish(
    store: Store, name: str, comment: bytes, content: bytes, now: float, replaces: int | None = None
) -> Published:
    """Adds a version, unless the latest has this content: a program may publish each time it starts.

    Raises `VersionConflict` if `replaces` is given and is not the latest version, which is 0 for a new machine.
    """
    while (latest := find(store, name)) is None or latest.content != content:
        version = latest.version if latest else ABSENT
        if replaces is not None and replaces != version:
            raise VersionConflict(version)
        if store.put_document(MACHINES, name, new := Published(name, version + 1, now, comment, content), version):
            return new
    return latest
