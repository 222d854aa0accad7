"""Who may call a participant. No refusal here is a 409, because it says nothing about the branch."""

import hmac
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tcc import arguments, protocol
from tcc.environment import read_secret
from tcc.errors import RequestError
from tcc.loopback import is_local_request

_PORT = re.compile(r":[0-9]+\Z")
_LOCAL_NAMES = ("localhost", "testclient")  # Starlette's test client gives the second as its address.


class Peer(NamedTuple):
    """Where an HTTP request came from. The address is empty if the server does not know it."""

    address: str
    http_version: str = "1.1"


def accepted_secrets(secret: str | Sequence[str] | None) -> list[str]:
    """The secrets that a participant was given, or else `TCC_SECRET` and `TCC_SECOND_SECRET`."""
    if isinstance(secret, list | tuple):
        for one in secret:
            arguments.require("each secret", one, str, "a string")
        if not secret or not all(secret):
            raise ValueError("secret must be a list of one or more strings, none of them empty")
        return list(secret)
    arguments.require_text(secret=secret)
    first = read_secret("TCC_SECRET")
    if secret and secret != first:  # A participant with its own secret must not accept the shared ones.
        return [str(secret)]
    return [one for one in (first, read_secret("TCC_SECOND_SECRET")) if one]


def require_signature(secrets: Sequence[str], headers: Mapping[str, str], body: bytes) -> None:
    """Raise `RequestError` unless the call is signed with one of the secrets. The headers' names are lower-case."""
    given = headers.get(protocol.SIGNATURE_HEADER.lower(), "")
    if not any(hmac.compare_digest(given.encode(), protocol.sign(one, headers, body).encode()) for one in secrets):
        detail = "is missing or wrong; the coordinator and the participant need the same TCC_SECRET"
        raise RequestError(401, "bad_signature", detail, protocol.SIGNATURE_HEADER)


def require_local(headers: Mapping[str, str], peer: Peer | None) -> None:
    """Raise `RequestError` unless the call came straight from a program on this machine.

    With no peer, the `Host` header stands in for it. A call with neither did not come over HTTP.
    """
    address, version = peer or Peer(_PORT.sub("", headers.get("host", "localhost")).lower())
    is_from_web_page = "origin" in headers  # A browser adds it to every POST.
    if is_from_web_page or not is_local_request("::1" if address in _LOCAL_NAMES else address, headers.get, version):
        raise RequestError(
            403,
            "secret_needed",
            "without a secret, a participant serves only direct calls from its own machine; set the same TCC_SECRET"
            " here and at the coordinator, or pass Participant(..., allow_anyone=True)",
        )
