"""What each job is doing, over all of the store's coordinators."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec import Struct

from coordinator.core.views import Time, optional_time
from coordinator.engine.engine import Engine
from coordinator.scheduler.job import Outcome
from coordinator.scheduler.shared import SHARED_RUNS
from coordinator.store import nodes
from coordinator.store.documents import Kind
from coordinator.store.interface import Store

REPORT_SECONDS = 10.0
OVERDUE_SECONDS = 60.0
FORGOTTEN_SECONDS = 7 * 86400.0  # A shared job that is overdue for this long is no longer scheduled anywhere.

JobState = Literal["failed", "needs attention", "overdue", "paused", "running", "ok", "waiting"]
TROUBLES = ("failed", "needs attention", "overdue", "paused")


class Report(Struct):
    """A job on one coordinator. Field names are the storage format."""

    name: str
    schedule: str
    started_at: float | None = None
    seconds: float | None = None
    outcome: Outcome | None = None
    next_at: float | None = None
    is_running: bool = False


class OwnReports(NamedTuple):
    """The engine's extension that gives this process's reports."""

    read: Callable[[], list[Report]]


class JobView(Struct):
    name: str
    schedule: str
    runs_on: Literal["each", "one"]
    state: JobState
    last_run_at: Time | None
    seconds: float | None
    result: str | None
    next_run_at: Time | None
    coordinator: str | None


class Jobs(Struct):
    jobs: list[JobView]


_REPORTS = Kind("job reports", list[Report])  # By node.


def publish(store: Store, node: str, reports: list[Report], now: float) -> None:
    store.put_document(_REPORTS, node, reports, None)
    names = [one.name for one in store.list_documents(_REPORTS)]
    if gone := set(names) - nodes.silences(store, now).keys():
        store.remove_documents(_REPORTS, list(gone))


async def list_jobs(engine: Engine) -> Jobs:
    own = engine.extensions[OwnReports].read() if OwnReports in engine.extensions else []
    return await engine.offload(_list, engine.unrestricted.store, engine.node, own, engine.clock.now())


def _list(store: Store, node: str, own: list[Report], now: float) -> Jobs:
    """A job that runs on each coordinator is shown as it is on one that has trouble, or else on the latest."""
    live = {one.id: one.name for one in nodes.live(store, now)}
    by_node = {one.name: one.value for one in store.list_documents(_REPORTS) if one.name in live} | {node: own}
    views: dict[str, list[JobView]] = {}
    for id, reports in by_node.items():
        for report in reports:
            views.setdefault(report.name, []).append(_view(report, "each", live.get(id), now))
    for name, _, run in store.list_documents(SHARED_RUNS):
        if run.next_at > now - FORGOTTEN_SECONDS:
            started_at = run.since if run.node or run.outcome else None
            report = Report(name, run.schedule, started_at, run.seconds, run.outcome, run.next_at, run.node in live)
            views[name] = [_view(report, "one", run.coordinator, now)]
    return Jobs([max(some, key=lambda one: (one.state in TROUBLES, one.last_run_at or "")) for some in views.values()])


def _view(report: Report, runs_on: Literal["each", "one"], coordinator: str | None, now: float) -> JobView:
    started_at, next_at = optional_time(report.started_at), optional_time(report.next_at)
    seconds, result = report.seconds and round(report.seconds, 4), report.outcome and report.outcome.text
    state = _state(report, now)
    return JobView(report.name, report.schedule, runs_on, state, started_at, seconds, result, next_at, coordinator)


def _state(report: Report, now: float) -> JobState:
    outcome = report.outcome
    if report.next_at is None:
        return "paused"
    if report.next_at < now - OVERDUE_SECONDS and not report.is_running:
        return "overdue"
    if outcome and (outcome.has_failed or outcome.findings):
        return "failed" if outcome.has_failed else "needs attention"
    return "running" if report.is_running else "ok" if outcome else "waiting"
