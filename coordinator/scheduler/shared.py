"""Lets one coordinator at a time run a job for all, and alerts on what the job finds.

The right to a run is a compare-and-set write of the job's document. It lasts as long as that coordinator's lease.
"""

import logging

from msgspec import Struct, structs

from coordinator.engine.engine import Engine
from coordinator.scheduler.job import Job, Outcome, attempt
from coordinator.store import nodes
from coordinator.store.alerts import JOB, Alert, StoredAlert
from coordinator.store.documents import ABSENT, Kind
from coordinator.store.interface import Store

CHECK_SECONDS = 10.0  # While another coordinator runs a job, or the store cannot say whether it is due.
ALERT_MORE_SECONDS = 3600.0
ALERT_AGAIN_SECONDS = 86400.0
_EARLY = 0.1  # The share of its interval by which a job may start early, since timers are not exact.

log = logging.getLogger("tcc.jobs")


class SharedRun(Struct, omit_defaults=True):
    """A job's latest run. Field names are the storage format."""

    since: float  # When it started; before the first run, when the job was first scheduled.
    schedule: str
    next_at: float
    node: str | None = None  # While it runs.
    coordinator: str | None = None
    seconds: float | None = None
    outcome: Outcome | None = None
    alerted_at: float = 0.0
    alerted: int = 0  # The findings that a person has been told of.


SHARED_RUNS = Kind("job", SharedRun)


async def run_if_due(engine: Engine, job: Job, is_start: bool = False) -> tuple[Outcome | None, float]:
    """Returns the outcome if this coordinator ran the job, and when to ask again.

    A job with an interval is also due at a start, which may have brought other settings.
    """
    version, run = await engine.offload(_claim, engine.store, job, engine.node, engine.clock.now(), is_start)
    if version is None:
        return None, engine.clock.now() + CHECK_SECONDS if run.node else job.due_after(run.since)
    outcome = await attempt(engine, job.work())
    await engine.offload(_finish, engine.store, job, version, run, outcome, engine.clock.now())
    return outcome, run.next_at


def _claim(store: Store, job: Job, node: str, now: float, is_start: bool) -> tuple[int | None, SharedRun]:
    """Returns the document's version if the run is ours, and the run."""
    found = store.get_document(SHARED_RUNS, job.name)
    version, last = (found.version, found.value) if found else (ABSENT, SharedRun(now, job.schedule, 0.0))
    is_first = is_start and not job.cron
    if not (is_first or last.node or now >= job.due_after(last.since) - job.seconds * _EARLY):
        waiting = structs.replace(last, schedule=job.schedule, next_at=job.due_after(last.since))
        if waiting != last:
            store.put_document(SHARED_RUNS, job.name, waiting, version)
        return None, waiting
    live = {one.id: one.name for one in nodes.live(store, now)}
    if last.node in live and last.node != node:
        return None, last
    run = structs.replace(
        last, since=now, schedule=job.schedule, next_at=job.due_after(now), node=node, coordinator=live.get(node)
    )
    return version + 1 if store.put_document(SHARED_RUNS, job.name, run, version) else None, run


def _finish(store: Store, job: Job, version: int, run: SharedRun, outcome: Outcome, now: float) -> None:
    findings = outcome.findings or int(outcome.has_failed)
    run = structs.replace(run, node=None, seconds=now - run.since, outcome=outcome, alerted=min(run.alerted, findings))
    quiet_seconds = ALERT_MORE_SECONDS if findings > run.alerted else ALERT_AGAIN_SECONDS
    if findings and now - run.alerted_at >= quiet_seconds:
        text = f"The job {job.name} {'failed' if outcome.has_failed else 'needs a person'}: {outcome.text}"
        log.error("%s", text)
        alert = Alert(JOB, job.name, job.name, text=text)
        store.change_alerts(add=[StoredAlert((f"{JOB} {job.name}", version), now, alert)])
        run.alerted_at, run.alerted = now, findings
    store.put_document(SHARED_RUNS, job.name, run, version)
