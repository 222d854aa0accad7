"""Calls over HTTP, with pyreqwest. Names are resolved here, so that the address checked is the address used."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path

from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import PyreqwestError

from coordinator.engine import guard
from coordinator.engine.transports import CallFailed, Request, Response
from coordinator.modes.addresses import host_of
from coordinator.settings import Settings
from tcc.pools import never_connected, open_pool, root_cause
from tcc.protocol import CHILDREN_HEADER, MAX_REPLY_BYTES

DNS_SECONDS = 10.0
PINNED_CLIENTS = 1024
Resolver = Callable[[str], Awaitable[list[str]]]


async def system_resolver(name: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class HttpTransport:
    def __init__(self, settings: Settings, resolve: Resolver = system_resolver) -> None:
        self._settings = settings
        self._resolve = resolve
        self._clients: dict[tuple[str, str] | None, Client] = {}
        self._lookups: dict[str, tuple[float, asyncio.Future[list[str]]]] = {}
        self._new_client(None)  # A process that cannot call must fail now, before it takes up work.

    def serves(self, url: str) -> bool:
        return True

    async def send(self, request: Request) -> Response:
        # The allowed hosts may have changed since the transaction was stored.
        if objection := guard.objection(request.url, self._settings.allow_hosts):
            raise CallFailed(f"not allowed: the URL {objection[1]}", sent=False, hopeless=True)
        name = _name_to_resolve(host_of(request.url))
        try:
            if name is None:
                return await self._exchange(None, request)
            async with asyncio.timeout(request.timeout):
                return await self._exchange_by_name(name, request)
        except TimeoutError:
            raise CallFailed(f"timeout: no reply within {request.timeout:g} s") from None
        except PyreqwestError as error:
            if never_connected(error):
                raise CallFailed(f"cannot connect: {root_cause(error)}", sent=False) from None
            raise CallFailed(f"broken connection: {root_cause(error)}") from None

    async def close(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].close()

    async def addresses(self, name: str) -> list[str]:
        """The name's addresses, unless one of them is forbidden."""
        now = asyncio.get_running_loop().time()
        if name not in self._lookups or self._lookups[name][0] < now:
            self._lookups = {known: lookup for known, lookup in self._lookups.items() if lookup[0] >= now}
            self._lookups[name] = (now + DNS_SECONDS, asyncio.ensure_future(self._resolve(name)))
        lookup = self._lookups[name][1]
        try:
            found = lookup.result() if lookup.done() else await asyncio.shield(lookup)
        except (OSError, UnicodeError) as error:
            self._lookups.pop(name, None)
            raise CallFailed(f"unknown host: {error}", sent=False) from None
        if any(guard.is_forbidden(ip_address(address)) for address in found):
            raise CallFailed(f"not allowed: {name} has a link-local address", sent=False, hopeless=True)
        return found

    async def _exchange_by_name(self, name: str, request: Request) -> Response:
        known = await self.addresses(name)
        *others, last = known
        for address in others:
            try:
                return await self._exchange((name, address), request)
            except PyreqwestError as error:
                if not never_connected(error):
                    raise
                known.sort(key=address.__eq__)  # Later calls try it last.
        return await self._exchange((name, last), request)

    async def _exchange(self, pin: tuple[str, str] | None, request: Request) -> Response:
        client = self._clients.get(pin) or self._new_client(pin)
        builder = client.request(request.method, request.full_url).headers(request.headers)
        builder = builder.timeout(_span(request.timeout))
        if request.body:
            builder = builder.body_bytes(request.body)
        async with builder.build_streamed() as response:
            body = bytes(await response.body_reader.read(MAX_REPLY_BYTES + 1) or b"")
            return Response(
                response.status, body, response.get_header("retry-after"), response.get_header(CHILDREN_HEADER)
            )

    def _new_client(self, pin: tuple[str, str] | None) -> Client:
        def builder() -> ClientBuilder:
            return _builder(self._settings).resolve(*pin, 0) if pin else _builder(self._settings)

        if len(self._clients) >= PINNED_CLIENTS:
            del self._clients[next(iter(self._clients))]
        client = self._clients[pin] = open_pool(builder)
        return client


def _builder(settings: Settings) -> ClientBuilder:
    builder = ClientBuilder().no_proxy().follow_redirects(False).default_cookie_store(False).user_agent("tcc-toolkit")
    # No compression is asked for, so none is undone: a reply cannot grow after it has been measured.
    builder = builder.gzip(False).brotli(False).zstd(False).deflate(False)
    # Shorter than servers' own idle limits, so that a call rarely meets a connection that is just being closed.
    builder = builder.pool_idle_timeout(timedelta(seconds=1.5))
    if settings.ca_file:
        marker = b"-----BEGIN CERTIFICATE-----"
        for certificate in Path(settings.ca_file).read_bytes().split(marker)[1:]:
            builder = builder.add_root_certificate_pem(marker + certificate)
    if settings.client_cert:
        builder = builder.identity_pem(Path(settings.client_cert).read_bytes())
    return builder


@lru_cache(maxsize=1024)
def _name_to_resolve(host: str) -> str | None:
    name = host.rpartition(":")[0]
    try:
        ip_address(name.strip("[]"))
    except ValueError:
        return name
    return None


@lru_cache(maxsize=64)
def _span(seconds: float) -> timedelta:
    return timedelta(seconds=seconds)
