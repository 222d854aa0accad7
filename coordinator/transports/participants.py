"""What the coordinator keeps for single participants. It is added to each call as that is sent, and never stored."""

import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

from msgspec import Struct

from coordinator import addresses
from coordinator.transports import Request, UrlError
from tcc import protocol
from tcc.redact import without_secrets

_CREDENTIAL_HEADER = re.compile("auth|key|token|secret|password|cookie", re.IGNORECASE)
_LEAVES_ITS_PATH = re.compile(r"(^|[/\\])\.\.($|[/\\;])")


class ParticipantSettings(Struct, frozen=True):
    address: str
    secrets: tuple[str, ...] = ()  # The first signs calls, and any of them may sign a queue reply.
    headers: dict[str, str] = {}
    limit: int | None = None
    teams: tuple[str, ...] | None = None  # None: open to all.

    def __repr__(self) -> str:
        return f"ParticipantSettings({self.address!r})"

    def refusal(self, team: str | None) -> UrlError | None:
        if team is None or self.teams is None or team in self.teams:
            return None
        return UrlError("host_not_allowed", f"The participant {self.address} is closed to the team {team}.")

    def add_to(self, request: Request) -> None:
        plan = request.branch.plan
        if plan.dialect and self.teams is None:  # Such a call may come from a key that every participant knows.
            return
        replaced = {name.lower() for name in self.headers}
        kept = {name: value for name, value in request.headers.items() if name.lower() not in replaced}
        request.headers, request.hide = kept | self.headers, self.hide
        if self.secrets and not plan.dialect and not plan.is_foreign(request.operation):
            request.secret = self.secrets[0]
            request.headers[protocol.SIGNATURE_HEADER] = protocol.sign(request.secret, request.headers, request.body)

    def hide(self, status: int, body: bytes) -> bytes:
        """Takes the headers' values out of a reply. A result keeps those that are no credentials, such as a version."""
        values = [value for name, value in self.headers.items() if status >= 300 or _CREDENTIAL_HEADER.search(name)]
        return without_secrets(body.decode("latin-1"), values, ()).encode("latin-1") if values else body


class Participants(dict[str, list[tuple[str, ParticipantSettings]]]):
    """For each origin, the settings of its paths, the longest first."""

    def __init__(self, entries: Iterable[ParticipantSettings] = ()) -> None:
        self.limits: dict[str, int] = {}  # By host.
        for entry in sorted(entries, key=lambda entry: -len(split(entry.address)[1])):
            origin, path = split(entry.address)
            self.setdefault(origin, []).append((path, entry))
            if entry.limit:
                self.limits[addresses.host_of(entry.address)] = entry.limit

    def find(self, url: str) -> ParticipantSettings | None:
        """Returns the settings with the longest address that the URL is under."""
        if not self:
            return None
        origin, path = split(url)
        for prefix, entry in self.get(origin, ()):
            # A server may resolve `/stock/../wallet`, so such a path gets nothing that is meant for `/stock`.
            if prefix == "/" or (path.startswith(prefix) and not _LEAVES_ITS_PATH.search(unquote(unquote(path)))):
                return entry
        return None

    def is_kept_for(self, team: str, host: str) -> bool:
        """Whether all of the host is closed to every other team."""
        entries = [entry for origin, entries in self.items() if addresses.host_of(origin) == host for entry in entries]
        return any(path == "/" for path, _ in entries) and all(entry.teams == (team,) for _, entry in entries)


@lru_cache(maxsize=4096)
def split(url: str) -> tuple[str, str]:
    """Returns the origin, with its port spelled out, and the path, with one slash at each end."""
    host = addresses.host_of(url)
    if not addresses.is_http(url):
        return host, "/"
    scheme, _, rest = url.partition("?")[0].partition("://")
    return f"{scheme}://{host}", f"/{rest.partition('/')[2]}".rstrip("/") + "/"
