"""How a new key takes the place of the store's current one, once every coordinator has it."""

from coordinator.store import nodes
from coordinator.store.documents import ABSENT, Document, Kind
from coordinator.store.encryption.cipher import Key
from coordinator.store.encryption.keyring import KEYRINGS, NAME, Keyring, Link
from coordinator.store.interface import Store, StoreError

_PLACE = b"keyring"
_HOLDERS = Kind("key holder", list[bytes])  # By node: the ids of its keys. Only while a new key waits.


def unlock(keyring: Keyring, given: list[Key]) -> list[Key]:
    """Returns every key that the store has had, the latest first."""
    keys = [key for key in given if key.id == keyring.links[-1].key_id][:1]
    if not keys:
        raise StoreError("TCC_ENCRYPTION_KEY is not the key of this store; to change the key, give both: NEW,CURRENT")
    for link in reversed(keyring.links[1:]):
        keys.append(Key(keys[-1].decrypt(link.earlier_key, _PLACE)))
    return keys


def announce(store: Store, node: str, keys: list[Key]) -> None:
    if store.get_document(_HOLDERS, node) is None:
        store.put_document(_HOLDERS, node, [key.id for key in keys], None)


def lacking(store: Store, key: Key) -> list[nodes.Node]:
    """Returns the live coordinators that could not read what is written with this key."""
    holders = {one.name for one in store.list_documents(_HOLDERS) if key.id in one.value}
    return [node for node in nodes.live(store, store.now()) if node.id not in holders]


def append(store: Store, found: Document[Keyring] | None, new: Key, given: list[Key]) -> None:
    """Makes a key the latest, unless the keyring has changed since it was read."""
    link = Link(new.id, new.encrypt(unlock(found.value, given)[0].material, _PLACE) if found else b"")
    links = [*found.value.links, link] if found else [link]
    if store.put_document(KEYRINGS, NAME, Keyring(links, store.now()), found.version if found else ABSENT):
        store.remove_documents(_HOLDERS, [one.name for one in store.list_documents(_HOLDERS)])
