"""The web console: pages made on the server, with no build step and nothing loaded from other hosts."""

from collections.abc import Callable

import flask

from coordinator.runtime import Runtime
from coordinator.settings import Settings
from coordinator.web.console import (
    access,
    actions,
    context,
    errors,
    formats,
    forms,
    jobs,
    machines,
    navigation,
    overview,
    participants,
    reconcile,
    sagas,
    selection,
    tokens,
    transactions,
    waiting,
)


def install(app: flask.Flask, settings: Settings, runtime: Callable[[], Runtime]) -> None:
    app.extensions[context.EXTENSION] = context.Console(settings, runtime)
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(formats.FILTERS)
    app.jinja_env.globals.update(settings=settings, sections=navigation.sections, forms=forms.FORMS)
    app.jinja_env.globals.update(here=selection.here, newer_cursors=selection.newer_cursors)
    console = flask.Blueprint("console", __name__, static_folder="static", template_folder="templates")
    access.protect(console)
    errors.show_errors(console)
    for part in (access, overview, transactions, waiting, participants, actions, jobs, reconcile, sagas, tokens):
        console.register_blueprint(part.blueprint)
    console.register_blueprint(machines.blueprint, url_prefix="/machines")
    app.register_blueprint(console, url_prefix="/console")
    app.add_url_rule("/", "home", lambda: flask.redirect(flask.url_for("console.overview.index")))
