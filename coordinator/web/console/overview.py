"""The overview."""

from typing import NamedTuple

import flask

from coordinator.core.transitions import State
from coordinator.identity import Permission
from coordinator.monitoring import overview
from coordinator.scheduler import status
from coordinator.service import choreography, versions
from coordinator.store import nodes, tags
from coordinator.store.values import Filter
from coordinator.web.console import access, charts, context, navigation, selection, trouble

OLDEST_SHOWN = 5
CAUSES_SHOWN = 3
ROWS_COUNTED = 200

blueprint = flask.Blueprint("overview", __name__)


class Ended(NamedTuple):
    number: int
    may_be_more: bool = False


@blueprint.get("/")
@access.needs(Permission.LOOK)
def index() -> str:
    store, now, window = context.store(), context.now(), selection.window()
    history, causes = overview.History(store, window, now), overview.causes(store)
    jobs = [] if flask.g.caller.team else context.call(status.list_jobs).jobs
    return flask.render_template(
        "console/overview.html",
        window=window,
        whole=history.whole,
        committed=_ended(State.COMMITTED, history.whole.start, history.whole.committed),
        aborted=_ended(State.ABORTED, history.whole.start, history.whole.aborted),
        throughput=charts.throughput(history.slices),
        outcomes=charts.outcomes(history.slices),
        latency=charts.latency(history.slices),
        unfinished=overview.count_unfinished(store),
        stuck=sum(overview.count_stuck(store).values()),
        waiting=overview.count_tagged(store, tags.WAITS_FOR),
        causes=causes,
        explained=trouble.explain(causes[:CAUSES_SHOWN]),
        oldest=overview.oldest_unfinished(store, OLDEST_SHOWN),
        versions=versions.in_use(store).versions,
        nodes=nodes.live(store, now),
        participants=overview.participants(store, history.tally),
        troubled_jobs=[job for job in jobs if job.state in status.TROUBLES],
        dropped_alerts=overview.dropped_alerts(store, now),
        overdue=choreography.count_overdue(store) if navigation.follows_sagas() else 0,
    )


def _ended(state: State, since: float, counted: int) -> Ended:
    """Checks a small count against the list, because a crash loses a second of counts and a team has none."""
    if counted >= ROWS_COUNTED:
        return Ended(counted)
    newest, end = context.store().page(Filter(state), None, ROWS_COUNTED)
    listed = sum((one.head.finished_at or 0) >= since for one in newest)
    return Ended(max(listed, counted), end is not None and end.created_at >= since)
