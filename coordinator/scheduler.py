"""The periodic jobs, on APScheduler. They live in memory; what is due, and when, lives in the store."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from apscheduler.executors.asyncio import AsyncIOExecutor  # type: ignore[import-untyped]
from apscheduler.schedulers.asyncio import AsyncIOScheduler  # type: ignore[import-untyped]

from coordinator.engine import recovery
from coordinator.engine.engine import Engine
from coordinator.engine.membership import HEARTBEAT_SECONDS
from coordinator.monitoring import alert_queue, reminders, row_locks
from coordinator.store import nodes, shared_settings, trail
from coordinator.store.shared_settings import SharedSettings

UNSENT_ALERT_SECONDS = 86400.0

# APScheduler's lines for each run of each job would drown everything else.
_log = logging.getLogger("tcc.scheduler")
_log.setLevel(logging.ERROR)
logging.getLogger("apscheduler.executors.tcc").setLevel(logging.ERROR)


class Job(NamedTuple):
    name: str
    seconds: float
    work: Callable[[], Awaitable[None]]


def engine_jobs(engine: Engine) -> list[Job]:
    """Returns the jobs that any engine needs in order to finish its work."""

    async def claim_due() -> None:
        engine.recovery.claim_due()

    return [
        Job("heartbeat", HEARTBEAT_SECONDS, engine.recovery.heartbeat),
        Job("due work", recovery.CLAIM_SECONDS, claim_due),
        Job("takeover", HEARTBEAT_SECONDS, engine.recovery.take_over),
        Job("tidy", 1.0, engine.tidy),
    ]


def upkeep_jobs(engine: Engine, shared: SharedSettings) -> list[Job]:
    settings = engine.settings
    retention = shared.retention_for(settings) or math.inf
    jobs = [Job("purge", min(max(retention / 2, 0.5), 30.0), partial(_purge, engine))]
    jobs.append(Job("purge audit", 86400.0, lambda: engine.offload(trail.purge, engine.store, engine.clock.now())))
    if engine.store.sql and engine.store.sql.has_row_locks:
        jobs.append(Job("row locks", row_locks.SWEEP_SECONDS, row_locks.RowLockWatch(engine).sweep))
    if settings.alert_url and "ca_file" not in shared.missing_from(settings):
        from coordinator.monitoring.alerts import Alerter

        alerter = Alerter(settings.alert_url, settings, engine.store, engine.clock)
        jobs.append(Job("alerts", 0.5, partial(engine.offload, alerter.deliver)))
    else:
        jobs.append(Job("stuck reminder", reminders.CHECK_SECONDS, reminders.StuckReminder(engine).check))
    return jobs


async def _purge(engine: Engine) -> None:
    now, shared = engine.clock.now(), await engine.offload(shared_settings.read, engine.store)
    retention = shared.retention_for(engine.settings)
    while retention and await engine.offload(engine.store.purge, now - retention):
        pass
    await engine.offload(nodes.purge, engine.store, now)
    if not shared.keeps_alerts:
        await engine.offload(alert_queue.purge, engine.store, now - UNSENT_ALERT_SECONDS)


class Scheduler:
    def __init__(self, engine: Engine, jobs: Iterable[Job]) -> None:
        self._engine = engine
        self._running: set[str] = set()
        self._scheduler = AsyncIOScheduler(timezone=UTC, event_loop=engine.loop, logger=_log)
        self._scheduler.add_executor(AsyncIOExecutor(), "tcc")  # Its name is that of its logger.
        for job in jobs:
            self._scheduler.add_job(
                self._start,
                "interval",
                [job],
                name=job.name,
                executor="tcc",
                seconds=job.seconds,
                next_run_time=datetime.now(UTC),
                misfire_grace_time=None,
            )

    def start(self) -> None:
        self._scheduler.start()
        self._engine.spawn(self._follow_system_clock())

    def stop(self) -> None:
        self._scheduler.remove_all_jobs()
        self._scheduler.shutdown(wait=False)

    async def _follow_system_clock(self) -> None:
        """Reschedules the jobs after the system's clock steps back. APScheduler would wait out the difference."""
        while True:
            await asyncio.sleep(1)
            now = datetime.now(UTC)
            for job in self._scheduler.get_jobs():
                if job.next_run_time > now + 2 * job.trigger.interval:
                    job.modify(next_run_time=now)

    async def _start(self, job: Job) -> None:
        """Starts a job in the background, unless its previous run is still going."""
        if job.name not in self._running:
            self._running.add(job.name)
            self._engine.spawn(self._run(job))

    async def _run(self, job: Job) -> None:
        try:
            await job.work()
        finally:
            self._running.discard(job.name)
