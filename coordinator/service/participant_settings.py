"""Reads the file of `TCC_PARTICIPANTS`, and reads it again while running, so that a new key needs no restart."""

import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from marshmallow import Schema, fields, validate

from coordinator import addresses
from coordinator.engine.engine import Engine
from coordinator.service.fields import Headers, load, name, text, whole
from coordinator.settings import Settings, SettingsError, read_toml
from coordinator.transports import guard
from coordinator.transports.participants import Participants, ParticipantSettings, split
from tcc.environment import MAX_SECRET_BYTES, read_secret_file
from tcc.errors import RequestError
from tcc.protocol import is_name

READ_SECONDS = 0.5
_SECRETS = ("secret", "second_secret")

log = logging.getLogger("tcc.settings")


class _FilesSchema(Schema):
    secret_file = text(4096)
    second_secret_file = text(4096)
    header_files = fields.Dict(keys=fields.String(), values=text(4096))


class _ParticipantSchema(_FilesSchema):
    secret = text(MAX_SECRET_BYTES)
    second_secret = text(MAX_SECRET_BYTES)
    headers = Headers()
    limit = whole(1, 100_000)
    teams = fields.List(name(), validate=validate.Length(max=1000))


def read(settings: Settings) -> list[ParticipantSettings]:
    """Raises `SettingsError`, whose message holds no secret."""
    if settings.participants is None:
        return []
    path = Path(settings.participants)
    entries: dict[tuple[str, str], ParticipantSettings] = {}
    users = dict.fromkeys(filter(None, (settings.secret, settings.second_secret)), "TCC_SECRET")
    for address, table in read_toml(path).items():
        try:
            entry = _entry(address, table, path.parent)
            if (same := entries.setdefault(split(address), entry)) is not entry:
                raise ValueError(f"it is the same address as {same.address}")
            for secret in entry.secrets:
                if users.setdefault(secret, address) != address:
                    raise ValueError(f"its secret is that of {users[secret]}, so a call to one would be valid at both")
        except (ValueError, RequestError) as error:
            raise SettingsError(f"{path}: [{addresses.public_url(address.rpartition('@')[2])}]: {error}") from None
    if not entries:
        raise SettingsError(f"{path} names no participant")
    return list(entries.values())


def _entry(address: str, table: Any, directory: Path) -> ParticipantSettings:
    is_queue = address.startswith("queue:") and is_name(address.removeprefix("queue:"))
    if not is_queue and (guard.url_error(address, ()) or "?" in address):
        raise ValueError('a table\'s name must be an address in quotes, as in ["http://stock:8000"] or ["queue:stock"]')
    given = _with_files(load(_ParticipantSchema, table), directory)
    secrets, headers = tuple(given[key] for key in _SECRETS if key in given), given.get("headers", {})
    if "second_secret" in given and "secret" not in given:
        raise ValueError("second_secret needs a secret too")
    if "content-type" in map(str.lower, headers):
        raise ValueError("Content-Type belongs in the branch, since it decides how the body is written")
    if "limit" in given and (is_queue or split(address)[1] != "/"):
        raise ValueError("limit counts the HTTP calls to a whole host, so it goes in a table that has no path")
    if "teams" in given and not (is_queue or secrets or headers):
        raise ValueError("teams needs a secret or headers, or another name for the same host would get round it")
    teams = tuple(given["teams"]) if "teams" in given else None
    return ParticipantSettings(address, secrets, headers, given.get("limit"), teams)


def _with_files(given: dict[str, Any], directory: Path) -> dict[str, Any]:
    for key in _SECRETS:
        if file := given.pop(f"{key}_file", None):
            if key in given:
                raise ValueError(f"{key} and {key}_file are both set; keep one")
            given[key] = read_secret_file(f"{key}_file", directory / file)
    files, headers = given.pop("header_files", {}), given.get("headers", {})
    if len({header.lower() for header in (*files, *headers)}) < len(files) + len(headers):
        raise ValueError("a header is given twice")
    if files:
        given["headers"] = headers | {key: read_secret_file("header_files", directory / files[key]) for key in files}
    return load(_ParticipantSchema, given)


class ParticipantsFile:
    """A part of the runtime. A file that has become faulty changes nothing."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._in_use = read(engine.settings)
        self._last_read: list[ParticipantSettings] | str = self._in_use
        self._reported = ""
        engine.dispatcher.participants = Participants(self._in_use)

    async def start(self, engine: Engine) -> list[tuple[str, float, Callable[[], Awaitable[None]]]]:
        return [("participants' settings", READ_SECONDS, self._follow)]

    async def stop(self) -> None:
        pass

    async def _follow(self) -> None:
        found: list[ParticipantSettings] | str
        try:
            found = await self._engine.offload(read, self._engine.settings)
        except SettingsError as error:
            found = str(error)
        previous, self._last_read = self._last_read, found
        if found != previous:  # It may be half written, so it counts when it is read a second time.
            return
        if isinstance(found, str):
            if found != self._reported:
                log.error("the participants' settings stay as they were: %s", found)
            self._reported = found
        else:
            self._reported = ""
            if found != self._in_use:
                self._use(found)

    def _use(self, entries: list[ParticipantSettings]) -> None:
        changed = [entry.address for entry in entries if entry not in self._in_use]
        self._in_use, self._engine.dispatcher.participants = entries, Participants(entries)
        log.info("the participants' settings were read again; changed: %s", ", ".join(changed) or "none")
        for host in dict.fromkeys(map(addresses.host_of, changed)):
            self._engine.recovery.wake_host(host)
