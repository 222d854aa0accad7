"""Runs the front, in this process or in several, and the retry jobs with no front."""

import asyncio
import ctypes
import gc
import logging
import platform
import signal
import socket
from collections.abc import Callable
from functools import partial

from coordinator import logs, open_files
from coordinator.runtime import DRAIN_SECONDS, Runtime
from coordinator.scheduler import once
from coordinator.scheduler.job import Outcome
from coordinator.settings import Settings, SettingsError
from coordinator.store.interface import Store
from coordinator.store.opening import open_store
from coordinator.transports.guard import is_loopback
from coordinator.web import listener, workers
from coordinator.web.front import Front
from tcc.errors import TCCError
from tcc.loops import new_event_loop

_MALLOC_OPTIONS = {-3: 128 * 1024, -1: 2 * 1024 * 1024}  # M_MMAP_THRESHOLD and M_TRIM_THRESHOLD.

log = logging.getLogger("tcc.server")


def serve(settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT. Raises a `TCCError` of one line if it cannot start."""
    if not (settings.token or settings.allow_anyone or is_loopback(settings.host)):
        raise SettingsError(f"listening on {settings.host} needs a token: set TCC_TOKEN, or listen on 127.0.0.1")
    sockets = listener.bind(settings)
    if settings.workers == 1:
        _run(settings, sockets[0])
        return
    logs.configure(settings)
    _open_durable_store(settings).close()
    _announce(settings)
    workers.supervise(partial(_run, settings, is_worker=True), sockets, 3 * DRAIN_SECONDS)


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


def _run(settings: Settings, bound: socket.socket | None, is_worker: bool = False) -> None:
    logs.configure(settings)
    open_files.raise_limit()
    database = open_store(settings) if is_worker else _open_durable_store(settings)

    async def run() -> None:
        stop = asyncio.Event()
        _on_stop_signal(stop.set)
        runtime = Runtime(settings, database)
        _prepare_process()
        await runtime.start()
        server = bound and listener.Listener(settings, bound, Front(runtime).respond)
        if not is_worker:
            _announce(settings) if server else log.info("running the retry jobs")
        await stop.wait()
        log.info("draining")
        await runtime.stop()
        if server:
            await server.close()

    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(run())


def _open_durable_store(settings: Settings) -> Store:
    database = open_store(settings, is_server=True)
    if database.is_memory:
        raise SettingsError("a database in memory would forget unfinished transactions; name a file: sqlite:///tcc.db")
    return database


def _prepare_process() -> None:
    if platform.libc_ver()[0] == "glibc":  # It would keep the largest buffers for reuse, once for each thread.
        for option, size in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


def _announce(settings: Settings) -> None:
    log.info("listening on %s; the console is at /console/", settings.own_url)
