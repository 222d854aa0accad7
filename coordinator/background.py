"""A runtime on a thread of its own, for programs that have no event loop: WSGI servers and scripts."""

import asyncio
import atexit
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar, cast
from weakref import WeakSet

from coordinator.engine import errors
from coordinator.engine.observers import Observer
from coordinator.engine.requests import Caller, current_caller
from coordinator.runtime import Runtime
from coordinator.service import participant_settings
from coordinator.settings import Settings
from coordinator.store.interface import StoreUnavailable
from coordinator.store.opening import open_store
from coordinator.transports import Transport
from tcc.errors import TCCError
from tcc.loops import new_event_loop, run_on_thread

T = TypeVar("T")

# A server that preloads the app forks within this time. Its master then stays idle, and each worker starts its own.
START_DELAY_SECONDS = 1.0
LAST_TASKS_SECONDS = 3.0
CLOSED_CHECK_SECONDS = 1.0

log = logging.getLogger("tcc.runtime")


def call_on_loop(
    runtime: Runtime, work: Callable[[Runtime], Awaitable[T]], has_hung_up: Callable[[], bool] = bool
) -> T:
    """Runs async work on the runtime's loop, from another thread, and waits for it."""
    loop, caller = runtime.engine.loop, Caller()
    ended: SimpleQueue[tuple[T | None, BaseException | None]] = SimpleQueue()  # Cheaper than a concurrent future.
    held: list[asyncio.Task[None]] = []  # The loop holds its tasks only weakly.

    async def run() -> None:
        current_caller.set(caller)
        try:
            ended.put((await work(runtime), None))
        except asyncio.CancelledError:
            ended.put((None, errors.stopped()))
        except BaseException as error:
            ended.put((None, error))

    with suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(lambda: held.append(loop.create_task(run())))
    while not (loop.is_closed() and ended.empty()):  # A closing loop drops the work that it has not begun.
        try:
            result, error = ended.get(timeout=CLOSED_CHECK_SECONDS)
        except Empty:
            if has_hung_up():
                with suppress(RuntimeError):
                    loop.call_soon_threadsafe(caller.hang_up)
            continue
        if error is not None:
            raise error
        return cast(T, result)
    raise errors.stopped()


async def _stop(runtime: Runtime) -> None:
    """Stops the runtime, then gives the remaining tasks a moment to end, because other threads wait for them."""
    await runtime.stop()
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        _, late = await asyncio.wait(others, timeout=LAST_TASKS_SECONDS)
        for task in late:
            task.cancel()
        await asyncio.gather(*late, return_exceptions=True)


class BackgroundRuntime:
    """Starts at its first use, or shortly after it is made: recovery does not wait for a request."""

    def __init__(
        self,
        settings: Settings,
        transports: Callable[[], Mapping[str, Transport]] = dict,
        is_server: bool = False,
        observers: Sequence[Observer] = (),
    ) -> None:
        self.settings = settings
        self._transports = transports  # Called at each start, on the new loop.
        participant_settings.read(settings)  # A fault is raised here, and not later on the thread.
        self._observers = observers
        self._store = open_store(settings, is_server)
        self._runtime: Runtime | None = None
        self._inherited: list[Any] = []  # The parent's, which a forked child must neither use nor close.
        self._is_closed = False
        self._lock = threading.Lock()
        self._start_later()
        _instances.add(self)

    def runtime(self) -> Runtime:
        if (runtime := self._runtime) is None:
            with self._lock:
                if self._is_closed:
                    raise errors.unavailable("the coordinator is closed")
                runtime = self._runtime = self._runtime or self._start()
        return runtime

    def call(self, work: Callable[[Runtime], Awaitable[T]]) -> T:
        return call_on_loop(self.runtime(), work)

    def add_jobs(self, scheduler: Any) -> None:
        """Lets an APScheduler scheduler, or Flask-APScheduler's, run the retries, the purge and the other jobs."""
        self.runtime().scheduler.lend_to(getattr(scheduler, "scheduler", scheduler))

    def close(self) -> None:
        """Drains, and leaves unfinished work to the next start or to other coordinators."""
        with self._lock:
            self._timer.cancel()
            runtime, self._runtime, self._is_closed = self._runtime, None, True
        if runtime is None:
            self._store.close()
        else:
            call_on_loop(runtime, _stop)
            runtime.engine.loop.call_soon_threadsafe(runtime.engine.loop.stop)

    def _start_later(self) -> None:
        self._timer = threading.Timer(START_DELAY_SECONDS, self._start_on_timer)
        self._timer.daemon = True
        self._timer.start()

    def _start_on_timer(self) -> None:
        try:
            if not self._is_closed:
                self.runtime()
        except StoreUnavailable as error:
            log.error("the coordinator cannot start yet: %s", error)
            self._start_later()
        except TCCError as error:
            log.error("the coordinator cannot start: %s", error)

    def _start(self) -> Runtime:
        async def start() -> Runtime:
            runtime = Runtime(self.settings, self._store, self._transports(), self._observers)
            try:
                await runtime.start()
            except Exception:
                await runtime.stop()
                raise
            return runtime

        loop = run_on_thread(new_event_loop(), "tcc-engine")
        try:
            return asyncio.run_coroutine_threadsafe(start(), loop).result()
        except Exception:
            loop.call_soon_threadsafe(loop.stop)
            raise

    def _after_fork_in_child(self) -> None:
        if not self._is_closed:
            self._inherited.append(self._runtime)
            self._runtime = None
            self._store = self._store.for_forked_child()
            self._lock = threading.Lock()
            self._start_later()


_instances: WeakSet[BackgroundRuntime] = WeakSet()


def _for_each(action: Callable[[BackgroundRuntime], None]) -> Callable[[], None]:
    def run() -> None:
        for instance in list(_instances):
            action(instance)

    return run


atexit.register(_for_each(BackgroundRuntime.close))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_for_each(lambda instance: instance._timer.cancel()),
        after_in_child=_for_each(BackgroundRuntime._after_fork_in_child),
    )
