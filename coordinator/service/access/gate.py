"""Finds out whose a token is."""

import math
import time
from functools import partial
from typing import NamedTuple

from coordinator.batching import Batcher
from coordinator.engine.engine import Engine
from coordinator.identity import Identity, Role
from coordinator.service.access.caller_engine import CallerEngine
from coordinator.store.tokens import TOKENS, digest_of, url_key_of

TRUSTED_SECONDS = 1.0  # A revoked token works for at most this long.
REFRESH_SECONDS = 0.5  # Earlier, so that steady callers never wait for the store.
ENGINES_KEPT = 4096

ADMIN, VIEWER = Identity("TCC_TOKEN", Role.ADMIN), Identity("TCC_READ_TOKEN", Role.VIEWER)


class Credential(NamedTuple):
    digest: str
    is_url_key: bool = False

    @classmethod
    def of(cls, text: str, is_url_key: bool = False) -> "Credential":
        return cls(digest_of(text), is_url_key)


class _Snapshot(NamedTuple):
    read_at: float
    holders: dict[Credential, tuple[Identity, float]]  # With the time of expiry.


class Gate:
    """Reads the named tokens only while they are in use. Requests that arrive together share one read."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        settings = engine.settings
        self._configured = {Credential.of(settings.read_token): VIEWER} if settings.read_token else {}
        for token in filter(None, (settings.token, settings.second_token)):
            self._configured |= {Credential.of(token): ADMIN, Credential.of(url_key_of(token), True): ADMIN}
        self._snapshot = _Snapshot(-math.inf, {})
        self._is_refreshing = False
        self._reader: Batcher[None, _Snapshot] = Batcher(partial(engine.offload, self._read))
        self._engines: dict[Identity, Engine] = {}

    async def identify(self, credential: Credential) -> Identity | None:
        """Raises `StoreUnavailable` if it cannot tell: a token is never trusted on old knowledge."""
        if identity := self._configured.get(credential):
            return identity
        snapshot = self._snapshot
        age = time.monotonic() - snapshot.read_at
        if age > TRUSTED_SECONDS or credential not in snapshot.holders:  # It may have been made a moment ago.
            snapshot = await self.refresh()
        elif age > REFRESH_SECONDS and not self._is_refreshing:
            self._is_refreshing = True
            self._reader.add(None, 0, self._keep)
        identity, expires_at = snapshot.holders.get(credential, (None, 0.0))
        return identity if self._engine.clock.now() < expires_at else None

    async def refresh(self) -> _Snapshot:
        """Waits for a read that starts after this call."""
        future = self._engine.loop.create_future()

        def then(result: _Snapshot | Exception) -> None:
            self._keep(result)
            if not future.done():
                future.set_result(result)

        self._reader.add(None, 0, then)
        result: _Snapshot | Exception = await future
        if isinstance(result, Exception):
            raise result
        return result

    def engine_for(self, caller: Identity) -> Engine:
        """Returns the engine as this caller may use it."""
        if (engine := self._engines.get(caller)) is None:
            if len(self._engines) >= ENGINES_KEPT:
                self._engines.clear()
            engine = self._engines[caller] = CallerEngine(self._engine, caller)
        return engine

    def _keep(self, result: _Snapshot | Exception) -> None:
        self._is_refreshing = False
        if not isinstance(result, Exception):
            self._snapshot = result

    def _read(self, waiting: list[None]) -> list[_Snapshot]:
        snapshot = _Snapshot(time.monotonic(), {})
        for _, _, token in self._engine.store.list_documents(TOKENS):
            holder = token.identity, token.expires_at or math.inf
            snapshot.holders[Credential(token.digest)] = holder
            snapshot.holders[Credential(token.url_key_digest, True)] = holder
        return [snapshot] * len(waiting)


def gate_of(engine: Engine) -> Gate:
    """Must be called on the engine's loop."""
    gate: Gate = engine.extensions.get(Gate) or engine.extensions.setdefault(Gate, Gate(engine.unrestricted))
    return gate


def engine_for(engine: Engine, caller: Identity) -> Engine:
    """Returns the engine as this caller may use it. Work that goes on later can store the caller, and call this."""
    return gate_of(engine).engine_for(caller)
