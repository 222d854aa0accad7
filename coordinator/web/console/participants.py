"""The participants' health, and pausing the calls to one."""

import flask
from flask import request
from flask.typing import ResponseReturnValue

from coordinator.identity import Permission, for_all_teams
from coordinator.monitoring import overview
from coordinator.service import fields
from coordinator.service.operations import pauses
from coordinator.service.operations.schemas import ParticipantSchema
from coordinator.web.console import access, context, selection, sessions
from tcc.errors import RequestError

PARTICIPANTS_SHOWN = 200

blueprint = flask.Blueprint("participants", __name__)


@blueprint.app_template_global()
def may_pause(host: str) -> bool:
    """A team may pause only a participant that is kept for it."""
    team = flask.g.caller.team
    return bool(flask.g.can_write) and (not team or context.engine().dispatcher.participants.is_kept_for(team, host))


@blueprint.get("/participants")
@access.needs(Permission.LOOK)
def index(error: RequestError | None = None) -> str:
    store, window = context.store(), selection.window()
    found = overview.participants(store, overview.History(store, window, context.now()).tally)
    return flask.render_template(
        "console/participants.html", window=window, participants=found[:PARTICIPANTS_SHOWN], error=error
    )


@blueprint.route("/participants/<any(pause, resume):verb>", methods=["GET", "POST"])
@access.needs(Permission.REPAIR)
def pause(verb: str) -> ResponseReturnValue:
    try:
        host = fields.load(ParticipantSchema, {"participant": request.values.get("participant", "")})["participant"]
    except RequestError as error:
        return index(error), error.status
    if not may_pause(host):
        raise for_all_teams()
    if request.method == "POST":
        context.call(lambda engine: pauses.set_paused(engine, host, paused=verb == "pause"))
        sessions.leave_notice("good", f"Calls to {host} are {verb}d.")
        return flask.redirect(selection.back(), 303)
    known = {one.participant: one for one in overview.recent_participants(context.store(), context.now())}
    return flask.render_template(
        "console/pause.html", verb=verb, host=host, health=known.get(host), back=selection.back()
    )
