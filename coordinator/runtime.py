"""One running coordinator: the store, the engine, its transports and its periodic jobs."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Protocol

from coordinator.engine.batching import Threads
from coordinator.engine.clock import Clock
from coordinator.engine.engine import Engine
from coordinator.engine.observers import EventLog
from coordinator.engine.transports import Transport
from coordinator.engine.transports.http import HttpTransport
from coordinator.scheduler import Job, Scheduler, engine_jobs, upkeep_jobs
from coordinator.service.telemetry import Telemetry
from coordinator.settings import Settings
from coordinator.store.database import POOL_SIZE, Database
from coordinator.store.schema import migrate

DRAIN_SECONDS = 12.0


def open_store(settings: Settings) -> Database:
    """Connects and migrates. Raises a `TCCError` of one line."""
    database = Database(settings.database)
    migrate(database)
    return database


class _Part(Protocol):
    """Something that runs beside the engine."""

    async def start(self, engine: Engine) -> Iterable[tuple[str, float, Callable[[], Awaitable[None]]]]:
        """Gives its periodic jobs."""

    async def stop(self) -> None: ...


class Runtime:
    """Made, started and stopped on the loop that it runs on."""

    def __init__(
        self, settings: Settings, database: Database, transports: Mapping[str, Transport] | None = None
    ) -> None:
        self.settings = settings
        self.database = database
        self._threads = Threads(POOL_SIZE, "tcc-store")
        self._writer = Threads(1, "tcc-writer")
        self.telemetry = Telemetry(settings)
        self._parts: list[_Part] = [self.telemetry]
        http = HttpTransport(settings)
        transports = {"http": http, "https": http, **(transports or {})}
        if settings.broker or settings.saga_timeout or settings.triggers:
            from coordinator.service.broker import BrokerLink

            self._parts.append(link := BrokerLink(settings))
            transports |= {"queue": link.transport} if settings.broker else {}
        observers = [EventLog(), *self.telemetry.observers]
        node = os.urandom(8).hex()
        self.engine = Engine(settings, database, node, Clock(), self._threads, self._writer, transports, observers)
        self._scheduler: Scheduler | None = None

    async def start(self) -> None:
        engine = self.engine
        await engine.recovery.heartbeat()
        jobs = engine_jobs(engine) + upkeep_jobs(engine)
        for part in self._parts:
            jobs += [Job(*job) for job in await part.start(engine)]
        self._scheduler = Scheduler(engine, jobs)
        self._scheduler.start()

    async def stop(self) -> None:
        await self.engine.drain(DRAIN_SECONDS)
        if self._scheduler:
            self._scheduler.stop()
        await asyncio.gather(*(part.stop() for part in self._parts), return_exceptions=True)
        self._threads.close()
        self._writer.close()
        self.database.close()
