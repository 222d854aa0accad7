"""Calls over HTTP and HTTPS."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from coordinator import open_files
from coordinator.core.events import ErrorKind, Reply, no_answer
from coordinator.settings import Settings
from coordinator.transports import Request, Response, Transport, UrlError, guard, redirects, wire
from tcc.http.connector import Tls
from tcc.http.errors import Cause, HttpError
from tcc.http.pool import Pool
from tcc.http.request import encode_request, parse_url
from tcc.http.resolver import LookUp, system_look_up
from tcc.http.response import Response as HttpResponse
from tcc.protocol import MAX_REPLY_BYTES

T = TypeVar("T")

# Shorter than servers' own idle limits, so that a call rarely meets a connection that is just being closed.
IDLE_SECONDS = 1.0
_LABELS = {
    Cause.SHORTAGE: "local shortage",
    Cause.UNKNOWN_HOST: "unknown host",
    Cause.FORBIDDEN_ADDRESS: "not allowed",
    Cause.CANNOT_CONNECT: "cannot connect",
    Cause.UNTRUSTED: "cannot connect",
    Cause.TIMEOUT: "timeout",
    Cause.BROKEN: "broken connection",
}


class HttpTransport(Transport):
    """Each call is its own request. Calls that shared one would wait for the slowest handler among them."""

    has_circuit_breaker = True

    def __init__(self, settings: Settings, look_up: LookUp = system_look_up) -> None:
        self._allow_hosts = settings.allow_hosts
        self._pool = Pool(
            Tls(settings.ca_file, settings.client_cert),
            max_body_bytes=MAX_REPLY_BYTES,
            idle_seconds=IDLE_SECONDS,
            max_connections=open_files.limit() // 2,
            look_up=look_up,
            is_forbidden=guard.is_forbidden,
        )

    def check(self, url: str) -> UrlError | None:
        return guard.url_error(url, self._allow_hosts)

    def send(self, request: Request) -> "asyncio.Future[Reply]":
        return self.exchange(request, partial(wire.reply_to, request))

    def exchange(self, request: Request, read: Callable[[Response, float], T]) -> "asyncio.Future[T | Reply]":
        """Like `send`, but `read` gets the response and the time."""
        if error := self.check(request.url):  # The allowed hosts may have changed since the transaction was stored.
            refused: asyncio.Future[T | Reply] = self._pool.loop.create_future()
            refused.set_result(no_answer("not allowed", error.message, sent=False, permanent=True))
            return refused
        target = parse_url(request.url)
        data = encode_request(request.method, target, request.headers, request.body, request.query)
        if request.follows_redirects:
            return self._pool.loop.create_task(self._follow_redirects(request, data, read))
        return self._pool.send(target.origin, data, request.timeout, partial(_read_result, read)).future

    async def _follow_redirects(self, request: Request, data: bytes, read: Callable[[Response, float], T]) -> T | Reply:
        url, origin, timeout = request.url, parse_url(request.url).origin, request.timeout
        deadline = self._pool.loop.time() + timeout
        for _ in range(redirects.MAX_REDIRECTS + 1):
            result: HttpResponse | HttpError = await self._pool.send(origin, data, timeout, lambda found: found).future
            timeout = round(deadline - self._pool.loop.time(), 3)
            if isinstance(result, HttpError) or timeout <= 0 or not (target := redirects.next_url(url, result)):
                break
            url, data = target, encode_request(request.method, parse_url(target), request.headers, request.body)
        return _read_result(read, result)

    async def close(self) -> None:
        await self._pool.close()


def _read_result(read: Callable[[Response, float], T], result: HttpResponse | HttpError) -> T | Reply:
    if isinstance(result, HttpResponse):
        return read(wire.response_from(result.status, result.headers, result.body), time.time())
    is_forbidden = result.cause is Cause.FORBIDDEN_ADDRESS
    message = f"{result}, which is link-local" if is_forbidden else str(result)
    reply = no_answer(_LABELS[result.cause], wire.excerpt(message), sent=result.sent, permanent=is_forbidden)
    if result.cause is Cause.SHORTAGE:
        reply.error = ErrorKind.SHORTAGE
    return reply
