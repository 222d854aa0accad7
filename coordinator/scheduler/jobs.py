"""The jobs of a coordinator."""

import math
from functools import partial
from typing import Any

from coordinator.engine import recovery
from coordinator.engine.engine import Engine
from coordinator.engine.membership import HEARTBEAT_SECONDS
from coordinator.monitoring import alert_queue, reminders, row_locks
from coordinator.scheduler.job import Job, Outcome
from coordinator.store import nodes, shared_settings, trail
from coordinator.store.shared_settings import SharedSettings
from coordinator.store.values import Filter
from tcc.errors import RequestError

DUE_WORK, ALERTS = "due work", "alerts"
DAY_SECONDS = 86400.0
OLD_STUCK_COUNTED = 1000
KEY_CHECK_SECONDS = 2.0
REWRITING_SECONDS = 0.5  # Of each check, which leaves most of the time to transactions.


def engine_jobs(engine: Engine) -> list[Job]:
    """Returns the jobs that any engine needs in order to finish its work."""

    async def claim_due() -> Outcome:
        await engine.recovery.sweep()
        return Outcome(f"took up {engine.recovery.claims:,} since the start")

    return [
        Job("heartbeat", HEARTBEAT_SECONDS, engine.recovery.heartbeat),
        Job(DUE_WORK, recovery.CLAIM_SECONDS, claim_due),
        Job("takeover", HEARTBEAT_SECONDS, engine.recovery.take_over),
        Job("tidy", 1.0, engine.tidy),
    ]


def upkeep_jobs(engine: Engine, shared: SharedSettings) -> list[Job]:
    settings, store = engine.settings, engine.store
    purge_seconds = min(max((shared.retention_for(settings) or math.inf) / 2, 0.5), 30.0)
    jobs = [
        Job("purge", 0.0 if shared.purge_cron else purge_seconds, partial(_purge, engine), True, shared.purge_cron),
        Job("purge audit", DAY_SECONDS, lambda: engine.offload(trail.purge, store, engine.clock.now()), is_shared=True),
    ]
    if settings.reconcile_cron and not shared.missing_from(settings):
        for number, url in enumerate(settings.reconcile_urls):  # A mistake stops the start, and not a run at night.
            engine.dispatcher.check_address(url, f"reconcile_urls.{number}")
        jobs.append(Job("reconcile", 0.0, partial(_reconcile, engine), True, settings.reconcile_cron))
    if settings.encryption_key:
        jobs.append(Job("encryption", KEY_CHECK_SECONDS, partial(engine.offload, _encrypt, store, engine.node)))
    if store.sql and store.sql.has_row_locks:
        jobs.append(Job("row locks", row_locks.SWEEP_SECONDS, row_locks.RowLockWatch(engine).sweep))
    if settings.alert_url and "ca_file" not in shared.missing_from(settings):
        from coordinator.monitoring.alerts import Alerter

        alerter = Alerter(settings.alert_url, settings, store, engine.clock)
        jobs.append(Job(ALERTS, 0.5, partial(engine.offload, alerter.deliver)))
    else:
        jobs.append(Job("stuck reminder", reminders.CHECK_SECONDS, reminders.StuckReminder(engine).check))
    return jobs


async def _purge(engine: Engine) -> Outcome:
    store, now = engine.store, engine.clock.now()
    shared = await engine.offload(shared_settings.read, store)
    retention, deleted = shared.retention_for(engine.settings), 0
    while retention and (count := await engine.offload(store.purge, now - retention)):
        deleted += count
    if not shared.keeps_alerts:
        await engine.offload(alert_queue.purge, store, now - DAY_SECONDS)
    await engine.offload(nodes.purge, store, now)
    if not retention:
        return Outcome("the store has no retention, so it keeps everything")
    # With a short retention, this would only repeat the alert that each of them has had.
    old = Filter(stuck=True, until=now - max(retention, DAY_SECONDS))
    stuck, more = await engine.offload(store.page, old, None, OLD_STUCK_COUNTED)
    left = f"; kept {len(stuck):,}{' or more' if more else ''} that are past the retention and stuck" if stuck else ""
    return Outcome(f"deleted {deleted:,}{left}", len(stuck))


async def _reconcile(engine: Engine) -> Outcome:
    from coordinator.service.reconcile.scan import reconcile  # Loaded only where it is used.

    try:
        report = await reconcile(engine, list(engine.settings.reconcile_urls), engine.settings.reconcile_apply)
    except RequestError as error:
        return Outcome(error.detail.partition(" (")[0], has_failed=True)  # Without the participant's own words.
    return Outcome(f"read {report.rows:,} rows, settled {report.settled:,}, and left {report.left:,}", report.left)


def _encrypt(store: Any, node: str) -> Outcome:
    from coordinator.store.encryption import rewriting  # Loaded only where it is used.

    if lacking := store.follow_keyring(node):
        return Outcome(f"the new key is not used until {', '.join(one.name for one in lacking)} has it", len(lacking))
    is_done = rewriting.rewrite_some(store, REWRITING_SECONDS)
    return Outcome(f"{'everything is' if is_done else 'older transactions are being'} encrypted with the latest key")
