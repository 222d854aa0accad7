"""Gives the jobs to APScheduler, which times them, skips a run while the last one lasts, and merges missed runs."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from apscheduler.events import EVENT_SCHEDULER_SHUTDOWN  # type: ignore[import-untyped]
from apscheduler.executors.asyncio import AsyncIOExecutor  # type: ignore[import-untyped]
from apscheduler.schedulers.asyncio import AsyncIOScheduler  # type: ignore[import-untyped]
from msgspec import structs

from coordinator.engine.engine import Engine
from coordinator.scheduler import shared, status
from coordinator.scheduler.job import Job, Outcome, attempt
from coordinator.scheduler.status import Report
from tcc.errors import TCCError

ALIAS = "tcc"  # Of our executor and job store. An executor's logger is named after it.
_REPORTING = "job reports"
# A coordinator counts as dead, or leaves its callers waiting, if these are late. So no other scheduler gets them.
_VITAL = ("heartbeat", "tidy", "statistics", "encryption", _REPORTING)

# APScheduler's lines for each run of each job would drown everything else. Failures are logged by `attempt`.
_log = logging.getLogger("tcc.scheduler")
_log.setLevel(logging.ERROR)
logging.getLogger(f"apscheduler.executors.{ALIAS}").setLevel(logging.CRITICAL)


class JobFailed(TCCError):
    """Tells the listeners of a user's scheduler."""


@dataclass
class _Entry:
    job: Job
    report: Report
    own: Any = None  # APScheduler's job in our scheduler.
    lent: Any = None  # The one in a user's scheduler, once that has run it.
    task: "asyncio.Task[Any] | None" = None  # While it runs.
    has_asked: bool = False  # Whether a shared job is due.


