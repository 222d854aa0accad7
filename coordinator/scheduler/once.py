"""Does what is due, and no more. It is for a worker that cron or Kubernetes starts."""

import asyncio
from contextlib import suppress

from coordinator.engine.engine import Engine
from coordinator.scheduler.job import Job, Outcome
from coordinator.scheduler.jobs import ALERTS, DUE_WORK
from coordinator.scheduler.scheduling import Scheduler
from coordinator.store import nodes

POLL_SECONDS = 0.02
ALERT_SECONDS = 15.0  # Alerts that are not delivered by then wait in the store for the next run.


def is_run_by_hand(job: Job) -> bool:
    """Says which jobs `run` starts itself. The others, such as the heartbeat, keep their schedules meanwhile."""
    return job.is_shared or job.name in (DUE_WORK, ALERTS)


async def run(engine: Engine, scheduler: Scheduler) -> dict[str, Outcome]:
    """Returns the outcome of each job that ran."""
    await engine.offload(nodes.wait_for_silent, engine.store, engine.node)
    await engine.recovery.take_over()
    outcomes = {DUE_WORK: await _do_due_work(engine)}
    for job in scheduler.jobs:
        if job.is_shared and (outcome := await scheduler.run(job.name)):
            outcomes[job.name] = outcome
    with suppress(TimeoutError):
        async with asyncio.timeout(ALERT_SECONDS):
            while any(job.name == ALERTS for job in scheduler.jobs) and await _has_alerts(engine):
                await scheduler.run(ALERTS)
                await asyncio.sleep(10 * POLL_SECONDS)
    return outcomes


async def _do_due_work(engine: Engine) -> Outcome:
    """Drives each due transaction until it ends or has to wait. What falls due later must not keep this going."""
    recovery, actors, due_by = engine.recovery, engine.actors, engine.clock.now()
    claims = 0
    while True:
        await recovery.sweep()
        while recovery.is_claiming:  # An earlier sweep has yet to end.
            await asyncio.sleep(POLL_SECONDS)
        busy = list(actors.values())
        while busy := [one for one in busy if actors.get(one.id) is one and not one.is_idle]:
            await asyncio.sleep(POLL_SECONDS)
        # A transaction that has ended may have given its locks to another, which is then due.
        has_more = await engine.offload(engine.store.backlogs, due_by) or not all(
            one.is_idle for one in actors.values()
        )
        if recovery.claims == claims or not has_more:
            return Outcome(f"took up {recovery.claims:,}")
        claims = recovery.claims


async def _has_alerts(engine: Engine) -> bool:
    return bool(await engine.offload(engine.store.oldest_alerts, 1))
