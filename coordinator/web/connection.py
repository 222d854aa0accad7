"""A caller's HTTP/1.1 connection, on the engine's own loop. httptools does the parsing; this adds limits."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import formatdate
from functools import lru_cache
from http.client import responses
from typing import Any, cast
from urllib.parse import unquote

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, parse_url

from coordinator.api.auth import Peer
from coordinator.api.routing import Response, problem
from coordinator.engine.requests import Caller
from coordinator.service import failures
from tcc.errors import RequestError
from tcc.http.connection import TlsReader
from tcc.protocol import MAX_REQUEST_BYTES

IDLE_SECONDS = 30.0  # Until the head of the next request is complete.
BODY_SECONDS = 60.0  # For a request's body, and for each piece of a reply.
MAX_HEAD_BYTES = 256 * 1024
MAX_HEADERS = 100
MAX_PIPELINED = 16
# Closing on a client that is still sending would reset the connection before it has read the refusal.
DISCARDED_BYTES = 16 * MAX_REQUEST_BYTES
PIECE_BYTES = 256 * 1024


class Request(Caller):
    """A request whose head has arrived. Its body is complete when `is_read` is true."""

    __slots__ = ("body", "connection", "headers", "is_read", "keeps_alive", "method", "path", "peer", "query")

    body: bytearray
    connection: "Connection"
    headers: dict[str, str]  # The names are in lower case. Of a repeated header, the last counts.
    is_read: bool
    keeps_alive: bool
    method: str
    path: str
    peer: Peer
    query: str


class Connections:
    """What the connections of one process share."""

    def __init__(self, handle: Callable[[Request], Awaitable[Response]], most_kept: int) -> None:
        self.handle = handle
        self.most_kept = most_kept  # The others close after their reply, and so leave descriptors for new callers.
        self.open: set[Connection] = set()
        self.kept: set[Connection] = set()
        self.serving: set[asyncio.Task[None]] = set()  # The loop holds its tasks only weakly.
        self.unsent_bytes = 0  # Of large replies.


class Connection(asyncio.BaseProtocol):
    """Answers its requests in order. The `on_` methods are called by httptools."""

    scheme = "http"

    def __init__(self, shared: Connections, address: str) -> None:
        self.shared = shared
        self.expires_at = time.monotonic() + IDLE_SECONDS  # The listener then aborts it.
        self._loop = asyncio.get_running_loop()
        self._peers = {version: Peer(address, version) for version in ("1.0", "1.1")}
        self._parser: Any = HttpRequestParser(self)  # None once further data is ignored.
        self._url = b""
        self._headers: dict[str, str] = {}
        self._head_bytes = self._body_bytes = 0
        self._kept_bytes: int | None = None  # How much of the body is wanted. None until the handler has said so.
        self._arriving: Request | None = None
        self._requests: deque[Request] = deque()  # The first is being answered.
        self._task: asyncio.Task[None] | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._is_paused = self._is_congested = False

    async def read(self, request: Request, most: int = MAX_REQUEST_BYTES + 1) -> None:
        """Waits for the body, and keeps its first bytes. Raises `ConnectionError` if the caller has gone."""
        if not request.is_read:
            self._kept_bytes = most
            if request.headers.get("expect", "").lower() == "100-continue" and request.peer.http_version == "1.1":
                self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
            self._resume_reading()
            await self._wait_until(lambda: request.is_read)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.own_address: tuple[str, int] = transport.get_extra_info("sockname")
        self.shared.open.add(self)

    def data_received(self, data: bytes) -> None:
        while self._parser is not None:
            self._head_bytes += len(data)
            try:
                self._parser.feed_data(data)
                if self._head_bytes > MAX_HEAD_BYTES or len(self._headers) > MAX_HEADERS:
                    self._stop_parsing(_too_many_headers())
            except HttpParserUpgrade as upgrade:
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                continue
            except HttpParserError as error:
                cause = error.__context__
                self._stop_parsing(cause if isinstance(cause, RequestError) else _malformed())
            break
        # A body is not taken in before the handler has admitted its request.
        is_waiting = len(self._requests) > 1 or (self._arriving is not None and self._kept_bytes is None)
        if is_waiting and not self.transport.is_closing():
            self._is_paused = True
            self.transport.pause_reading()

    def eof_received(self) -> None:
        """The transport closes, since a caller that has stopped sending has nearly always gone."""

    def connection_lost(self, error: Exception | None) -> None:
        self.shared.open.discard(self)
        self.shared.kept.discard(self)
        self._parser = None
        for request in self._requests:
            request.hang_up()
        self._wake()

    def pause_writing(self) -> None:
        self._is_congested = True

    def resume_writing(self) -> None:
        self._is_congested = False
        self._wake()

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode("latin-1").lower()] = value.strip().decode("latin-1")

    def on_headers_complete(self) -> None:
        parser = self._parser
        if len(self._headers) > MAX_HEADERS:
            raise _too_many_headers()
        if parser.should_upgrade() and self._headers.pop("upgrade", None) is not None:
            return
        request, url = Request(), parse_url(self._url)
        request.method, request.peer = parser.get_method().decode(), self._peers[parser.get_http_version()]
        if request.method == "CONNECT" or len(self._requests) >= MAX_PIPELINED:
            raise _malformed()
        request.path, request.query = unquote(url.path or b"/"), (url.query or b"").decode("latin-1")
        request.keeps_alive = parser.should_keep_alive() and request.peer.http_version == "1.1"
        request.connection, request.headers, request.body, request.is_read = self, self._headers, bytearray(), False
        self._arriving, self._url, self._headers, self._head_bytes = request, b"", {}, 0
        self._requests.append(request)
        if self._task is None:
            self._task = self._loop.create_task(self._serve())
            self.shared.serving.add(self._task)

    def on_body(self, data: bytes) -> None:
        request = cast(Request, self._arriving)
        most = MAX_REQUEST_BYTES + 1 if self._kept_bytes is None else self._kept_bytes
        request.body += data[: max(most - len(request.body), 0)]
        self._head_bytes = 0
        self._body_bytes += len(data)
        if self._body_bytes > DISCARDED_BYTES:
            self.on_message_complete()
            raise _malformed()

    def on_message_complete(self) -> None:
        if self._arriving is not None:
            self._arriving.is_read = True
            self._headers.clear()  # These were trailers.
            self._arriving = self._kept_bytes = None
            self._head_bytes = self._body_bytes = 0
            if self._waiter is not None:
                self._wake()

    def _head_without_upgrade(self) -> bytes:
        """Java offers HTTP/2 with each request. httptools then skips the body, so the request is parsed again."""
        first = b"%b %b HTTP/%b\r\n" % (self._parser.get_method(), self._url, self._parser.get_http_version().encode())
        lines = "".join(f"{name}: {value}\r\n" for name, value in self._headers.items())
        self._parser, self._url, self._headers, self._head_bytes = HttpRequestParser(self), b"", {}, 0
        return first + lines.encode("latin-1") + b"\r\n"

    def _stop_parsing(self, error: RequestError) -> None:
        """Closes the connection: after the replies to its complete requests, or with the error if it has none."""
        self._parser = None
        if complete := [request for request in self._requests if request.is_read]:
            complete[-1].keeps_alive = False
        else:
            reply = problem(error)
            with suppress(ConnectionError):
                self._write(_head(reply, "GET", keeps_alive=False) + reply.body)
            self.transport.close()

    async def _serve(self) -> None:
        shared, requests = self.shared, self._requests
        try:
            while requests:
                self.expires_at, request = math.inf, requests[0]
                reply = await shared.handle(request)
                if request.keeps_alive and len(shared.kept) < shared.most_kept and not request.has_hung_up:
                    shared.kept.add(self)
                keeps_alive = request.keeps_alive and self in shared.kept
                head, body = _head(reply, request.method, keeps_alive), b"" if request.method == "HEAD" else reply.body
                if len(body) > PIECE_BYTES or self._is_congested:
                    await self._write_in_pieces(head, body)
                else:
                    self._write(head + body)
                if not keeps_alive:
                    self.transport.close()
                    break
                requests.popleft()
                if self._is_paused and len(requests) < 2:
                    self._resume_reading()
        except Exception as error:
            if not isinstance(error, ConnectionError):
                failures.log_bug(error, "a connection")
            self.transport.close()
        finally:
            shared.serving.discard(cast("asyncio.Task[None]", self._task))
            self._task, self.expires_at = None, time.monotonic() + IDLE_SECONDS
            if requests:  # They stay unanswered, and nothing that follows them may run.
                self._parser = None
                requests.clear()

    async def _write_in_pieces(self, head: bytes, body: bytes) -> None:
        """Follows the reader's pace, so that what slow readers keep in memory is counted."""
        self.shared.unsent_bytes += len(body)
        try:
            for start in range(0, len(body) or 1, PIECE_BYTES):
                self._write(head + body[start : start + PIECE_BYTES])
                head = b""
                await self._wait_until(lambda: not self._is_congested)
        finally:
            self.shared.unsent_bytes -= len(body)

    def _write(self, data: bytes) -> None:
        if self.transport.is_closing():
            raise ConnectionResetError
        self.transport.write(data)

    def _resume_reading(self) -> None:
        if self._is_paused and not self.transport.is_closing():
            self._is_paused = False
            self.transport.resume_reading()

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        self.expires_at = time.monotonic() + BODY_SECONDS
        while not condition():
            if self not in self.shared.open:
                raise ConnectionResetError
            self._waiter = self._loop.create_future()
            await self._waiter
        self.expires_at = math.inf

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            waiter.set_result(None)


class TlsConnection(Connection, TlsReader):
    scheme = "https"


def _head(reply: Response, method: str, keeps_alive: bool) -> bytes:
    head = _first_lines(reply.status, int(time.time()))
    has_length = reply.status in (204, 304)
    for name, value in reply.headers:
        if name.lower() == "content-length":
            if method != "HEAD":  # Only then does it differ from the body's.
                continue
            has_length = True
        head += f"{name}: {value}\r\n"
    if not has_length:
        head += f"content-length: {len(reply.body)}\r\n"
    return (head + ("\r\n" if keeps_alive else "connection: close\r\n\r\n")).encode("latin-1")


@lru_cache(maxsize=32)
def _first_lines(status: int, now: int) -> str:
    return f"HTTP/1.1 {status} {responses.get(status, '')}\r\ndate: {formatdate(now, usegmt=True)}\r\n"


def _malformed() -> RequestError:
    return RequestError(400, "bad_request", "the request is not valid HTTP/1.1")


def _too_many_headers() -> RequestError:
    return RequestError(431, "too_large", f"a request has at most {MAX_HEADERS} headers, of {MAX_HEAD_BYTES} bytes")
