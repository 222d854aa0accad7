"""The syntax of addresses. Rules ask their questions here, so that they need not know any URL scheme."""

import re
from functools import lru_cache
from urllib.parse import quote, urlsplit

LOCKS = "locks:"  # The store's locks, which a transaction asks for like any other call.
WITNESSES = "witnesses:"  # The store's list of the participants in use, which is asked for in the same way.
CALLS_TO_THE_STORE = (LOCKS, WITNESSES)
PLACEHOLDER = re.compile(r"\{result((?:\.[A-Za-z0-9_-]+)*)\}")
POLL_PLACEHOLDER = re.compile(r"\{pending((?:\.[A-Za-z0-9_-]+)*)\}")
_PORTS = {"http": 80, "https": 443}


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def is_local(url: str | None) -> bool:
    """Whether the address is that of Python code in the coordinator's own process."""
    return url is not None and url.startswith("local:")


def is_function(url: str | None) -> bool:
    """Whether the address is that of a saga's function: `local:SAGA/STEP`."""
    return url is not None and url.startswith("local:") and "/" in url


@lru_cache(maxsize=4096)
def operation_url(base: str, operation: str) -> str:
    """Where a participant at this address serves an operation."""
    if not is_http(base):
        return base
    path, mark, query = base.partition("?")
    return f"{path.rstrip('/')}/{operation}{mark}{query}"


@lru_cache(maxsize=4096)
def method_url(service: str, method: str, arguments: int) -> str:
    """Where a service at this address serves a named method."""
    base = service.rstrip("/")
    if is_http(base):
        return f"{base}/{quote(method, safe='/:$')}"
    # A Python function has to know whether an array is its one argument or all of them.
    return f"{base}/{method}?arguments={arguments}" if is_local(base) else f"{base}/{method}"


@lru_cache(maxsize=4096)
def host_of(url: str) -> str:
    """The participant behind an address: `stock:8000`, `queue:stock`, `local:signup`."""
    if not is_http(url):
        return url.partition("/")[0]
    parts = urlsplit(url)
    name = parts.hostname or ""
    return f"{f'[{name}]' if ':' in name else name}:{parts.port or _PORTS[parts.scheme]}"


def has_port(participant: str) -> bool:
    """Whether the name is complete. A host with no port stands for each of its ports, and `queue` for every queue."""
    return ":" in participant.rpartition("]")[2]


def are_siblings(one: str, other: str) -> bool:
    """Whether two addresses differ only in their last part, as the operations of one participant do."""
    first, second = (url.partition("?")[0].rpartition("/")[0] or url for url in (one, other))
    return first == second


def base_of(url: str) -> str:
    """The address of the participant that serves this operation or method."""
    if not is_http(url):
        return host_of(url)
    parts = urlsplit(url)
    return parts._replace(path=parts.path.rstrip("/").rpartition("/")[0]).geturl()


def on_host_of(other: str, url: str) -> str:
    """Returns the URL with the scheme and host of another."""
    return urlsplit(other)._replace(path=urlsplit(url).path, query=urlsplit(url).query).geturl()


def public_url(url: str) -> str:
    """The address without its query, which often holds a key."""
    path, mark, _ = url.partition("?")
    return f"{path}?…" if mark else path


def public_origin(url: str) -> str:
    """A webhook's address without its path, which is often its secret."""
    return "/".join([*url.partition("?")[0].split("/")[:3], "…"]) if is_http(url) else url
