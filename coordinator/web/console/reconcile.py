"""What the last comparison with the participants' barriers found, and making another."""

import secrets

import flask
from flask import g, request
from flask.typing import ResponseReturnValue

from coordinator.api.reconcile import ReconcileSchema
from coordinator.identity import Permission
from coordinator.service import fields
from coordinator.service.reconcile import report, scan
from coordinator.web.console import access, context, formats, once, sessions
from tcc.errors import RequestError

blueprint = flask.Blueprint("reconcile", __name__)


@blueprint.get("/reconcile")
@access.needs(Permission.LOOK, all_teams=True)
def index() -> str:
    return flask.render_template("console/reconcile.html", report=report.last(context.store()))


@blueprint.get("/reconcile/<any(compare, settle):verb>")
@access.needs(Permission.REPAIR, all_teams=True)
def prepare(verb: str) -> ResponseReturnValue:
    last = report.last(context.store())
    if verb == "settle" and not (last and last.counts.get("provable")):
        sessions.leave_notice("warn", "The last comparison found nothing that can be settled.")
        return _to_index()
    urls = last.urls if last else context.engine().settings.reconcile_urls
    # The operator vouches for each comparison anew. Settling repeats the one whose findings were shown.
    return _form(verb, "\n".join(urls), bool(verb == "settle" and last and last.no_others))


@blueprint.post("/reconcile/<any(compare, settle):verb>")
@access.needs(Permission.REPAIR, all_teams=True)
def run(verb: str) -> ResponseReturnValue:
    urls, no_others = request.form.get("urls", ""), "no_others" in request.form
    try:
        if "?…" in urls:  # A report does not keep the query, which may hold a key.
            raise RequestError(400, "invalid", "Type the hidden query again, in place of the dots.", "urls")
        checked = fields.load(ReconcileSchema, {"urls": urls.split()})["urls"]
        key = (request.form.get("once") or secrets.token_hex()) + g.csrf
        sessions.leave_notice(*once.obey(key, lambda: _reconcile(checked, verb == "settle", no_others)))
    except RequestError as error:
        return _form(verb, urls, no_others, error), error.status
    return _to_index()


@blueprint.app_template_global()
def findings_left() -> int:
    last = None if g.caller.team else report.last(context.store())
    return last.left if last else 0


def _reconcile(urls: list[str], apply: bool, no_others: bool) -> once.Notice:
    result = context.call(lambda engine: scan.reconcile(engine, urls, apply, no_others))
    done = f"Sent the calls that settle {formats.counted(result.settled, 'finding')}." if apply else "Compared."
    return "warn" if result.left else "good", f"{done} Left to do: {formats.counted(result.left, 'finding')}."


def _form(verb: str, urls: str, no_others: bool, error: RequestError | None = None) -> str:
    return flask.render_template(
        "console/reconcile_run.html",
        verb=verb,
        urls=urls,
        no_others=no_others,
        error=error,
        report=report.last(context.store()),
        once=secrets.token_hex(),
    )


def _to_index() -> ResponseReturnValue:
    return flask.redirect(flask.url_for(".index"), 303)
