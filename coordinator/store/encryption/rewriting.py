"""Encrypts what was stored in the clear or with an earlier key, a little at a time. It blocks."""

import time
from collections.abc import Iterator

from msgspec import structs

from coordinator.store import nodes, sizes
from coordinator.store.decoding import Sealed
from coordinator.store.encryption import keyring
from coordinator.store.encryption.cipher import Key
from coordinator.store.encryption.store import EncryptedStore
from coordinator.store.records import SEAL
from coordinator.store.tags import LABEL_PREFIX, label_tags
from coordinator.store.values import Extras, Filter, Loaded, Write, join_tags, split_tags

BATCH_ROWS = 100
START_SECONDS = nodes.LEASE_SECONDS  # By then, every live coordinator writes with the new key.


def rewrite_some(store: EncryptedStore, seconds: float) -> bool:
    """Returns whether all is done: a whole pass through the store has found nothing to rewrite."""
    deadline = time.monotonic() + seconds
    while (found := keyring.read(store.inner)) and not (ring := found.value).is_rewritten:
        key, now = store.key, store.inner.now()
        if not key or key.id != ring.links[-1].key_id or now < ring.changed_at + START_SECONDS:
            return False
        if time.monotonic() > deadline:
            return False
        page, cursor = store.inner.page(Filter(), ring.cursor, BATCH_ROWS)
        count = ring.found + _rewrite(store, key, _outdated(store, key, [one.head.id for one in page]), now)
        is_done = cursor is None and not count
        if is_done:
            store.inner.scrub()
        ring = structs.replace(ring, cursor=cursor, found=count if cursor else 0, is_rewritten=is_done)
        if not store.inner.put_document(keyring.KEYRINGS, keyring.NAME, ring, found.version):
            return False
    return found is not None


def _outdated(store: EncryptedStore, key: Key, ids: list[str]) -> Iterator[Loaded]:
    for found in sizes.load_each(store.inner, ids):
        if isinstance(found, Sealed):
            ciphertexts = [found.row.record.split(SEAL, 2)[-1], *(part[1:] for part in found.parts)]
            is_current = all(data.startswith(key.id) for data in ciphertexts)
            found = None if is_current and LABEL_PREFIX not in found.row.tags else store.opened(found)
            if is_current and isinstance(found, Loaded) and found.row.tags == _tags(found, key):
                continue
        if isinstance(found, Loaded):
            yield found


def _tags(loaded: Loaded, key: Key) -> str:
    others = [tag for tag in split_tags(loaded.row.tags) if not tag.startswith(LABEL_PREFIX)]
    return join_tags(others + label_tags(loaded.transaction.labels, key.label_secret))


def _rewrite(store: EncryptedStore, key: Key, outdated: Iterator[Loaded], now: float) -> int:
    """Returns how many there were. One with a call in flight is left to the next pass."""
    count, small = 0, []
    for loaded in outdated:
        count += 1
        if not (row := loaded.row).owner:
            encoded = loaded.layout.encode_afresh(loaded.transaction)
            row = row._replace(version=row.version + 1, record=encoded.row, tags=_tags(loaded, key))
            write = Write(row, Extras(encoded, [], False, None, now), loaded.row.tags)
            store.save([write]) if encoded.new_parts else small.append(write)
    if small:
        store.save(small)
    return count
