"""The named tokens, and the audit trail."""

import flask
from flask import request
from flask.typing import ResponseReturnValue

from coordinator.identity import Permission, Role
from coordinator.service import fields
from coordinator.service.access import tokens, trail
from coordinator.service.access.tokens import CreatedToken, NewToken, NewTokenSchema
from coordinator.web.console import access, context, sessions
from tcc.errors import RequestError

blueprint = flask.Blueprint("tokens", __name__)


@blueprint.get("/tokens")
@access.needs(Permission.ADMINISTER)
def index() -> str:
    return _page()


@blueprint.post("/tokens")
@access.needs(Permission.ADMINISTER)
def create() -> ResponseReturnValue:
    typed = {key: text for key in ("name", "role", "team", "expires_at") if (text := request.form.get(key, "").strip())}
    hosts = request.form.get("allow_hosts", "").replace(",", " ").split()
    try:
        wanted = fields.load_as(NewToken, NewTokenSchema, typed | {"allow_hosts": hosts})
        return _page(made=context.call(lambda engine: tokens.create(engine, wanted)))  # No redirect: it is shown once.
    except RequestError as error:
        return _page(error=error), error.status


@blueprint.post("/tokens/<name>/revoke")
@access.needs(Permission.ADMINISTER)
def revoke(name: str) -> ResponseReturnValue:
    context.call(lambda engine: tokens.revoke(engine, name))
    sessions.leave_notice("good", f"Revoked {name}.")
    return flask.redirect(flask.url_for(".index"), 303)


@blueprint.get("/audit")
@access.needs(Permission.LOOK)
def audit() -> str:
    by = request.args.get("by") or None
    return flask.render_template("console/audit.html", entries=trail.read(context.store(), by).audit, by=by)


def _page(made: CreatedToken | None = None, error: RequestError | None = None) -> str:
    return flask.render_template(
        "console/tokens.html",
        tokens=tokens.list_all(context.store(), context.now()).tokens,
        roles=list(Role),
        revoking=request.args.get("revoke"),
        made=made,
        error=error,
        typed=request.form if error else {},
    )
