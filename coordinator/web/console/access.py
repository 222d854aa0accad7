"""Sign-in, protection against forged requests, and the headers that keep a page to itself."""

import hmac
import re
from collections.abc import Callable
from typing import Any, TypeVar

import flask
from flask import g, request
from flask.typing import ResponseReturnValue

from coordinator.api import auth
from coordinator.background import call_on_loop
from coordinator.engine.engine import Engine
from coordinator.identity import Identity, Permission
from coordinator.runtime import Runtime
from coordinator.service.access.gate import ADMIN, VIEWER, Credential, gate_of
from coordinator.web.console import context, sessions, single_sign_on
from tcc.errors import RequestError

View = TypeVar("View", bound=Callable[..., Any])

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_SIGN_IN = "console.access.sign_in"

blueprint = flask.Blueprint("access", __name__)
_CONFIGURED = {identity.name: identity for identity in (ADMIN, VIEWER)}
declared: dict[Callable[..., Any], tuple[Permission, bool]] = {}


def needs(permission: Permission, all_teams: bool = False) -> Callable[[View], View]:
    """Declares who may use a view, as `Route.needs` and `Route.all_teams` do. Goes below the route."""

    def declare(view: View) -> View:
        declared[view] = permission, all_teams
        return view

    return declare


def protect(console: flask.Blueprint) -> None:
    """Covers the blueprint's pages, and those of every blueprint inside it."""
    console.before_request(_admit)
    console.after_request(_add_headers)


def own_page(address: str | None) -> str:
    """Returns the address if it is one of the console's pages, or else the overview."""
    home = flask.url_for("console.overview.index")
    return address if address and re.fullmatch(rf"{re.escape(home)}[!-~]*", address) else home


@blueprint.route("/sign-in", methods=["GET", "POST"])
@needs(Permission.LOOK)
def sign_in() -> ResponseReturnValue:
    wanted = own_page(request.form.get("next"))
    if request.method == "POST":
        credential = Credential.of(request.form.get("token", "").strip())
        if (engine := _engine_of(credential)) is None:
            return _ask_for_token(wanted, "That is not this coordinator's token.")
        # A person chose a configured token, so its digest might let a thief of the cookie guess it.
        sessions.begin(engine.caller.name if engine.caller in (ADMIN, VIEWER) else credential.digest)
    elif g.caller is None:
        return _ask_for_token(wanted)
    return flask.redirect(wanted, 303)


@blueprint.post("/sign-out")
@needs(Permission.LOOK)
def sign_out() -> ResponseReturnValue:
    sessions.begin(None)
    return flask.redirect(own_page(None), 303)


def _admit() -> ResponseReturnValue | None:
    settings, endpoint = context.console().settings, request.endpoint or ""
    if settings.token is None:
        auth.refuse_foreign(
            settings, request.headers, auth.Peer(request.remote_addr, request.environ["SERVER_PROTOCOL"])
        )
    if endpoint.endswith(".static"):
        return None
    # Before the session: such a request has no cookie, and a new one would sign the visitor out.
    if request.method not in _SAFE_METHODS and request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise RequestError(403, "foreign_origin", "Requests from other sites' pages are refused.")
    session = sessions.load()
    g.csrf, g.engine = session.csrf, _visitors_engine(session)
    g.caller = g.engine and g.engine.caller
    g.can_write = g.caller is not None and g.caller.may(Permission.REPAIR)
    if g.caller is None and endpoint != _SIGN_IN:
        # The form is shown at the address that was asked for, so the link in an alert survives it.
        here = request.script_root + request.full_path.rstrip("?")
        if request.method == "GET":
            return _ask_for_token(here)
        return _ask_for_token(request.form.get("back"), "The session has ended, so nothing was changed.")
    if request.method not in _SAFE_METHODS and not _has_own_csrf_token(session):
        if endpoint == _SIGN_IN:  # Reloading would post the same form again.
            return _ask_for_token(request.form.get("next"), "The form had expired. Sign in again.")
        raise RequestError(403, "csrf", "The form has expired, or came from another site. Open the page again.")
    if g.caller is not None:
        g.caller.require(*declared.get(flask.current_app.view_functions[endpoint], (None, False)))
    if request.method in _SAFE_METHODS and "x-refresh" not in request.headers:
        g.notice = sessions.take_notice()
    return None


def _visitors_engine(session: sessions.Session) -> Engine | None:
    if context.console().settings.token is None:
        return context.console().runtime().engine
    if visitor := single_sign_on.visitor(context.console().settings, request):
        g.is_signed_in_by_proxy = True
        return _engine_of(visitor)
    if session.holder:
        return _engine_of(_CONFIGURED.get(session.holder) or Credential(session.holder))
    token = auth.bearer_token(request.headers)
    return _engine_of(Credential.of(token)) if token else None


def _engine_of(visitor: Identity | Credential) -> Engine | None:
    async def find(runtime: Runtime) -> Engine | None:
        gate = gate_of(runtime.engine)
        caller = await gate.identify(visitor) if isinstance(visitor, Credential) else visitor
        return gate.engine_for(caller) if caller else None

    return call_on_loop(context.console().runtime(), find)


def _has_own_csrf_token(session: sessions.Session) -> bool:
    given = request.headers.get("x-csrf-token") or request.form.get("csrf", "")
    return hmac.compare_digest(given.encode(), session.csrf.encode())


def _ask_for_token(wanted: str | None, error: str | None = None) -> ResponseReturnValue:
    if request.is_json:
        raise RequestError(401, "unauthorized", "The session has ended. Sign in again.")
    page = flask.render_template("console/sign_in.html", wanted=own_page(wanted), error=error)
    return page, 401, {"WWW-Authenticate": "Bearer"}


def _add_headers(response: flask.Response) -> flask.Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
