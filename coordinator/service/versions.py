"""Which versions of sagas and machines still have runs. Code must stay deployed until its version has none."""

from msgspec import Struct

from coordinator.store import tags
from coordinator.store.interface import Store


class VersionInUse(Struct):
    name: str
    version: int
    unfinished: int


class VersionList(Struct):
    versions: list[VersionInUse]


def in_use(store: Store) -> VersionList:
    """It blocks."""
    prefix = tags.tag(tags.UNFINISHED, "")
    counts = {tuple(tag.removeprefix(prefix).rsplit("@", 1)): runs for tag, runs in store.count_tags(prefix).items()}
    found = [VersionInUse(name, int(version), runs) for (name, version), runs in counts.items()]
    return VersionList(sorted(found, key=lambda one: (one.name, one.version)))
