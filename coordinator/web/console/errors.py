"""Errors as pages for people, and as problem documents for a page's scripts."""

from http import HTTPStatus

import flask
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, NotFound

from coordinator.api.routing import no_route, problem
from coordinator.identity import Permission
from coordinator.service import failures
from coordinator.store.interface import StoreUnavailable
from coordinator.web.console import access
from tcc.errors import RequestError


def show_errors(console: flask.Blueprint) -> None:
    console.register_error_handler(RequestError, _show)
    console.register_error_handler(StoreUnavailable, _show_outage)
    console.register_error_handler(HTTPException, _show_http_error)
    console.register_error_handler(Exception, _show_bug)
    console.add_url_rule("/<path:_rest>", "missing", _missing)


@access.needs(Permission.LOOK)
def _missing(_rest: str) -> ResponseReturnValue:
    raise no_route() if flask.request.is_json else NotFound("The console has no such page.")


def _show(error: RequestError) -> ResponseReturnValue:
    if flask.request.is_json:
        reply = problem(error)
        return reply.body, reply.status, reply.headers
    title = HTTPStatus(error.status).phrase.capitalize()
    return flask.render_template("console/error.html", title=title, error=error), error.status


def _show_outage(_: StoreUnavailable) -> ResponseReturnValue:
    return _show(RequestError(503, "unavailable", "The coordinator's database does not answer."))


def _show_bug(error: Exception) -> ResponseReturnValue:
    return _show(failures.log_bug(error, f"{flask.request.method} {flask.request.url_rule}"))


def _show_http_error(error: HTTPException) -> ResponseReturnValue:
    return _show(RequestError(error.code or 500, error.name.lower().replace(" ", "_"), error.description or error.name))
