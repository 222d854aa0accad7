"""Runs users' real handlers while virtual time stands still.

Blocking handlers run on the test's own thread, where its in-memory database and app context are. Async ones need a
real event loop, which has a thread of its own.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar
from unittest.mock import patch
from urllib.parse import unquote, urlsplit

from coordinator.engine.transports import Request, Response
from coordinator.testing.store import Crash
from tcc import protocol
from tcc.barrier.table import Barrier, Call
from tcc.participant import Participant

T = TypeVar("T")
StandIn = Callable[[str, Mapping[str, str], bytes], tuple[int, Mapping[str, str], bytes]]

# Work for the thread that waits in `run_async`. None says that the wait is over.
_errands: ContextVar[SimpleQueue[Callable[[], None] | None] | None] = ContextVar("errands", default=None)


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine on the event loop of async participants, which their database connections belong to."""
    errands: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    async def run() -> T:
        _errands.set(errands)
        return await work

    done = asyncio.run_coroutine_threadsafe(run(), _real_loop())
    done.add_done_callback(lambda _: errands.put(None))
    while errand := errands.get():
        errand()
    return done.result()


def on_test_thread(function: Callable[[], T]) -> T:
    """Brings back a request that an async handler makes from a worker thread."""
    errands = _errands.get()
    if errands is None:
        return function()
    if asyncio._get_running_loop() is _real_loop():
        raise RuntimeError("the simulated coordinator blocks: from async code, call it through asyncio.to_thread")
    result: Future[T] = Future()

    def errand() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)

    errands.put(errand)
    return result.result()


@cache
def _real_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="tcc-testing", daemon=True).start()
    return loop


class Mounts:
    def __init__(self) -> None:
        self._targets: dict[str, Participant | StandIn] = {}
        self._own_clients: dict[Participant, Any] = {}

    def add(self, url: str, target: Participant | StandIn, client: object) -> None:
        if not (isinstance(target, Participant) or callable(target)):
            raise TypeError(f"mount takes a Participant or a function (name, headers, body), not {target!r}")
        if not url.startswith(("http://", "https://")):
            raise ValueError(f"mount takes an http:// or https:// URL, not {url!r}")
        self._targets[url.rstrip("/")] = target
        if isinstance(target, Participant):
            self._own_clients.setdefault(target, target.coordinator)
            target.coordinator = client

    def close(self) -> None:
        for participant, client in self._own_clients.items():
            participant.coordinator = client

    def answer(self, request: Request, crashes: bool) -> Response | None:
        """None if the participant crashed."""
        target, name = self._find(request.url)
        if not isinstance(target, Participant):
            reply = target(name, request.headers, request.body)
            return None if crashes else _response(*reply)
        headers = dict(request.headers)
        if target.secret:
            headers[protocol.SIGNATURE_HEADER] = protocol.sign(target.secret, headers, request.body)
        handle = partial(_handle, target, name, headers, request.body)
        if not crashes:
            return handle()
        with _crashing_before_commit(headers[protocol.BRANCH_HEADER]):
            handle()
        return None

    def _find(self, url: str) -> tuple[Participant | StandIn, str]:
        address = urlsplit(url)._replace(query="").geturl()
        for base in sorted(self._targets, key=len, reverse=True):
            if f"{address}/".startswith(f"{base}/"):
                return self._targets[base], unquote(address[len(base) + 1 :])
        raise LookupError(f"nothing is mounted for {address}; mounted: {', '.join(self._targets) or 'nothing'}")


def _handle(participant: Participant, name: str, headers: Mapping[str, str], body: bytes) -> Response:
    if participant.is_async:
        return _response(*run_async(participant.handle_async(name, headers, body)))
    return _response(*participant.handle(name, headers, body))


def _response(status: int, headers: Mapping[str, str], body: bytes) -> Response:
    lowered = {name.lower(): value for name, value in headers.items()}
    return Response(status, body, lowered.get("retry-after"), lowered.get(protocol.CHILDREN_HEADER.lower()))


@contextmanager
def _crashing_before_commit(branch: str) -> Iterator[None]:
    """The barrier's last write comes between the handler and the commit."""
    leave = Barrier.leave

    def crash(barrier: Barrier, connection: Any, call: Call, *arguments: Any, **options: Any) -> None:
        if call.branch == branch:
            raise Crash
        leave(barrier, connection, call, *arguments, **options)

    try:
        with patch.object(Barrier, "leave", crash):
            yield
    except Crash:
        pass
