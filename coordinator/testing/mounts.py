"""Runs users' real handlers while virtual time stands still.

Blocking handlers run on the test's own thread, where its in-memory database and app context are. Async ones need a
real event loop, which has a thread of its own.
"""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar
from unittest.mock import patch
from urllib.parse import unquote, urlsplit

from coordinator.addresses import is_local
from coordinator.local.registry import Registry
from coordinator.local.workers import Loops
from coordinator.testing.twins import has_barrier
from coordinator.transports import Request, Response, wire
from tcc import exact_json, protocol
from tcc.barrier.rules import BarrierCall
from tcc.loops import run_on_thread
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
        raise RuntimeError("the simulated coordinator blocks: from async code, use its async_client")
    result: Future[T] = Future()

    def errand() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)

    errands.put(errand)
    return result.result()


async def await_on_test_thread(function: Callable[[], T]) -> T:
    """`on_test_thread` for async code, on any event loop."""
    if asyncio.get_running_loop() is _real_loop():  # That loop must stay free for async handlers.
        return await asyncio.to_thread(on_test_thread, function)
    return function()


def async_scope() -> object:
    """Identifies the tasks that run side by side. A handler that they cause to be called has a scope of its own."""
    return asyncio.get_running_loop(), _errands.get()


class KitLoops(Loops):
    """Runs async steps on the event loop of async participants."""

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return run_async(work)


@cache
def _real_loop() -> asyncio.AbstractEventLoop:
    return run_on_thread(asyncio.new_event_loop(), "tcc-testing")


class Mounts:
    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self._targets: dict[str, Participant | StandIn] = {}
        self._own_clients: dict[Participant, Any] = {}
        self._first_runs: dict[str, str] = {}  # By transaction id.
        self.rolled_back: set[str] = set()  # The branches in which a crash has undone a handler's writes.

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

    def answer(self, request: Request, crashes: bool = False) -> Response | None:
        """None if the participant crashed."""
        target, name = self.find(request)
        headers = dict(request.headers)
        if crashes and (isinstance(target, Participant) or has_barrier(request)):
            headers[protocol.ROLLBACK_HEADER] = "1"  # The handler runs, and nothing is committed.
        if isinstance(target, Participant) and target.secret and not request.branch.plan.is_foreign(request.operation):
            headers[protocol.SIGNATURE_HEADER] = protocol.sign(target.secret, headers, request.body)
        response = _handle(target, name, headers, request.body)
        if not crashes:
            return response
        if error_code(response) == protocol.ROLLED_BACK:
            self.rolled_back.add(request.branch.name)
        return None

    def answer_question(self, request: Request) -> Response | None:
        """None unless a `Participant` is there."""
        try:
            target, name = self.find(request)
        except LookupError:
            return None
        return self.answer(request) if isinstance(target, Participant) and name == request.operation else None

    def ignoring_earlier_tests(self, request: Request) -> AbstractContextManager[object]:
        """Tests reuse their ids. To the barrier, a run is a second one only if this coordinator sent the first."""
        first_run = self._first_runs.setdefault(request.transaction.id, request.transaction.run)
        is_first = first_run == request.transaction.run
        return patch.object(BarrierCall, "starts_run", False) if is_first else nullcontext()

    def find(self, request: Request) -> tuple[Participant | StandIn, str]:
        if is_local(request.url) and (registered := self.registry.participant_at(request)):
            return registered
        address = urlsplit(request.url)._replace(query="").geturl()
        for base in sorted(self._targets, key=len, reverse=True):
            if f"{address}/".startswith(f"{base}/"):
                return self._targets[base], unquote(address[len(base) + 1 :])
        raise LookupError(f"nothing is mounted for {address}; mounted: {', '.join(self._targets) or 'nothing'}")


def error_code(response: Response) -> object:
    """The `code` in the body of a reply that reports a failure."""
    if response.status >= 500:
        with suppress(exact_json.JSONError):
            if isinstance(body := exact_json.loads(response.body), dict):
                return body.get("code")
    return None


def _handle(target: Participant | StandIn, name: str, headers: Mapping[str, str], body: bytes) -> Response:
    if not isinstance(target, Participant):
        return _response(*target(name, headers, body))
    if target.is_async:
        return _response(*run_async(target.handle_async(name, headers, body)))
    return _response(*target.handle(name, headers, body))


def _response(status: int, headers: Mapping[str, str], body: bytes) -> Response:
    return wire.response_from(status, {name.lower(): value for name, value in headers.items()}, body)
