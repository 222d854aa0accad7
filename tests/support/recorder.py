"""A scriptable HTTP participant that records its calls.

recorder.script("/card/try", Answer(503), Answer(drop=True), Answer(200, {"held": 1}))
held = recorder.hold("/card/confirm")           # held.set() lets the replies go
client.submit([Branch("card", recorder.url + "/card")])
recorder.wait_for("/card/confirm")
"""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from tcc import exact_json
from tests.support.ports import free_port


@dataclass
class Answer:
    status: int = 200
    body: Any = b"{}"  # Bytes go as they are, an iterator of bytes is streamed, anything else becomes JSON.
    headers: dict = field(default_factory=dict)
    delay: float = 0
    hold: threading.Event | None = None  # The reply waits until it is set.
    drop: bool = False  # Hang up without replying.


@dataclass
class Call:
    method: str
    path: str  # Without the query.
    query: str
    headers: Message  # Case-insensitive.
    body: bytes
    at: float  # time.monotonic() on arrival.

    @property
    def json(self):
        return exact_json.loads(self.body)

    @property
    def transaction_id(self):
        return self.headers["TCC-Transaction"]


class Recorder:
    """Answers `default` (200 and `{}`) on every path that has no script. A call is recorded before it is answered."""

    def __init__(self, tls=None):
        self.default = Answer()
        self.port = free_port()
        self._tls = tls
        self._scripts = {}
        self._calls = []
        self._changed = threading.Condition()
        self._server = None

    @property
    def url(self):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"

    def script(self, path, *answers):
        """Give these in turn, and the last from then on. Each is an `Answer`, a status, or a function of the `Call`."""
        with self._changed:
            self._scripts[path] = list(answers)

    def hold(self, path, status=200, body=b"{}"):
        """Keep replies on this path waiting until the returned event is set."""
        release = threading.Event()
        self.script(path, Answer(status, body, hold=release))
        return release

    def calls(self, path=None, transaction_id=None):
        with self._changed:
            return [
                call
                for call in self._calls
                if path in (None, call.path) and transaction_id in (None, call.transaction_id)
            ]

    def paths(self, transaction_id=None):
        """The path of every call, in order of arrival."""
        return [call.path for call in self.calls(transaction_id=transaction_id)]

    def wait_for(self, path, count=1, transaction_id=None, timeout=60):
        """The calls on this path, once there are at least `count`."""
        with self._changed:
            arrived = self._changed.wait_for(lambda: len(self.calls(path, transaction_id)) >= count, timeout)
            assert arrived, f"waited {timeout} s for {count} calls of {path}; the last were {self.paths()[-20:]}"
            return self.calls(path, transaction_id)

    def start(self):
        """Listen; after `stop`, on the same port again."""
        self._server = _Server(self)
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self):
        """Refuse connections and break the open ones, like a service that is down."""
        if server := self._server:
            self._server = None
            server.stopped.set()
            server.shutdown()
            server.server_close()
            for connection in list(server.connections):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def _answer(self, call):
        if call.path.endswith("/@rows") and call.path not in self._scripts:  # It has no barrier to be asked about.
            return Answer(404)
        with self._changed:
            self._calls.append(call)
            self._changed.notify_all()
            script = self._scripts.get(call.path) or [self.default]
            answer = script.pop(0) if len(script) > 1 else script[0]
        answer = answer(call) if callable(answer) else answer
        return Answer(answer) if isinstance(answer, int) else answer


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, recorder):
        super().__init__(("127.0.0.1", recorder.port), _Handler)
        self.recorder = recorder
        self.connections = set()
        self.stopped = threading.Event()

    def process_request(self, request, client_address):
        self.connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        self.connections.discard(request)
        super().close_request(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):  # Callers hang up, and are killed, on purpose.
            super().handle()

    def _serve(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.recorder._answer(Call(self.command, path, query, self.headers, body, time.monotonic()))
        stopped = self.server.stopped
        stopped.wait(answer.delay)
        while answer.hold and not answer.hold.wait(0.05) and not stopped.is_set():
            pass
        if answer.drop or stopped.is_set():
            self.close_connection = True
        else:
            self._reply(answer)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _reply(self, answer):
        headers = {"Content-Type": "application/json"}
        if isinstance(answer.body, Iterator):
            chunks, headers["Connection"] = answer.body, "close"
        else:
            body = answer.body if isinstance(answer.body, bytes) else exact_json.dumps(answer.body)
            chunks = [b"" if answer.status == 204 else body]
            headers["Content-Length"] = len(chunks[0])
        self.send_response(answer.status)
        for name, value in (headers | answer.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(chunk)

    def log_message(self, *_):
        pass
