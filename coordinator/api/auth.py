"""Authorisation. With no token, only programs on this machine and the coordinator's own pages are served."""

from typing import NamedTuple

from coordinator.api.routing import Headers, Route
from coordinator.engine.engine import Engine
from coordinator.service import failures
from coordinator.service.access.gate import Credential, gate_of
from coordinator.settings import Settings
from coordinator.store.interface import StoreUnavailable
from coordinator.transports.guard import is_loopback
from tcc.errors import RequestError
from tcc.loopback import is_local_request

_NOT_LOCAL = (
    "with no token the coordinator serves only HTTP/1.1 requests that come straight from a loopback address, not "
    "through a proxy or a Unix socket; set TCC_TOKEN, or TCC_ALLOW_ANYONE=true to serve anyone"
)


class Peer(NamedTuple):
    """The other end of a request's connection."""

    address: str | None
    http_version: str = "1.1"


def bearer_token(headers: Headers) -> str | None:
    scheme, _, token = (headers.get("authorization") or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


async def authorize(engine: Engine, route: Route, headers: Headers) -> Engine:
    """Checks the token of a coordinator that has one. Returns the engine as the token's holder may use it."""
    gate, token = gate_of(engine), bearer_token(headers)
    try:
        caller = await gate.identify(Credential.of(token)) if token else None
    except StoreUnavailable as error:
        raise failures.for_caller(engine, error, route.path) from None
    if caller is None:
        remedy = "set TCC_TOKEN, or send `Authorization: Bearer TOKEN`"
        raise RequestError(401, "unauthorized", f"the token is missing, wrong, expired or revoked; {remedy}")
    caller.require(route.needs, route.all_teams)
    return gate.engine_for(caller)


def refuse_foreign(settings: Settings, headers: Headers, peer: Peer) -> None:
    """Refuses requests from other machines and other sites. For a coordinator that has no token."""
    host, origin = headers.get("host") or "", headers.get("origin")
    if not settings.allow_anyone:
        if not is_local_request(peer.address, headers.get, peer.http_version):
            raise RequestError(403, "not_local", _NOT_LOCAL)
        # A web page can make a browser call loopback, under a name rebound to 127.0.0.1 or under its own origin.
        if not is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0]):
            raise RequestError(403, "foreign_host", "without TCC_TOKEN the coordinator answers only as localhost")
    if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
        raise RequestError(403, "foreign_origin", "requests from other sites' pages are refused")
