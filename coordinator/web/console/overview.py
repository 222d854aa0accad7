"""The overview, and the participants' health."""

import flask

from coordinator.monitoring import overview
from coordinator.service import choreography
from coordinator.store import nodes
from coordinator.web.console import charts, context, trouble

OLDEST_SHOWN = 5
PARTICIPANTS_SHOWN = 200

blueprint = flask.Blueprint("overview", __name__)


@blueprint.get("/")
def index() -> str:
    store, now, window = context.store(), context.now(), _window()
    history, causes = overview.History(store, window, now), overview.causes(store)
    return flask.render_template(
        "console/overview.html",
        window=window,
        whole=history.whole,
        throughput=charts.throughput(history.slices),
        outcomes=charts.outcomes(history.slices),
        latency=charts.latency(history.slices),
        unfinished=overview.count_unfinished(store),
        causes=causes,
        explained=trouble.explain(store, causes[:3]),
        oldest=overview.oldest_unfinished(store, OLDEST_SHOWN),
        nodes=nodes.live(store, now),
        participants=overview.participants(store, history.tally),
        dropped_alerts=overview.dropped_alerts(store, now),
        overdue=choreography.count_overdue(store) if context.console().settings.saga_timeout else 0,
    )


@blueprint.get("/participants")
def participants() -> str:
    store, window = context.store(), _window()
    history = overview.History(store, window, context.now())
    found = overview.participants(store, history.tally)
    return flask.render_template("console/participants.html", window=window, participants=found[:PARTICIPANTS_SHOWN])


def _window() -> str:
    window = flask.request.args.get("window", "")
    return window if window in overview.WINDOWS else overview.DEFAULT_WINDOW
