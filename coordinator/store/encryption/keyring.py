"""Which keys a store is encrypted with.

The store keeps each earlier key, encrypted with the one after it. So the latest key alone opens everything, and an
earlier key opens nothing that was written after its time.
"""

from msgspec import Struct

from coordinator.store.documents import Document, Kind
from coordinator.store.interface import Store
from coordinator.store.values import Cursor


class Link(Struct):
    key_id: bytes
    earlier_key: bytes  # Empty in the first link.


class Keyring(Struct):
    """Field names are the storage format."""

    links: list[Link]  # The last one names the key that is written with.
    changed_at: float
    # The progress of `rewriting`:
    is_rewritten: bool = False
    cursor: Cursor | None = None
    found: int = 0  # In this pass.


KEYRINGS, NAME = Kind("keyring", Keyring), "store"


def read(store: Store) -> Document[Keyring] | None:
    return store.get_document(KEYRINGS, NAME)
