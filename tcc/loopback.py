"""Distinguishes a request by a program on this machine from one that a proxy has forwarded."""

from collections.abc import Callable
from functools import lru_cache
from ipaddress import IPv6Address, ip_address

_PROXY_HEADERS = (
    "forwarded",
    "via",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-forwarded-port",
    "x-forwarded-prefix",
    "x-forwarded-server",
    "x-real-ip",
    "x-client-ip",
    "true-client-ip",
    "cf-connecting-ip",
    "x-envoy-external-address",
    "x-envoy-expected-rq-timeout-ms",
)


def is_local_request(peer: str | None, get_header: Callable[[str], str | None], http_version: str = "1.1") -> bool:
    """Whether the request came straight from a loopback address. `get_header` takes a name in lower case.

    A Unix socket does not count, since a proxy is nearly always behind it. Nor does HTTP/1.0, which is the only trace
    that nginx leaves by default.
    """
    if http_version in ("1", "1.0", "HTTP/1.0") or not _is_loopback_address(peer or ""):
        return False
    return set(map(get_header, _PROXY_HEADERS)) == {None}


@lru_cache(maxsize=64)
def _is_loopback_address(text: str) -> bool:
    try:
        address = ip_address(text.strip("[]"))
    except ValueError:
        return False
    return ((address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address).is_loopback
