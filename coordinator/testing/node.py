"""One coordinator process: the production engine, use cases and routes, with nothing real around them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from coordinator.api import dispatch, routing
from coordinator.core.events import Reply, no_answer
from coordinator.engine.clock import Clock
from coordinator.engine.engine import Engine
from coordinator.engine.supervisor import Supervisor
from coordinator.scheduler import Job, engine_jobs
from coordinator.settings import Settings
from coordinator.store.interface import StoreUnavailable
from coordinator.testing.loop import Process, VirtualLoop
from coordinator.testing.network import LATENCY_SECONDS, CallFailed
from coordinator.testing.store import Commit, Crash, SharedDatabase, SimulatedStore
from coordinator.transports import Request, Response, Transport, UrlError, guard, wire
from coordinator.transports.queue import QueueTransport
from coordinator.web.routes import router

T = TypeVar("T")

_HEADERS: Mapping[str, str] = {"content-type": "application/json", "host": "simulated"}


class StoreDelays(NamedTuple):
    """The time that one piece of blocking work takes to the database and back, in seconds."""

    there: float | None = LATENCY_SECONDS  # None: it never runs.
    back: float = 0.0
    fails_at: float | None = None  # When the node gets an error. Work that runs after that lands late.


class Environment(ABC):
    """What a node needs from its cluster."""

    settings: Settings
    loop: VirtualLoop
    store: SharedDatabase
    local: Transport | None = None  # Knows the `local:` addresses, if the cluster has any.

    @abstractmethod
    async def call(self, node: "Node", request: Request) -> Response | Reply | None:
        """Makes a call, or raises `CallFailed`. Returns None if a broker took it."""

    def store_delays(self, node: "Node", work: Callable[..., object]) -> StoreDelays:
        return StoreDelays()

    def next_commit(self, node: "Node") -> Commit:
        return Commit.DONE

    def writes_quickly(self, node: "Node") -> bool:
        """Says whether the next batch is first tried on the event loop, where it takes no time."""
        return False

    @abstractmethod
    def node_ended(self, node: "Node") -> None: ...
    @abstractmethod
    def keep_ticking(self) -> None: ...


class _StrictSupervisor(Supervisor):
    """Production logs its own bugs and carries on. Here they end the run."""

    def quarantine(self, id: str, error: Exception) -> None:
        cast(VirtualLoop, asyncio.get_running_loop()).fail(error)

    def report_store_error(self, error: Exception) -> None:
        if not isinstance(error, StoreUnavailable | TimeoutError):
            cast(VirtualLoop, asyncio.get_running_loop()).fail(error)


class _Transport(Transport):
    """Stands in for the HTTP or the queue transport, and hands each call to the cluster."""

    def __init__(self, cluster: Environment, node: "Node", is_http: bool) -> None:
        self.has_circuit_breaker = self._is_http = is_http
        self._cluster = cluster
        self._node = node

    def check(self, url: str) -> UrlError | None:
        return guard.url_error(url, self._node.settings.allow_hosts) if self._is_http else QueueTransport.check(url)

    async def send(self, request: Request) -> Reply | None:
        loop = self._cluster.loop
        try:
            response = await self._cluster.call(self._node, request)
            return wire.reply_to(request, response, loop.time()) if isinstance(response, Response) else response
        except CallFailed as failure:
            return no_answer(failure.label, failure.message, sent=failure.sent)
        except Exception as error:  # The dispatcher would take it for a failed call.
            loop.fail(error)
            raise


class _LocalTransport(_Transport):
    """Checks addresses as the real one does, and hands each call to the cluster."""

    def __init__(self, cluster: Environment, node: "Node", real: Transport) -> None:
        super().__init__(cluster, node, is_http=False)
        self._real = real

    def check(self, url: str) -> UrlError | None:
        return self._real.check(url)

    def serves(self, url: str) -> bool:
        return self._real.serves(url)


class Node:
    """To the routes it is the `Runtime`."""

    def __init__(self, cluster: Environment, name: str) -> None:
        self.name = name
        self.settings = cluster.settings
        self.process = Process(cluster.loop)
        self.store = SimulatedStore(cluster.store, partial(cluster.next_commit, self))
        self.is_serving = False
        self._cluster = cluster
        self._loop = cluster.loop
        self._jobs: list[Job] = []
        self._job_due_at: dict[str, float] = {}  # A job that is still running has no entry.
        self._connections: list[asyncio.Future[routing.Response | None]] = []
        self._loop.start(self._boot(), self.process)

    async def answer(self, method: str, path: str, body: bytes) -> routing.Response:
        """Raises `CallFailed` if the node is not there, or dies before it has answered."""
        if not self.is_serving:
            raise CallFailed("cannot connect", "the coordinator is down", sent=False)
        self._cluster.keep_ticking()
        connection = self._loop.create_future()
        self._connections.append(connection)
        self._loop.start(self._respond(connection, method, path, body), self.process)
        reply: routing.Response | None = await connection
        self._connections.remove(connection)
        if reply is None:
            raise CallFailed("broken connection", "the coordinator died")
        return reply

    def crash(self) -> None:
        if self.process.is_alive:
            self.process.kill()
            self.is_serving = False
            for connection in self._connections:
                if not connection.done():
                    connection.set_result(None)
            self._cluster.node_ended(self)

    def shut_down(self, seconds: float) -> None:
        async def drain() -> None:
            await self.engine.drain(seconds)
            self.crash()

        self._loop.start(drain(), self.process)

    def run_jobs(self, is_needed: Callable[[Job], bool]) -> None:
        now = self._loop.time()
        for job in self._jobs:
            if job.name in self._job_due_at and self._job_due_at[job.name] <= now and is_needed(job):
                del self._job_due_at[job.name]
                self._loop.start(self._run(job, now + job.seconds * 0.99), self.process)

    def offload(self, function: Callable[..., T], /, *args: Any) -> "asyncio.Future[T]":
        future: asyncio.Future[T] = self._loop.create_future()
        delays = self._cluster.store_delays(self, function)

        def finish(settle: Callable[[Any], None], value: object) -> None:
            if not future.done():
                settle(value)

        def work() -> None:
            try:
                result = function(*args)
            except Crash:
                self.crash()
            except Exception as error:
                self._loop.call_later(delays.back, finish, future.set_exception, error)
            else:
                self._loop.call_later(delays.back, finish, future.set_result, result)

        if delays.fails_at is not None:
            self._loop.call_later(delays.fails_at, finish, future.set_exception, StoreUnavailable("simulated failure"))
        if delays.there is not None:
            # Work that the node has given up on is in the database's hands, whatever happens to the node.
            (self._loop.call_later if delays.fails_at is None else self._loop.after)(delays.there, work)
        return future

    async def _boot(self) -> None:
        clock, http = Clock(self._loop.time), _Transport(self._cluster, self, is_http=True)
        transports = {"http": http, "https": http, "queue": _Transport(self._cluster, self, is_http=False)}
        if self._cluster.local is not None:
            transports["local"] = _LocalTransport(self._cluster, self, self._cluster.local)
        async_store = self.store.attach_to(self.offload, partial(self._cluster.writes_quickly, self), self.crash)
        supervisor = _StrictSupervisor(self.store, self.offload, clock)
        self.engine = Engine(self.settings, self.store, async_store, self.name, clock, transports, (), supervisor)
        while not self.is_serving:
            with suppress(StoreUnavailable):
                await self.engine.recovery.heartbeat()
                self.is_serving = True
        self._jobs = engine_jobs(self.engine)
        self._job_due_at = {job.name: 0.0 for job in self._jobs}

    async def _run(self, job: Job, next_at: float) -> None:
        with suppress(StoreUnavailable):
            await job.work()
        self._job_due_at[job.name] = next_at

    async def _respond(self, connection: "asyncio.Future[Any]", method: str, path: str, body: bytes) -> None:
        reply = await dispatch.respond_to(router, method, path, _HEADERS, body, self.engine)
        if not connection.done():
            connection.set_result(reply)
