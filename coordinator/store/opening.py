"""Opens the store that the settings name. Only this module knows which implementations exist."""

from contextlib import ExitStack
from typing import cast

from coordinator.settings import Settings
from coordinator.store import shared_settings
from coordinator.store.encryption import keyring
from coordinator.store.interface import Store, StoreError, StoreUnavailable
from coordinator.store.sql.database import location_of
from coordinator.store.sql.store import SqlStore

__all__ = ["location_of", "open_store"]


def open_store(settings: Settings, is_server: bool = False, needs_key: bool = True) -> Store:
    """Connects, checks and migrates. Raises a `TCCError` of one line."""
    store: Store = SqlStore(settings.database)
    with ExitStack() as on_failure:
        on_failure.callback(store.close)
        try:
            is_new = store.prepare(settings.allow_lost_commits)
            store = _with_keys(store, settings.encryption_key) if needs_key else store
            shared_settings.register(store, settings, is_server, is_new)
        except (StoreUnavailable, OSError) as error:
            raise StoreError(f"cannot open the database {location_of(settings.database)}: {error}") from None
        on_failure.pop_all()
    return store


def _with_keys(store: Store, secrets: tuple[str, ...]) -> Store:
    if not secrets:
        if keyring.read(store):
            raise StoreError("this store is encrypted; set TCC_ENCRYPTION_KEY to its key")
        return store
    from coordinator.store.encryption import cipher
    from coordinator.store.encryption.store import EncryptedStore

    encrypted = EncryptedStore(store, list(map(cipher.key_from, secrets)))
    encrypted.follow_keyring()
    return cast(Store, encrypted)
