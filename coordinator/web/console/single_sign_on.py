"""Visitors whom an authenticating proxy has signed in. Its headers count only beside the secret that it shares."""

import hmac

from flask import Request

from coordinator.identity import Identity, group_grant
from coordinator.settings import Settings
from coordinator.transports.wire import excerpt
from tcc.errors import RequestError

GROUPS_HEADER = "X-Forwarded-Groups"
# The server of `tcc serve` gives a header that is not ASCII as empty.
_NO_GROUPS = "came with no groups. Have the proxy pass them on, and only those whose names are ASCII"


def visitor(settings: Settings, request: Request) -> Identity | None:
    """Returns None unless the request came through the proxy, which gives the secret as its Basic password."""
    if settings.sso_secret is None or not request.headers.get("authorization", "").isascii():
        return None
    basic = request.authorization
    if basic is None or not hmac.compare_digest((basic.password or "").encode(), settings.sso_secret.encode()):
        return None
    user = excerpt(basic.username or "")  # Not `X-Forwarded-Email`, which some settings of a proxy let a visitor send.
    # WSGI gives a header's bytes as Latin-1, and proxies send UTF-8.
    listed = request.headers.get(GROUPS_HEADER, "").encode("latin-1", "replace").decode(errors="replace")
    groups = {group.strip() for group in listed.split(",")}
    for group, role, team in map(group_grant, settings.sso_groups):
        if user and group in groups:
            return Identity(f"sso:{user}", role, team)
    why = "is in none of the groups of TCC_SSO_GROUPS" if listed else _NO_GROUPS
    raise RequestError(403, "forbidden", f"{user or 'The visitor'} {why}.")
