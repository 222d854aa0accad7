"""The whole coordinator as a Flask app, for any WSGI server."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import flask
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from coordinator import logs, open_files
from coordinator.api import auth, dispatch
from coordinator.api.auth import Peer
from coordinator.api.routing import ApiRequest, Response, Route, no_route, problem
from coordinator.background import BackgroundRuntime, call_on_loop
from coordinator.engine import errors
from coordinator.runtime import Runtime
from coordinator.service import failures
from coordinator.settings import Settings, SettingsError, load_settings
from coordinator.store.interface import StoreUnavailable
from coordinator.web import console, descriptors
from coordinator.web.garbage import collect_garbage_less_often
from coordinator.web.routes import ROUTES
from tcc.errors import RequestError
from tcc.protocol import MAX_REQUEST_BYTES


def create_app(config: str | os.PathLike[str] | None = None, **settings: Any) -> flask.Flask:
    """Takes any setting as a keyword; the others come from the file and the `TCC_*` variables."""
    loaded = load_settings(config, **settings)
    if not (loaded.token or loaded.no_token or loaded.allow_anyone):
        raise SettingsError(
            "create_app() cannot see which address it is served on, so it needs TCC_TOKEN; "
            "to serve on loopback alone with no token, pass no_token=True"
        )
    logs.configure_as_guest(loaded)
    open_files.raise_limit()
    descriptors.limit_gunicorn()
    background = BackgroundRuntime(loaded, is_server=True)
    app = build_app(loaded, background.runtime)
    app.before_request(descriptors.limit_gunicorn)  # A preloaded app was made before its worker.
    app.extensions["tcc"] = background
    if os.environ.get("SERVER_SOFTWARE", "").startswith("gunicorn/"):  # Not in a program's tests, for instance.
        collect_garbage_less_often()
    return app


def build_app(settings: Settings, runtime: Callable[[], Runtime]) -> flask.Flask:
    app = flask.Flask("coordinator", static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES + 1
    for route in ROUTES:
        view = partial(_serve, settings, runtime, route)
        app.add_url_rule(route.path, f"{route.method} {route.path}", view, methods=[route.method])
    console.install(app, settings, runtime)
    app.register_error_handler(RequestError, lambda error: _response(problem(error)))
    outage = problem(errors.unavailable("the database failed"))
    app.register_error_handler(StoreUnavailable, lambda _: _response(outage))
    app.register_error_handler(HTTPException, _http_problem)
    app.register_error_handler(Exception, _internal_problem)
    return app


def _serve(settings: Settings, runtime: Callable[[], Runtime], route: Route, **arguments: str) -> flask.Response:
    incoming = flask.request._get_current_object()  # type: ignore[attr-defined]
    dispatch.admit(settings, route, incoming.headers, Peer(incoming.remote_addr, incoming.environ["SERVER_PROTOCOL"]))
    request = ApiRequest(arguments, incoming.query_string.decode("latin-1"), incoming.headers, incoming.get_data())

    async def respond(started: Runtime) -> Response:
        engine = started.engine
        if settings.token is not None and not route.public:
            engine = await auth.authorize(engine, route, request.headers)
        return await dispatch.respond(engine, route, request)

    has_hung_up = partial(descriptors.is_closed, incoming.environ.get("gunicorn.socket"))
    return _response(call_on_loop(runtime(), respond, has_hung_up))


def _http_problem(error: HTTPException) -> flask.Response:
    status = error.code or 500
    code = error.name.lower().replace(" ", "_")
    explained = {404: no_route(), 413: dispatch.too_large()}
    response = _response(problem(explained.get(status) or RequestError(status, code, error.name)))
    if isinstance(error, MethodNotAllowed):
        response.allow.update(error.valid_methods or ())
    return response


def _internal_problem(error: Exception) -> flask.Response:
    return _response(problem(failures.log_bug(error, f"{flask.request.method} {flask.request.url_rule}")))


def _response(reply: Response) -> flask.Response:
    return flask.Response(reply.body, reply.status, reply.headers)
