"""One running coordinator: the store, the engine, its transports and its periodic jobs."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Protocol

from coordinator.engine.clock import Clock
from coordinator.engine.engine import Engine
from coordinator.engine.observers import EventLog, Observer, log
from coordinator.monitoring import Telemetry
from coordinator.scheduler import Job, engine_jobs, upkeep_jobs
from coordinator.scheduler.scheduling import Scheduler
from coordinator.service.participant_settings import ParticipantsFile
from coordinator.settings import Settings
from coordinator.store import shared_settings
from coordinator.store.interface import Store
from coordinator.transports import Transport
from coordinator.transports.http import HttpTransport

DRAIN_SECONDS = 12.0


class _Part(Protocol):
    """Something that runs beside the engine."""

    async def start(self, engine: Engine) -> Iterable[tuple[str, float, Callable[[], Awaitable[None]]]]:
        """Starts it, and returns its periodic jobs."""

    async def stop(self) -> None: ...


class Runtime:
    """Made, started and stopped on the loop that it runs on."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        transports: Mapping[str, Transport] | None = None,
        observers: Sequence[Observer] = (),
    ) -> None:
        self.settings = settings
        self.store = store
        self._async_store = store.attach()
        self.telemetry = Telemetry(settings)
        self._parts: list[_Part] = [self.telemetry]
        http = HttpTransport(settings)
        transports = {"http": http, "https": http, **(transports or {})}
        if settings.broker or settings.saga_timeout or settings.triggers:
            from coordinator.service.broker import BrokerLink

            self._parts.append(link := BrokerLink(settings))
            transports |= {"queue": link.transport} if settings.broker else {}
        observers = [EventLog(), *self.telemetry.observers, *observers]
        node = os.urandom(8).hex()
        self.engine = Engine(settings, store, self._async_store, node, Clock(), transports, observers)
        if settings.participants:
            self._parts.append(ParticipantsFile(self.engine))
        self._scheduler: Scheduler | None = None

    @property
    def scheduler(self) -> Scheduler:
        assert self._scheduler is not None, "the runtime has not started"
        return self._scheduler

    async def start(self, left_out: Callable[[Job], bool] = lambda _: False) -> None:
        """The jobs that are left out are not scheduled."""
        engine = self.engine
        shared = await engine.offload(shared_settings.read, self.store)
        if missing := shared.missing_from(self.settings):
            log.warning(
                "without %s, which the store's other coordinators have, this process runs only transactions that have "
                "in-process steps; %s",
                ", ".join(missing),
                shared_settings.remedy(missing),
            )
            engine.dispatcher.local_only = True
            if {"secret", "participants"} & set(
                missing
            ):  # It could not check the replies that it would take from the broker.
                self._parts = [self.telemetry]
        await engine.recovery.heartbeat()
        jobs = engine_jobs(engine) + upkeep_jobs(engine, shared)
        for part in self._parts:
            jobs += [Job(*job) for job in await part.start(engine)]
        self._scheduler = Scheduler(engine, jobs)
        self._scheduler.start(left_out)

    async def stop(self) -> None:
        if self._scheduler:
            self._scheduler.leave_shared_jobs()
        await self.engine.drain(DRAIN_SECONDS)
        if self._scheduler:
            self._scheduler.stop()
        await asyncio.gather(*(part.stop() for part in self._parts), return_exceptions=True)
        await self._async_store.close()
        self.store.close()
