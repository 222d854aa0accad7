"""Lets in clients that can send nothing but a URL.

DTM's clients pass their coordinator's URL on to participants, so the token must not be part of it. A key that is
derived from the token takes its place, and opens these routes alone.
"""

from werkzeug.datastructures import Authorization

from coordinator.api import auth
from coordinator.api.routing import ApiRequest, Route
from coordinator.engine.engine import Engine
from coordinator.service.access.gate import Credential, gate_of
from coordinator.settings import Settings
from tcc.errors import RequestError

_HOW = (
    "use the base URL http://HOST:PORT/key/KEY/api/dtmsvr, where KEY is not the token but comes from "
    "`POST /api/dtmsvr/key` with `Authorization: Bearer TOKEN`"
)


def needs_key(settings: Settings, request: ApiRequest) -> bool:
    """Whether nothing but the key can admit the request."""
    return settings.token is not None and (auth.bearer_token(request.headers) is None or "key" in request.arguments)


async def authorize(engine: Engine, route: Route, request: ApiRequest) -> Engine:
    """Returns the engine as the holder of the token or the key may use it."""
    if engine.settings.token is None:  # `dispatch.admit` has checked where the request came from.
        return engine
    if not needs_key(engine.settings, request):
        return await auth.authorize(engine, route, request.headers)
    given, gate = request.arguments.get("key") or _password(request.headers.get("authorization") or ""), gate_of(engine)
    caller = await gate.identify(Credential.of(given, is_url_key=True)) if given else None
    if caller is None:
        raise RequestError(401, "unauthorized", _HOW)
    caller.require(route.needs)
    return gate.engine_for(caller)


def _password(header: str) -> str:
    credentials = Authorization.from_header(header if header.isascii() else None)
    return (credentials and credentials.password) or ""
