"""The async front of `tcc serve`. API requests wait here with no thread; the rest goes on to the Flask app."""

import io
import threading
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any

from coordinator import open_files
from coordinator.api import auth, dispatch
from coordinator.api.routing import ApiRequest, Response, Route, problem
from coordinator.batching import Threads
from coordinator.engine import errors
from coordinator.engine.context import BYTES_PER_WEIGHT
from coordinator.engine.requests import current_caller
from coordinator.runtime import Runtime
from coordinator.web.connection import Request
from coordinator.web.routes import router
from tcc.errors import RequestError
from tcc.protocol import MAX_REQUEST_BYTES

if TYPE_CHECKING:
    import flask

FLASK_THREADS = 8


class Front:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._threads = Threads(FLASK_THREADS, "tcc-flask")
        self._app: flask.Flask | None = None
        self._app_lock = threading.Lock()
        self._most_requests = open_files.limit() // 4
        self._most_body_bytes = max(runtime.settings.max_active * BYTES_PER_WEIGHT // 2, 4 * MAX_REQUEST_BYTES)
        self._requests = self._body_bytes = 0

    async def respond(self, request: Request) -> Response:
        found = router.match(request.method, request.path)
        if found is None:
            await request.connection.read(request)
            return self._unless_short_of_memory(request, await self._threads(self._call_flask, request))
        route, arguments = found
        engine, headers = self._runtime.engine, request.headers
        try:
            if engine.settings.token is not None and not route.public:
                engine = await auth.authorize(engine, route, headers)
            dispatch.admit(engine.settings, route, headers, request.peer)
            size = len(request.body) if request.is_read else _declared_length(headers)
            self._check_room(route, size)
        except RequestError as error:
            await request.connection.read(request, most=0)
            return problem(error)
        self._requests += 1
        self._body_bytes += size
        try:
            if not request.is_read:
                await request.connection.read(request)
                self._body_bytes, size = self._body_bytes - size + len(request.body), len(request.body)
            body = b"" if route.method == "GET" else bytes(request.body)
            request.body.clear()
            current_caller.set(request)
            reply = await dispatch.respond(engine, route, ApiRequest(arguments, request.query, headers, body))
            return self._unless_short_of_memory(request, reply)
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

    def _unless_short_of_memory(self, request: Request, reply: Response) -> Response:
        """Refuses a large read while slow readers keep many large replies in memory."""
        is_large = len(reply.body) > MAX_REQUEST_BYTES and request.method == "GET"
        if is_large and request.connection.shared.unsent_bytes > self._most_body_bytes:
            return problem(errors.overloaded())
        return reply

    def _call_flask(self, request: Request) -> Response:
        head: list[Any] = []

        def start_response(status: str, headers: list[tuple[str, str]], *_: object) -> None:
            head[:] = int(status[:3]), list(headers)

        with closing(self._flask_app()(_environ(request), start_response)) as chunks:
            content = b"".join(chunks)
        return Response(head[0], content, head[1])

    def _flask_app(self) -> Callable[..., Any]:
        # Built at its first use: a coordinator that only serves the API starts sooner without it.
        with self._app_lock:
            if self._app is None:
                from coordinator.web.app import build_app

                self._app = build_app(self._runtime.settings, lambda: self._runtime)
            return self._app


def _declared_length(headers: dict[str, str]) -> int:
    """The parser holds a body to this length, which `dispatch.admit` has checked. A chunked body may have any."""
    if "transfer-encoding" in headers:
        return MAX_REQUEST_BYTES
    return int(headers.get("content-length", "").lstrip("0") or 0)


def _environ(request: Request) -> dict[str, Any]:
    """Returns the request as a WSGI environment."""
    # WSGI would take `X_Forwarded_Groups`, which a proxy lets through, for the header that the proxy sets.
    headers = {
        f"HTTP_{name.upper().replace('-', '_')}": text for name, text in request.headers.items() if "_" not in name
    }
    headers.pop("HTTP_TRANSFER_ENCODING", None)
    content_type = headers.pop("HTTP_CONTENT_TYPE", "")
    host, port = request.connection.own_address[:2]
    return headers | {
        "REQUEST_METHOD": request.method,
        "PATH_INFO": request.path.encode().decode("latin-1"),
        "QUERY_STRING": request.query,
        "CONTENT_TYPE": content_type,
        "CONTENT_LENGTH": str(len(request.body)),
        "SERVER_NAME": host,
        "SERVER_PORT": str(port),
        "SERVER_PROTOCOL": f"HTTP/{request.peer.http_version}",
        "REMOTE_ADDR": request.peer.address,
        "wsgi.url_scheme": request.connection.scheme,
        "wsgi.input": io.BytesIO(request.body),
    }
