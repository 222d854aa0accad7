"""Polls the store for changes that other coordinators make to transactions that callers wait for here."""

import asyncio

from coordinator.engine.actor import Actor
from coordinator.engine.context import Context
from coordinator.engine.registry import Registry
from coordinator.engine.writer import STORE_RETRY_SECONDS
from coordinator.store.interface import PartlyUnavailable, StoreUnavailable

WATCH_SECONDS = 0.04


class Watcher:
    def __init__(self, context: Context, actors: Registry) -> None:
        self._context = context
        self._actors = actors
        self._is_watching = self._is_checking = False

    def watch_idle(self) -> None:
        """Polls often for the transactions that have no work here, until no caller waits."""
        if not self._is_watching:
            self._is_watching = True
            self._context.supervisor.spawn(self._watch_idle())

    def check_in_flight(self) -> None:
        """Polls once for the transactions that have calls in flight here."""
        if not self._is_checking:
            self._is_checking = True
            self._context.supervisor.spawn(self._check_in_flight())

    async def _watch_idle(self) -> None:
        try:
            while any(actor.waiting or not actor.is_idle for actor in self._actors.values()):
                idle = [actor for actor in self._actors.values() if actor.waiting and actor.is_idle]
                await self._reload_changed(idle)
                await asyncio.sleep(WATCH_SECONDS + len(idle) / 2000)
        finally:
            self._is_watching = False

    async def _check_in_flight(self) -> None:
        try:
            await self._reload_changed([actor for actor in self._actors.values() if actor.waiting and actor.in_flight])
        finally:
            self._is_checking = False

    async def _reload_changed(self, actors: list[Actor]) -> None:
        if not actors:
            return
        try:
            versions = await self._context.offload(self._context.store.versions, [actor.id for actor in actors])
        except PartlyUnavailable as error:
            await self._reload_changed([actor for actor in actors if actor.id not in error.ids])
            return
        except StoreUnavailable as error:
            self._context.supervisor.report_store_error(error)
            await asyncio.sleep(STORE_RETRY_SECONDS)
            return
        for actor in actors:
            last = actor.builder and actor.builder.last
            if last and versions.get(actor.id, 0) > last.version:
                actor.reload()
