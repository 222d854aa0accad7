"""An event loop on virtual time. It does no I/O, and runs the same callbacks in the same order every time."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from heapq import heappop, heappush
from itertools import count
from typing import Any, TypeVar, cast

T = TypeVar("T")

_process: ContextVar["Process | None"] = ContextVar("process", default=None)


class Callback:
    """What asyncio calls a handle."""

    __slots__ = ("args", "context", "function")

    def __init__(self, function: Callable[..., object], args: tuple[Any, ...], context: Context | None) -> None:
        self.function: Callable[..., object] | None = function
        self.args = args
        self.context = copy_context() if context is None else context

    def cancel(self) -> None:
        self.function = None


class Process:
    """Whatever is started in its context, and whatever that starts in turn, stops when it is paused or killed."""

    def __init__(self, loop: "VirtualLoop") -> None:
        self.is_running = self.is_alive = True
        self.held: list[Callback] = []
        self._loop = loop

    def context(self) -> Context:
        context = Context()
        context.run(_process.set, self)
        return context

    def pause(self) -> None:
        self.is_running = False

    def resume(self) -> None:
        self.is_running = self.is_alive
        held, self.held = self.held, []
        self._loop.ready.extend(held)

    def kill(self) -> None:
        self.is_running = self.is_alive = False


class VirtualLoop:
    """Only as much of a loop as futures, tasks and sleeps need."""

    def __init__(self) -> None:
        self.ready: deque[Callback] = deque()
        self._as_loop = cast(asyncio.AbstractEventLoop, self)
        self._now = 0.0
        self._timers: list[tuple[float, int, Callback]] = []
        self._order = count()
        self._tasks: list[asyncio.Task[Any]] = []
        self._error: BaseException | None = None

    def run(self, until: Callable[[], object], deadline: float = math.inf) -> bool:
        """Runs until the condition holds, which is True, or until the deadline. Raises what was given to `fail`."""
        with _as_running(self._as_loop):
            while True:
                self._run_ready()
                if until():
                    return True
                if not self._move_to_next_timer(deadline):
                    return False

    def fail(self, error: BaseException) -> None:
        """Ends `run` with this error, from code whose caller would swallow it."""
        self._error = self._error or error

    def start(self, work: Coroutine[Any, Any, T], process: Process | None = None) -> "asyncio.Task[T]":
        """A task of the given process or of none, whoever starts it. An exception in it ends `run`."""
        task = self.create_task(work, context=process.context() if process else Context())
        task.add_done_callback(self._check, context=Context())
        return task

    def after(self, seconds: float, function: Callable[..., object], *args: Any) -> Callback:
        """A timer that belongs to no process."""
        return self.call_later(seconds, function, *args, context=Context())

    def close(self) -> None:
        for task in self._tasks:
            if coroutine := task.get_coro():
                coroutine.close()
        self._tasks.clear()
        self._timers.clear()
        self.ready.clear()

    # What asyncio calls.

    def time(self) -> float:
        return self._now

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Callback:
        handle = Callback(callback, args, context)
        self.ready.append(handle)
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Context | None = None) -> Callback:
        return self.call_at(self._now + delay, callback, *args, context=context)

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> Callback:
        handle = Callback(callback, args, context)
        heappush(self._timers, (when, next(self._order), handle))
        return handle

    def create_future(self) -> "asyncio.Future[Any]":
        return asyncio.Future(loop=self._as_loop)

    def create_task(self, coro: Any, **options: Any) -> "asyncio.Task[Any]":
        task: asyncio.Task[Any] = asyncio.Task(coro, loop=self._as_loop, **options)
        if len(self._tasks) % 1024 == 1023:
            self._tasks = [known for known in self._tasks if not known.done()]
        self._tasks.append(task)
        return task

    def get_debug(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Only the garbage collector calls it, about the tasks and futures that killed processes leave behind."""

    def _run_ready(self) -> None:
        ready = self.ready
        while ready and self._error is None:
            handle = ready.popleft()
            if handle.function is None:
                continue
            process = handle.context.get(_process)
            if process is None or process.is_running:
                handle.context.run(handle.function, *handle.args)
            elif process.is_alive:
                process.held.append(handle)
        if self._error is not None:
            error, self._error = self._error, None
            raise error

    def _move_to_next_timer(self, deadline: float) -> bool:
        timers = self._timers
        while timers and timers[0][0] <= deadline:
            when, _, handle = heappop(timers)
            if handle.function is not None:
                self._now = max(self._now, when)
                self.ready.append(handle)
                return True
        if deadline < math.inf:
            self._now = max(self._now, deadline)
        return False

    def _check(self, task: "asyncio.Task[Any]") -> None:
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)


@contextmanager
def _as_running(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Sets aside the loop and the task of an async test. From Python 3.14 a thread has only one current task."""
    outer = asyncio._get_running_loop()
    task = asyncio.current_task() if outer else None
    if task:
        asyncio._leave_task(task.get_loop(), task)
    asyncio._set_running_loop(loop)
    try:
        yield
    finally:
        asyncio._set_running_loop(outer)
        if task:
            asyncio._enter_task(task.get_loop(), task)
