"""What the last comparison with the participants' barriers found."""

import flask

from coordinator.identity import Permission
from coordinator.service.reconcile import report
from coordinator.web.console import access, context

blueprint = flask.Blueprint("reconcile", __name__)


@blueprint.get("/reconcile")
@access.needs(Permission.LOOK, all_teams=True)
def index() -> str:
    return flask.render_template("console/reconcile.html", report=report.last(context.store()))


@blueprint.app_template_global()
def findings_left() -> int:
    last = None if flask.g.caller.team else report.last(context.store())
    return last.left if last else 0
