"""Who did what, for actions that belong to no one transaction: pauses, publishing and tokens."""

import secrets

from msgspec import Struct

from coordinator.store.documents import ABSENT, Kind
from coordinator.store.interface import Store

RETENTION_SECONDS = 400 * 86400
_REMOVED_AT_ONCE = 500


class Entry(Struct):
    """Field names are the storage format."""

    at: float
    by: str | None
    action: str
    subject: str
    note: str
    team: str | None


_ENTRIES = Kind("audit", Entry)


def add(store: Store, entry: Entry) -> None:
    store.put_document(_ENTRIES, f"{entry.at:017.6f}-{secrets.token_hex(4)}", entry, ABSENT)


def newest_first(store: Store) -> list[Entry]:
    return [one.value for one in reversed(store.list_documents(_ENTRIES))]


def purge(store: Store, now: float) -> None:
    old = [one.name for one in store.list_documents(_ENTRIES) if one.value.at < now - RETENTION_SECONDS]
    for start in range(0, len(old), _REMOVED_AT_ONCE):
        store.remove_documents(_ENTRIES, old[start : start + _REMOVED_AT_ONCE])