class Scheduler:
    def __init__(self, engine: Engine, jobs: Iterable[Job]) -> None:
        self._engine = engine
        jobs = [*jobs, Job(_REPORTING, status.REPORT_SECONDS, self._publish)]
        self._entries = {job.name: _Entry(job, Report(job.name, job.schedule)) for job in jobs}
        self._scheduler = AsyncIOScheduler(timezone=UTC, event_loop=engine.loop, logger=_log)
        self._scheduler.add_executor(AsyncIOExecutor(), ALIAS)
        self._is_stopped, self._pid = False, os.getpid()
        engine.extensions[status.OwnReports] = status.OwnReports(self._reports)

    @property
    def jobs(self) -> list[Job]:
        return [entry.job for entry in self._entries.values()]

    def start(self, left_out: Callable[[Job], bool] = lambda _: False) -> None:
        for entry in self._entries.values():
            if not left_out(entry.job):
                entry.own = self._scheduler.add_job(self.run, args=[entry.job.name], **_options(entry.job))
        self._scheduler.start()
        self._engine.spawn(self._follow_system_clock())

    def leave_shared_jobs(self) -> None:
        """Comes before a drain, in which they would fail. Another coordinator runs an interrupted one again."""
        self._is_stopped = True
        for entry in self._entries.values():
            if entry.job.is_shared and entry.task:
                entry.task.cancel()

    def stop(self) -> None:
        self._scheduler.remove_all_jobs()
        self._scheduler.shutdown(wait=False)

    async def run(self, name: str) -> Outcome | None:
        """Runs a job once. Returns None for a shared job that is not due, or that another coordinator runs."""
        engine, entry = self._engine, self._entries[name]
        entry.task, started_at = asyncio.current_task(), engine.clock.now()
        try:
            if entry.job.is_shared:
                return await self._run_shared(entry)
            outcome, report = await attempt(engine, entry.job.work()), entry.report
            report.started_at, report.seconds, report.outcome = started_at, engine.clock.now() - started_at, outcome
            return outcome
        finally:
            entry.task = None

    def lend_to(self, scheduler: Any) -> None:
        """Adds the jobs to a user's scheduler. Ours stops running each one only when that scheduler has run it."""
        scheduler.add_jobstore("memory", ALIAS)  # The user's own may need jobs that can be pickled.
        scheduler.add_executor("threadpool", ALIAS, max_workers=2 * len(self._entries))
        scheduler.add_listener(lambda _: self._from_thread(self._take_back), EVENT_SCHEDULER_SHUTDOWN)
        for name, entry in self._entries.items():
            if name not in _VITAL:
                # A second instance returns at once. Refused by APScheduler, it would fill the user's log.
                options = _options(entry.job) | {"id": f"{ALIAS}.{name}", "jobstore": ALIAS, "max_instances": 2}
                lent: list[Any] = []
                lent.append(scheduler.add_job(partial(self._run_lent, entry, lent), **options))

    @property
    def _has_loop(self) -> bool:
        return not self._is_stopped and os.getpid() == self._pid  # A forked child has an engine of its own.

    def _run_lent(self, entry: _Entry, lent: list[Any]) -> str | None:
        async def run() -> Outcome | None:
            if lent and entry.lent is None:
                entry.lent = lent[0]
                entry.own.pause()
            return None if entry.task else await self.run(entry.job.name)

        if not self._has_loop:
            return None
        outcome = asyncio.run_coroutine_threadsafe(run(), self._engine.loop).result()
        if outcome and outcome.has_failed:
            raise JobFailed(outcome.text)
        return outcome and outcome.text

    def _from_thread(self, callback: Callable[[], None]) -> None:
        if self._has_loop:
            self._engine.loop.call_soon_threadsafe(callback)

    def _take_back(self) -> None:
        for entry in self._entries.values():
            if entry.lent:
                entry.lent = None
                entry.own.modify(next_run_time=datetime.now(UTC))

    async def _run_shared(self, entry: _Entry) -> Outcome | None:
        if self._is_stopped:
            return None
        engine = self._engine
        outcome: Outcome | None
        try:
            outcome, due_at = await shared.run_if_due(engine, entry.job, not entry.has_asked)
            entry.has_asked = True
        except TCCError as error:
            engine.report_store_error(error)
            outcome, due_at = Outcome(str(error), has_failed=True), engine.clock.now() + shared.CHECK_SECONDS
        # The store's clock and the last run on any coordinator say when it is due. This machine's clock may differ.
        if (handle := entry.lent or entry.own) and handle.next_run_time:
            delay = min(max(due_at - engine.clock.now(), 0.0) + 0.01, entry.job.seconds or float("inf"))
            handle.modify(next_run_time=datetime.now(UTC) + timedelta(seconds=delay))
        return outcome

    def _reports(self) -> list[Report]:
        offset, reports = self._engine.clock.now() - time.time(), []
        for entry in self._entries.values():
            if (handle := entry.lent or entry.own) and not entry.job.is_shared:
                next_at = handle.next_run_time and handle.next_run_time.timestamp() + offset
                reports.append(structs.replace(entry.report, next_at=next_at, is_running=entry.task is not None))
        return reports

    async def _publish(self) -> None:
        engine = self._engine
        await engine.offload(status.publish, engine.store, engine.node, self._reports(), engine.clock.now())

    async def _follow_system_clock(self) -> None:
        """Reschedules the jobs after the system's clock steps back. APScheduler would wait out the difference."""
        while True:
            before = time.time()
            await asyncio.sleep(1)
            if time.time() < before:
                for entry in self._entries.values():
                    if (handle := entry.lent or entry.own) and handle.next_run_time:
                        handle.modify(next_run_time=datetime.now(UTC))


def _options(job: Job) -> dict[str, Any]:
    """Every job is due at the start. A shared one then asks the store whether a run was missed."""
    timing = {"trigger": job.trigger(), "next_run_time": datetime.now(UTC), "misfire_grace_time": None}
    return timing | {"id": job.name, "name": job.name, "executor": ALIAS, "coalesce": True, "max_instances": 1}
