"""Who may do what. With no token, only this machine's own programs and the coordinator's own pages may."""

import hmac
from enum import Enum, auto

from coordinator.engine.guard import is_loopback
from coordinator.settings import Settings
from coordinator.web.routing import Headers
from tcc.errors import RequestError


class Access(Enum):
    READ = auto()
    WRITE = auto()


def access_for(settings: Settings, token: str) -> Access | None:
    given = token.encode(errors="replace")
    if settings.token and hmac.compare_digest(given, settings.token.encode()):
        return Access.WRITE
    if settings.read_token and hmac.compare_digest(given, settings.read_token.encode()):
        return Access.READ
    return None


def authorize(settings: Settings, method: str, headers: Headers) -> None:
    if settings.token is None:
        refuse_foreign(headers)
        return
    scheme, _, token = (headers.get("authorization") or "").partition(" ")
    access = access_for(settings, token.strip()) if scheme.lower() == "bearer" else None
    if access is None:
        remedy = "set TCC_TOKEN, or send `Authorization: Bearer TOKEN`"
        raise RequestError(401, "unauthorized", f"the token is missing or wrong; {remedy}")
    if access is Access.READ and method not in ("GET", "HEAD"):
        raise RequestError(403, "read_only", "this token can only look")


def refuse_foreign(headers: Headers) -> None:
    """A web page can make a browser call loopback, under its own origin or under a name rebound to 127.0.0.1."""
    host, origin = headers.get("host") or "", headers.get("origin")
    if not is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0]):
        raise RequestError(403, "foreign_host", "without TCC_TOKEN the coordinator answers only as localhost")
    if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
        raise RequestError(403, "foreign_origin", "requests from other sites' pages are refused")
