"""The async front of `tcc serve`. API requests wait here with no thread; the rest goes on to the Flask app."""

import asyncio
import io
import threading
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any

from granian.rsgi import RSGIProtocolClosed, RSGIReadError, Scope

from coordinator import open_files
from coordinator.api import auth, dispatch
from coordinator.api.auth import Peer
from coordinator.api.routing import ApiRequest, Response, Route, problem
from coordinator.batching import Threads
from coordinator.engine import errors
from coordinator.engine.context import BYTES_PER_WEIGHT
from coordinator.engine.requests import Caller, current_caller
from coordinator.runtime import Runtime
from coordinator.web.descriptors import KeptConnections
from coordinator.web.hang_ups import HangUps
from coordinator.web.routes import router
from tcc.errors import RequestError
from tcc.protocol import MAX_REQUEST_BYTES

if TYPE_CHECKING:
    import flask

FLASK_THREADS = 8
# Closing on a client that is still sending would reset the connection before it has read the refusal.
DISCARDED_BYTES = 16 * MAX_REQUEST_BYTES
BODY_SECONDS = 60
PIECE_BYTES = 256 * 1024
_CLOSE = ("connection", "close")


class Front:
    """An RSGI application."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._threads = Threads(FLASK_THREADS, "tcc-flask")
        self._app: flask.Flask | None = None
        self._app_lock = threading.Lock()
        self._kept = KeptConnections(open_files.limit() // 8)
        self._hang_ups = HangUps()
        self._most_requests = open_files.limit() // 4
        self._most_body_bytes = max(runtime.settings.max_active * BYTES_PER_WEIGHT // 2, 4 * MAX_REQUEST_BYTES)
        self._requests = self._body_bytes = self._reply_bytes = 0

    async def __call__(self, scope: Scope, protocol: Any) -> None:
        try:
            reply = await self._reply(scope, protocol)
            is_large = len(reply.body) > MAX_REQUEST_BYTES
            if is_large and scope.method == "GET" and self._reply_bytes > self._most_body_bytes:
                reply, is_large = problem(errors.overloaded()), False
            if not self._kept.keep(scope.client):
                reply = reply._replace(headers=[*reply.headers, _CLOSE])
            if is_large:
                await self._write_large(reply, protocol)
            else:
                protocol.write_bytes(reply.status, reply.headers, reply.body)
        except (RSGIReadError, RSGIProtocolClosed, TimeoutError):
            pass  # The caller has gone.

    async def _reply(self, scope: Scope, protocol: Any) -> Response:
        headers: Any = scope.headers
        found = router.match(scope.method, scope.path)
        if found is None:
            return await self._threads(self._call_flask, scope, await _read_capped(protocol))
        route, arguments = found
        engine = self._runtime.engine
        try:
            if engine.settings.token is not None and not route.public:
                engine = await auth.authorize(engine, route, headers)
            dispatch.admit(engine.settings, route, headers, _peer(scope))
            # The server holds a body to its declared length, which has just been checked.
            length = (
                None if "transfer-encoding" in headers else int((headers.get("content-length") or "").lstrip("0") or 0)
            )
            size = MAX_REQUEST_BYTES if length is None else length
            self._check_room(route, size)
        except RequestError as error:
            await _read_capped(protocol, most=0)
            return problem(error)
        self._requests += 1
        self._body_bytes += size
        try:
            body = b"" if route.method == "GET" else await (protocol.read() if length else _read_capped(protocol))
            self._body_bytes, size = self._body_bytes - size + len(body), len(body)  # A chunked one was a guess.
            current_caller.set(caller := Caller())
            self._hang_ups.add(caller, protocol)
            try:
                return await dispatch.respond(engine, route, ApiRequest(arguments, scope.query_string, headers, body))
            finally:
                self._hang_ups.remove(caller)
        finally:
            self._requests -= 1
            self._body_bytes -= size

    def _check_room(self, route: Route, size: int) -> None:
        """Refuses a request for which the process has no descriptor or no memory to spare."""
        # Transactions that have begun need further requests, so new ones are refused first.
        is_new = route.path == "/v1/transactions"
        has_descriptor = self._requests < (self._most_requests * 3 // 4 if is_new else self._most_requests)
        has_memory = size <= BYTES_PER_WEIGHT or self._body_bytes + size <= self._most_body_bytes
        if not ((has_descriptor and has_memory) or route.public):
            if not is_new:
                engine = self._runtime.engine
                engine.outages.note_refusal(engine.clock.now())
            raise errors.overloaded()

    async def _write_large(self, reply: Response, protocol: Any) -> None:
        """Writes piece by piece, so that what slow readers keep in memory is counted."""
        body, headers = reply.body, [one for one in reply.headers if one[0].lower() != "content-length"]
        self._reply_bytes += len(body)
        try:
            writer = protocol.writer(reply.status, [*headers, ("content-length", str(len(body)))])
            for start in range(0, len(body), PIECE_BYTES):
                await asyncio.wait_for(writer.write_bytes(body[start : start + PIECE_BYTES]), BODY_SECONDS)
        finally:
            self._reply_bytes -= len(body)

    def _call_flask(self, scope: Scope, body: bytes) -> Response:
        head: list[Any] = []

        def start_response(status: str, headers: list[tuple[str, str]], *_: object) -> None:
            head[:] = int(status[:3]), list(headers)

        with closing(self._flask_app()(_environ(scope, body), start_response)) as chunks:
            content = b"".join(chunks)
        return Response(head[0], content, head[1])

    def _flask_app(self) -> Callable[..., Any]:
        # Built at its first use: a coordinator that only serves the API starts sooner without it.
        with self._app_lock:
            if self._app is None:
                from coordinator.web.app import build_app

                self._app = build_app(self._runtime.settings, lambda: self._runtime)
            return self._app


def _environ(scope: Scope, body: bytes) -> dict[str, Any]:
    """Returns the request as a WSGI environment."""
    # WSGI would take `X_Forwarded_Groups`, which a proxy lets through, for the header that the proxy sets.
    headers = {
        f"HTTP_{name.upper().replace('-', '_')}": text for name, text in scope.headers.items() if "_" not in name
    }
    headers.pop("HTTP_TRANSFER_ENCODING", None)
    content_type = headers.pop("HTTP_CONTENT_TYPE", "")
    host, _, port = scope.server.rpartition(":")
    return headers | {
        "REQUEST_METHOD": scope.method,
        "PATH_INFO": scope.path.encode().decode("latin-1"),
        "QUERY_STRING": scope.query_string,
        "CONTENT_TYPE": content_type,
        "CONTENT_LENGTH": str(len(body)),
        "SERVER_NAME": host,
        "SERVER_PORT": port,
        "SERVER_PROTOCOL": "HTTP/1.1" if scope.http_version == "1.1" else "HTTP/1.0",
        "REMOTE_ADDR": _peer(scope).address,
        "wsgi.url_scheme": scope.scheme,
        "wsgi.input": io.BytesIO(body),
    }


def _peer(scope: Scope) -> Peer:
    return Peer(scope.client.rpartition(":")[0], scope.http_version)


async def _read_capped(protocol: Any, most: int = MAX_REQUEST_BYTES + 1) -> bytes:
    """Reads the body, and keeps its first bytes: by default, one more than the limit."""
    body, seen = bytearray(), 0
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in protocol.reader():
                body += chunk[: most - len(body)]
                seen += len(chunk)
                if seen > DISCARDED_BYTES:
                    break
    except TimeoutError:
        raise RSGIReadError from None
    return bytes(body)
