"""Turns a request into bytes."""

from collections.abc import Mapping
from functools import lru_cache
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import quote, urlsplit

_SAFE_IN_URLS = "!$%&'()*+,/:;=?@[]^|"
# With no Accept-Encoding a server may use any coding. One that compresses all the same is understood.
_DEFAULT_HEADERS = {"User-Agent": "tcc-toolkit", "Accept": "*/*", "Accept-Encoding": "identity"}


class Origin(NamedTuple):
    is_tls: bool
    host: str
    port: int
    is_address: bool


class Target(NamedTuple):
    origin: Origin
    path: str  # Escaped, and with the query.
    default_headers: dict[str, str]  # The line of each, by its name in lower case.


@lru_cache(maxsize=4096)
def parse_url(url: str) -> Target:
    parts = urlsplit(url)
    is_tls, host = parts.scheme == "https", parts.hostname or ""
    if not host.isascii():
        host = host.encode("idna").decode()
    default_port = 443 if is_tls else 80
    port = parts.port or default_port
    authority = (f"[{host}]" if ":" in host else host) + ("" if port == default_port else f":{port}")
    path = _remove_dot_segments(parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    headers = {"Host": authority} | _DEFAULT_HEADERS
    lines = {name.lower(): f"{name}: {value}" for name, value in headers.items()}
    return Target(Origin(is_tls, host, port, _is_address(host)), quote(path, _SAFE_IN_URLS), lines)


def encode_request(method: str, target: Target, headers: Mapping[str, str], body: bytes, query: str = "") -> bytes:
    """Returns the whole request. `query` is added to the target's own. `headers` replace the default ones."""
    path = target.path
    if query:
        path += ("&" if "?" in path else "?") + quote(query, _SAFE_IN_URLS)
    defaults = target.default_headers
    if replaced := defaults.keys() & map(str.lower, headers):
        defaults = {name: line for name, line in defaults.items() if name not in replaced}
    lines = [*defaults.values(), *map(": ".join, headers.items())]
    if body or method not in ("GET", "DELETE"):
        lines.append(f"Content-Length: {len(body)}")
    head = "\r\n".join(lines)
    if not (head.count("\n") == head.count("\r") == len(lines) - 1 and method.isalpha()):
        raise ValueError("the method must be a word, and a header must not hold a line break")
    return f"{method} {path} HTTP/1.1\r\n{head}\r\n\r\n".encode() + body


def _remove_dot_segments(path: str) -> str:
    """Resolves `.` and `..`, as RFC 3986 asks."""
    kept: list[str] = []
    segments = path.split("/")[1:]
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return "/" + "/".join([*kept, ""] if segments[-1] in (".", "..") else kept)


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
