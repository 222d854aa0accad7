"""The periodic jobs."""

import flask

from coordinator.identity import Permission
from coordinator.scheduler import status
from coordinator.web.console import access, context

blueprint = flask.Blueprint("jobs", __name__)


@blueprint.get("/jobs")
@access.needs(Permission.LOOK, all_teams=True)
def index() -> str:
    return flask.render_template("console/jobs.html", jobs=context.call(status.list_jobs).jobs)
