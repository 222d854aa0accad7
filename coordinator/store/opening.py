"""Opens the store that the settings name. Only this module knows which implementations exist."""

import re
from contextlib import ExitStack
from typing import Any, cast

from coordinator.settings import Settings
from coordinator.store import shared_settings
from coordinator.store.encryption import keyring
from coordinator.store.interface import Store, StoreError, StoreUnavailable
from coordinator.store.sql import database
from coordinator.store.sql.store import SqlStore
from coordinator.store.sql.triggers import open_inbox

_REDIS = re.compile(r"(rediss?://)(?:.*@)?([^?#]*)", re.IGNORECASE | re.DOTALL)


def location_of(url: str) -> str:
    """Says where a store is, with no password."""
    return "".join(found.groups()) if (found := _REDIS.match(url)) else database.location_of(url)


def open_store(settings: Settings, is_server: bool = False, needs_key: bool = True) -> Store:
    """Connects, checks and migrates. Raises a `TCCError` of one line."""
    is_redis = _REDIS.match(settings.database)
    if settings.triggers_database and not is_redis:
        raise StoreError("triggers_database is for a Redis store; a SQL store keeps the triggers' inbox itself")
    store = _redis_store(settings) if is_redis else SqlStore(settings.database)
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


def open_triggers_database(settings: Settings) -> Any:
    """Returns an SQLAlchemy engine, which the caller disposes of. Raises `StoreError`."""
    assert settings.triggers_database, "`open_store` refuses triggers that have no SQL database"
    return open_inbox(settings.triggers_database, settings.allow_lost_commits)


def _redis_store(settings: Settings) -> Store:
    if settings.triggers and not settings.triggers_database:
        raise StoreError(
            "triggers keep their inbox in SQL, so they do not work on Redis alone; "
            "set TCC_TRIGGERS_DATABASE to a SQL database that the coordinators share"
        )
    try:
        from coordinator.store.redis import address
        from coordinator.store.redis.store import RedisStore
    except ModuleNotFoundError:
        raise StoreError("a Redis store needs redis-py; install tcc-toolkit with its extra `redis`") from None
    return RedisStore(address.parse(settings.database))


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
