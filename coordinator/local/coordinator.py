"""The client's methods, answered by an engine on a thread of this process."""

import asyncio
import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from coordinator.addresses import host_of
from coordinator.background import BackgroundRuntime
from coordinator.local import use_cases
from coordinator.local.client import LocalClient, step_caller
from coordinator.local.transport import LocalTransport
from coordinator.local.workers import Loops
from coordinator.settings import SettingsError, load_settings
from coordinator.store.interface import Store
from coordinator.store.opening import location_of
from coordinator.transports import Transport
from tcc import arguments
from tcc.client import Reply
from tcc.client.exchange import Flow, Send

if TYPE_CHECKING:
    import flask

T = TypeVar("T")

IN_MEMORY = "sqlite://"

log = logging.getLogger("tcc.local")


class Coordinator(LocalClient):
    """A coordinator inside this process, with no server. With no `database` it keeps nothing: that is for tests.

    `loop` is the event loop for async steps, by default one of the coordinator's own. Any other keyword is a setting.
    """

    def __init__(
        self, database: str | None = None, *, loop: asyncio.AbstractEventLoop | None = None, **settings: Any
    ) -> None:
        arguments.require("loop", loop, asyncio.AbstractEventLoop | None, "an event loop")
        super().__init__("http://in-process")
        self._settings = load_settings(database=IN_MEMORY if database is None else database, **settings)
        self._given_settings = settings
        self._loops = Loops(loop)
        self._opening = threading.Lock()
        self._background = None if database is None else self._new_runtime()

    def __repr__(self) -> str:
        database = self._settings.database
        return f"Coordinator({'in memory, keeps nothing' if database == IN_MEMORY else location_of(database)})"

    def init_app(self, app: "flask.Flask") -> None:
        """Run every step in the app's context. With no database so far, use the one in `app.config["TCC_DATABASE"]`."""
        arguments.require_app(app)
        database = app.config.get("TCC_DATABASE")
        if self._settings.database == IN_MEMORY:
            if not database and not app.testing:
                raise SettingsError('set app.config["TCC_DATABASE"]: with no database the coordinator keeps nothing')
            if database and database != IN_MEMORY and self._background is not None:
                raise SettingsError("the coordinator was used before init_app, so it runs in memory; use it only after")
        super().init_app(app)
        if database and self._background is None:
            self._settings = load_settings(database=database, **self._given_settings)
            self._background = self._new_runtime()

    def exchange(self, method: str, path: str, body: bytes | None, timeout: float) -> Reply:
        """Answer `request()`, the one method that names a URL. No other method loads the API."""
        from coordinator.api import dispatch, routes

        headers = {name.lower(): value for name, value in self._headers().items()}
        respond = partial(dispatch.respond_to, routes.router, method, path, headers, body or b"")
        response = self._open().call(lambda runtime: respond(runtime.engine))
        return Reply(response.status, dict(response.headers), response.body)

    def add_jobs(self, scheduler: Any) -> None:
        """Let an APScheduler scheduler, or Flask-APScheduler's, run the retries, the purge and the other jobs."""
        self._open().add_jobs(scheduler)

    def close(self) -> None:
        """Let running steps end, for up to 12 seconds, and leave the rest to the next start or another process."""
        if self._background is not None:
            self._background.close()

    def _send(self, request: Send) -> Reply | bytes:
        if (use_case := request.use_case) is None:
            return super()._send(request)
        body, headers = request.body or b"", self._headers()
        return self._open().call(lambda runtime: use_cases.answer(runtime.engine, use_case, body, headers))

    def drive(self, flow: Flow[T]) -> T:
        with self._loops.blocking(), self._call_slot_released():
            return super().drive(flow)

    @contextmanager
    def _call_slot_released(self) -> Iterator[None]:
        """Frees the calling step's in-flight slot, which the steps that it waits for may need."""
        owner, call = step_caller.get() or (None, None)
        if call is None or not isinstance(owner, Coordinator):
            yield
            return
        engine = owner._open().runtime().engine
        count = partial(engine.dispatcher.count_in_flight, host_of(call.url), call.branch.plan.depth)
        engine.loop.call_soon_threadsafe(count, -1)
        try:
            yield
        finally:
            if not engine.loop.is_closed():
                engine.loop.call_soon_threadsafe(count, 1)

    def _open(self) -> BackgroundRuntime:
        if self._background is None:
            with self._opening:
                if self._background is None:
                    log.warning("this Coordinator has no database: it keeps nothing when the process ends")
                    self._background = self._new_runtime()
        return self._background

    def _new_runtime(self) -> BackgroundRuntime:
        return BackgroundRuntime(self._settings, self._transports, observers=[self._awaited])

    def _store(self) -> Store:
        return self._open().runtime().store

    def _transports(self) -> Mapping[str, Transport]:
        return {"local": LocalTransport(self._registry, self._loops, self._step_context, self._awaited.note_error)}
