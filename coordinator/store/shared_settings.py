"""Settings that the store remembers, so that a process which was started without them does no harm."""

import logging

from msgspec import Struct, structs

from coordinator.settings import CALL_SETTINGS, REMEMBERED_SETTINGS, Settings, SettingsError
from coordinator.store.documents import ABSENT, Kind
from coordinator.store.interface import Store

DEFAULT_RETENTION_SECONDS = 7 * 86400.0

log = logging.getLogger("tcc.store")


class SharedSettings(Struct, frozen=True):
    """Field names are the storage format."""

    retention: float | None = None  # None in a store from before it was recorded. Nothing is purged then.
    in_use: tuple[str, ...] = ()  # The names of settings, never their values.
    has_server: bool = False
    purge_cron: str | None = None

    def missing_from(self, settings: Settings) -> list[str]:
        """Returns the settings without which this process would make calls that the others would not."""
        return [name for name in CALL_SETTINGS if name in self.in_use and not getattr(settings, name)]

    def retention_for(self, settings: Settings) -> float | None:
        """Returns the seconds after which this process may delete what has finished, or None for never."""
        return self.retention and max(self.retention, settings.retention or 0.0)

    @property
    def keeps_alerts(self) -> bool:
        """Whether some process may have an alert URL."""
        return "alert_url" in self.in_use or self.retention is None


_SETTINGS, _NAME = Kind("settings", SharedSettings), "shared"


def read(store: Store) -> SharedSettings:
    return _read(store)[1]


def register(store: Store, settings: Settings, is_server: bool, is_new_store: bool) -> None:
    """Records what this process was given. Raises `SettingsError` for a server that lacks what the others have."""
    while True:
        version, before = _read(store)
        after = _merge(before, settings, is_server, is_new_store)
        if is_server and (missing := after.missing_from(settings)):
            raise SettingsError(f"this store's other coordinators have {', '.join(missing)}; {remedy(missing)}")
        if after == before or store.put_document(_SETTINGS, _NAME, after, version):
            break
    if after.retention is None:
        log.warning(
            "the store has no retention yet, so nothing is purged; start once with TCC_RETENTION (7 days: 604800)"
        )
    elif before.retention and after.retention < before.retention != DEFAULT_RETENTION_SECONDS:
        log.warning("the store's retention is shortened from %.0f to %.0f seconds", before.retention, after.retention)


def remedy(missing: list[str]) -> str:
    variables = ", ".join(f"TCC_{name.upper()}" for name in missing)
    return f"set {variables} here too or, if no longer in use, start once with TCC_FORGET={','.join(missing)}"


def _read(store: Store) -> tuple[int, SharedSettings]:
    found = store.get_document(_SETTINGS, _NAME)
    return (found.version, found.value) if found else (ABSENT, SharedSettings())


def _merge(shared: SharedSettings, settings: Settings, is_server: bool, is_new_store: bool) -> SharedSettings:
    given = {name for name in REMEMBERED_SETTINGS if getattr(settings, name)}
    if shared.has_server and not is_server:  # A script's own settings must not keep a server from starting.
        given -= set(CALL_SETTINGS)
    return structs.replace(
        shared,
        retention=settings.retention or shared.retention or (DEFAULT_RETENTION_SECONDS if is_new_store else None),
        in_use=tuple(sorted(set(shared.in_use) - set(settings.forget) | given)),
        purge_cron=settings.purge_cron or (None if "purge_cron" in settings.forget else shared.purge_cron),
        has_server=shared.has_server or is_server,
    )
