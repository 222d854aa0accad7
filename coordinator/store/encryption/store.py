"""A store that encrypts records and their parts. All else goes to the store inside it."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import structs

from coordinator.store.decoding import Sealed, decode, part_numbers
from coordinator.store.encryption import cipher, keyring, rotation
from coordinator.store.encryption.cipher import CannotDecrypt, Key
from coordinator.store.interface import AsyncStore, Store
from coordinator.store.nodes import Node, wait_for_silent
from coordinator.store.records import SEAL, is_sealed, outline_of
from coordinator.store.tags import LABEL_PREFIX, keyed
from coordinator.store.values import Cursor, Damaged, Filter, Listed, Loaded, Result, Row, Write


class EncryptedStore:
    def __init__(self, inner: Store, given: list[Key]) -> None:
        self.inner = inner
        self.key: Key | None = None  # The one to write with. None until every coordinator has the first key.
        self.label_secret = b""
        self._given = given
        self._keys = {key.id: key for key in given}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def follow_keyring(self, node: str | None = None) -> list[Node]:
        """Changes to the first given key if it is new. Returns the coordinators that keep that from happening."""
        found, first = keyring.read(self.inner), self._given[0]
        keys = rotation.unlock(found.value, self._given) if found else []
        # A dropped key stays, for a row that was read just before it was rewritten.
        current = {key.id: key for key in reversed(keys)}
        self._keys = {id: key for id, key in self._keys.items() if id not in current} | current
        if keys:
            self.key, self.label_secret = keys[0], keys[0].label_secret
        if node and any(key.id not in {known.id for known in keys} for key in self._given):
            rotation.announce(self.inner, node, self._given)
        if any(key.id == first.id for key in keys):
            return []
        if not node:
            wait_for_silent(self.inner)  # A coordinator that has just crashed must not keep the key from being used.
        if lacking := rotation.lacking(self.inner, first):
            return lacking
        rotation.append(self.inner, found, first, self._given)
        return self.follow_keyring(node)

    def save(self, writes: list[Write]) -> list[Result]:
        return self.inner.save(self._encrypted(writes))

    def load(self, ids: list[str]) -> list[Loaded | Damaged | None]:
        return [self.opened(found) if isinstance(found, Sealed) else found for found in self.inner.load(ids)]

    def rows(self, ids: list[str]) -> list[Row]:
        return list(map(self._readable, self.inner.rows(ids)))

    def page(self, wanted: Filter, cursor: Cursor | None, limit: int) -> tuple[list[Listed], Cursor | None]:
        pages = [self.inner.page(one, cursor, limit) for one in self._under_each_key(wanted)]
        end = max((end for _, end in pages if end), default=None)
        found = {Cursor(one.head.created_at, one.head.id) for page, _ in pages for one in page}
        shown = sorted((one for one in found if end is None or one >= end), reverse=True)
        if len(shown) > limit:
            shown, end = shown[:limit], shown[limit - 1]
        return list(map(Listed.of, self.rows([one.id for one in shown]))), end

    def attach(self) -> AsyncStore:
        return _Attached(self.inner.attach(), self._encrypted)

    def for_forked_child(self) -> "EncryptedStore":
        child = EncryptedStore(self.inner.for_forked_child(), self._given)
        child.key, child.label_secret, child._keys = self.key, self.label_secret, self._keys
        return child

    def encrypt(self, data: bytes, place: bytes) -> bytes | None:
        """For data that is kept beside the store. Returns None while the first key waits."""
        return self.key.encrypt(data, place) if self.key else None

    def decrypt(self, data: bytes, place: bytes) -> bytes:
        return cipher.decrypt(self._keys, data, place)

    def opened(self, sealed: Sealed) -> Loaded | Damaged:
        row = sealed.row
        try:
            parts = [
                self.decrypt(data[1:], _place_of(row, number)) if is_sealed(data) else data
                for number, data in zip(part_numbers(row), sealed.parts, strict=True)
            ]
            return decode(self._decrypted(row), parts)
        except CannotDecrypt as error:
            return Damaged(str(error))

    def _under_each_key(self, wanted: Filter) -> Iterator[Filter]:
        """Labels are hashed with the key of their time, or none. The latest is last, because rows move towards it."""
        yield wanted
        if any(tag.startswith(LABEL_PREFIX) for tag in wanted.tags):
            for key in self._keys.values():
                tags = [keyed(tag, key.label_secret) if tag.startswith(LABEL_PREFIX) else tag for tag in wanted.tags]
                yield structs.replace(wanted, tags=tuple(tags))

    def _readable(self, row: Row) -> Row:
        try:
            return self._decrypted(row)
        except CannotDecrypt:
            return row

    def _decrypted(self, row: Row) -> Row:
        if not is_sealed(row.record):
            return row
        outline, _, data = row.record[1:].partition(SEAL)
        return row._replace(record=self.decrypt(data, row.id.encode() + outline))

    def _encrypted(self, writes: list[Write]) -> list[Write]:
        key = self.key
        return [_encrypt(key, write) for write in writes] if key else writes


class _Attached(AsyncStore):
    def __init__(self, inner: AsyncStore, encrypted: Callable[[list[Write]], list[Write]]) -> None:
        self.offload = inner.offload
        self._inner = inner
        self._encrypted = encrypted

    def save(self, writes: list[Write]) -> "asyncio.Future[list[Result]]":
        return self._inner.save(self._encrypted(writes))

    async def close(self) -> None:
        await self._inner.close()


def _encrypt(key: Key, write: Write) -> Write:
    row, extras = write.row, write.extras
    if is_sealed(row.record):  # It could not be read, and only its row changes.
        return write
    outline = outline_of(row.record)
    record = b"".join((SEAL, outline, SEAL, key.encrypt(row.record, row.id.encode() + outline)))
    if extras and (parts := extras.encoded.new_parts):
        parts = [(number, SEAL + key.encrypt(data, _place_of(row, number))) for number, data in parts]
        extras = structs.replace(extras, encoded=structs.replace(extras.encoded, new_parts=parts))
    return Write(row._replace(record=record), extras, write.old_tags)


def _place_of(row: Row, part: int) -> bytes:
    return f"{row.run} {part}".encode()
