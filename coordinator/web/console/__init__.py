"""The web console: pages made on the server, with no build step and nothing loaded from other hosts."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

import flask

from coordinator.runtime import Runtime
from coordinator.settings import Settings
from coordinator.web.console import access, actions, context, errors, formats, overview, sagas, transactions


def install(app: flask.Flask, settings: Settings, runtime: Callable[[], Runtime]) -> None:
    app.extensions[context.EXTENSION] = context.Console(settings, runtime)
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(formats.FILTERS)
    app.jinja_env.globals.update(settings=settings, has_machine_pages=False)
    console = flask.Blueprint("console", __name__, static_folder="static", template_folder="templates")
    access.protect(console)
    errors.show_errors(console)
    for part in (access, overview, transactions, actions, sagas):
        console.register_blueprint(part.blueprint)
    if find_spec(f"{__name__}.machines"):
        console.register_blueprint(import_module(f"{__name__}.machines").blueprint, url_prefix="/machines")
        app.jinja_env.globals["has_machine_pages"] = True
    app.register_blueprint(console, url_prefix="/console")
    app.add_url_rule("/", "home", lambda: flask.redirect(flask.url_for("console.overview.index")))
