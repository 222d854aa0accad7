"""Runs the front on granian, in this process or in several, and the retry jobs with no front."""

import asyncio
import ctypes
import gc
import logging
import multiprocessing
import os
import platform
import signal
import socket
import sysconfig
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from granian import Granian
from granian.constants import HTTPModes, SSLProtocols
from granian.server.embed.asyncio import Server as EmbeddedServer

from coordinator import logs, open_files
from coordinator.runtime import DRAIN_SECONDS, Runtime
from coordinator.scheduler import once
from coordinator.scheduler.job import Outcome
from coordinator.settings import Settings, SettingsError
from coordinator.store.interface import Store
from coordinator.store.opening import open_store
from coordinator.transports.guard import is_loopback
from coordinator.web.front import Front
from tcc.errors import TCCError
from tcc.loops import new_event_loop

MAX_CONNECTIONS = 16384
_MALLOC_OPTIONS = {-3: 128 * 1024, -1: 2 * 1024 * 1024}  # M_MMAP_THRESHOLD and M_TRIM_THRESHOLD.

log = logging.getLogger("tcc.server")


def serve(settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT. Raises a `TCCError` of one line if it cannot start."""
    if not (settings.token or settings.allow_anyone or is_loopback(settings.host)):
        raise SettingsError(f"listening on {settings.host} needs a token: set TCC_TOKEN, or listen on 127.0.0.1")
    options = _granian_options(settings)
    if settings.workers == 1:
        _run(settings, options)
        return
    if sysconfig.get_config_var("Py_GIL_DISABLED"):  # granian would run the workers as threads of one process.
        raise SettingsError("several workers need a Python that is not free-threaded; or run `tcc serve` several times")
    logs.configure(settings)
    _open_durable_store(settings).close()
    _announce(settings)
    server = Granian(
        "tcc",
        workers=settings.workers,
        respawn_failed_workers=True,
        workers_kill_timeout=int(3 * DRAIN_SECONDS),
        **options,
    )
    load_worker: Any = partial(_Worker, settings)
    server.serve(target_loader=load_worker, wrap_loader=False)


def work(settings: Settings) -> None:
    _run(settings, None)


def work_once(settings: Settings) -> dict[str, Outcome]:
    """Does what is due, and returns the outcome of each job that ran. SIGTERM and SIGINT end it early."""
    logs.configure(settings)
    open_files.raise_limit()
    store = _open_durable_store(settings)

    async def run() -> dict[str, Outcome]:
        runtime = Runtime(settings, store)
        try:
            await runtime.start(left_out=once.is_run_by_hand)
            working = asyncio.ensure_future(once.run(runtime.engine, runtime.scheduler))
            _on_stop_signal(working.cancel)
            return await working
        except asyncio.CancelledError:
            raise TCCError("stopped by a signal; the next run does the rest") from None
        finally:
            await runtime.stop()

    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(run())


def _on_stop_signal(callback: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(callback))


def _run(settings: Settings, options: dict[str, Any] | None) -> None:
    logs.configure(settings)
    open_files.raise_limit()
    database = _open_durable_store(settings)

    async def run() -> None:
        stop = asyncio.Event()
        _on_stop_signal(stop.set)
        runtime = Runtime(settings, database)
        server = EmbeddedServer(Front(runtime), **options) if options else None
        _prepare_process()
        await runtime.start()
        serving = asyncio.ensure_future(server.serve() if server else stop.wait())
        serving.add_done_callback(lambda _: stop.set())
        _announce(settings) if server else log.info("running the retry jobs")
        await stop.wait()
        log.info("draining")
        await runtime.stop()
        if server:
            server.stop()  # type: ignore[no-untyped-call]
        with suppress(TimeoutError):
            await asyncio.wait_for(serving, 3)

    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(run())


def _open_durable_store(settings: Settings) -> Store:
    database = open_store(settings, is_server=True)
    if database.is_memory:
        raise SettingsError("a database in memory would forget unfinished transactions; name a file: sqlite:///tcc.db")
    return database


class _Worker:
    """The RSGI application of one of several processes."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._stopping: asyncio.Task[None] | None = None

    def __rsgi_init__(self, *_: Any) -> None:
        async def start() -> None:
            logs.configure(self._settings)
            open_files.raise_limit()
            self._runtime = Runtime(self._settings, open_store(self._settings))
            self._front = Front(self._runtime)
            _prepare_process()
            await self._runtime.start()

        threading.Thread(target=_die_with_parent, daemon=True).start()
        loop = asyncio.get_event_loop()
        loop.run_until_complete(start())
        # granian calls `__rsgi_del__` only when every caller has its answer, and it is the drain that answers them.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, partial(self._on_signal, signal.getsignal(number)))

    def __rsgi__(self, scope: Any, protocol: Any) -> Any:
        return self._front(scope, protocol)

    def __rsgi_del__(self, *_: Any) -> None:
        self._runtime.engine.loop.run_until_complete(self._stop())

    def _on_signal(self, granians_handler: Any, *arguments: Any) -> None:
        self._runtime.engine.loop.call_soon_threadsafe(self._stop)
        granians_handler(*arguments)

    def _stop(self) -> "asyncio.Task[None]":
        if self._stopping is None:
            log.info("draining")
            self._stopping = self._runtime.engine.loop.create_task(self._runtime.stop())
        return self._stopping


def _die_with_parent() -> None:
    """Exits when the parent dies. An orphaned worker would share the port with the next `tcc serve`."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _prepare_process() -> None:
    if platform.libc_ver()[0] == "glibc":  # It would keep the largest buffers for reuse, once for each thread.
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


def _announce(settings: Settings) -> None:
    log.info("listening on %s; the console is at /console/", settings.own_url)


def _granian_options(settings: Settings) -> dict[str, Any]:
    options = {
        "address": _free_address(settings.host, settings.port),
        "port": settings.port,
        "http": HTTPModes.http1,
        "websockets": False,
        "backlog": MAX_CONNECTIONS,
        "backpressure": MAX_CONNECTIONS,  # The engine has its own limit, which answers with a problem.
        "log_enabled": False,
    }
    if settings.tls_cert and settings.tls_key:
        certificate, key = Path(settings.tls_cert), Path(settings.tls_key)
        options |= {"ssl_cert": certificate, "ssl_key": key, "ssl_protocol_min": SSLProtocols.tls12}
    return options


def _free_address(host: str, port: int) -> str:
    """Checks that the port is free. granian binds with SO_REUSEPORT, and would silently share a taken port."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host.strip("[]"), port), family=family) as probe:
            return str(probe.getsockname()[0])
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise SettingsError(f"cannot listen on {host}:{port}: {reason}") from None
