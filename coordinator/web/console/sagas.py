"""Choreographed sagas, which the coordinator follows but does not drive."""

import flask

from coordinator.identity import Permission
from coordinator.service import choreography
from coordinator.web.console import access, context

blueprint = flask.Blueprint("sagas", __name__)


@blueprint.get("/sagas")
@access.needs(Permission.LOOK, all_teams=True)
def index() -> str:
    state, cursor = (flask.request.args.get(name) or None for name in ("state", "cursor"))
    page = choreography.list_sagas(context.store(), state, cursor)
    return flask.render_template("console/sagas.html", page=page, state=state, states=choreography.STATES)


@blueprint.get("/sagas/<id>")
@access.needs(Permission.LOOK, all_teams=True)
def show(id: str) -> str:
    saga = choreography.get_saga(context.store(), id)
    return flask.render_template("console/saga.html", saga=saga, most=choreography.EVENTS_SHOWN)
