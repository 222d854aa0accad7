"""The overview, and the participants' health."""

import flask

from coordinator.service import choreography, overview
from coordinator.store import listing, nodes
from coordinator.store import overview as unfinished
from coordinator.web.console import charts, context, trouble

OLDEST_SHOWN = 5
PARTICIPANTS_SHOWN = 200

blueprint = flask.Blueprint("overview", __name__)


@blueprint.get("/")
def index() -> str:
    database, now, window = context.database(), context.now(), _window()
    history, causes = overview.History(database, window, now), overview.causes(database)
    return flask.render_template(
        "console/overview.html",
        window=window,
        whole=history.whole,
        throughput=charts.throughput(history.slices),
        outcomes=charts.outcomes(history.slices),
        latency=charts.latency(history.slices),
        unfinished=unfinished.count_unfinished(database),
        causes=causes,
        explained=trouble.explain(database, causes[:3]),
        oldest=listing.by_ids(database, [id for _, id in unfinished.oldest_unfinished(database, OLDEST_SHOWN)]),
        nodes=nodes.live(database, now),
        participants=overview.participants(database, history.tally, causes),
        overdue=choreography.count_overdue(database) if context.console().settings.saga_timeout else 0,
    )


@blueprint.get("/participants")
def participants() -> str:
    database, window = context.database(), _window()
    history = overview.History(database, window, context.now())
    found = overview.participants(database, history.tally, overview.causes(database))
    return flask.render_template("console/participants.html", window=window, participants=found[:PARTICIPANTS_SHOWN])


def _window() -> str:
    window = flask.request.args.get("window", "")
    return window if window in overview.WINDOWS else overview.DEFAULT_WINDOW
