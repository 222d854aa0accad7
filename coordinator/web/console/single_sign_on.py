"""Visitors whom an authenticating proxy has signed in. Its headers count only beside the secret that it shares."""

import hmac

from flask import Request

from coordinator.identity import Identity, group_grant
from coordinator.settings import Settings
from coordinator.transports.wire import excerpt
from tcc.errors import RequestError

USER_HEADER, GROUPS_HEADER = "X-Forwarded-Email", "X-Forwarded-Groups"


def visitor(settings: Settings, request: Request) -> Identity | None:
    """Returns None unless the request came through the proxy, which gives the secret as its Basic password."""
    basic = (
        request.authorization if settings.sso_secret and request.headers.get("authorization", "").isascii() else None
    )
    if basic is None or not hmac.compare_digest((basic.password or "").encode(), (settings.sso_secret or "").encode()):
        return None
    user = excerpt(_header(request, USER_HEADER) or basic.username or "")
    groups = {group.strip() for group in _header(request, GROUPS_HEADER).split(",")}
    for group, role, team in map(group_grant, settings.sso_groups):
        if user and group in groups:
            return Identity(f"sso:{user}", role, team)
    raise RequestError(403, "forbidden", f"{user or 'The visitor'} is in none of the groups of TCC_SSO_GROUPS.")


def _header(request: Request, name: str) -> str:
    """WSGI gives a header's bytes as Latin-1, and proxies send UTF-8."""
    return request.headers.get(name, "").encode("latin-1", "replace").decode(errors="replace")
