"""Where the program's own code runs: never on the engine's loop, which it could block or wait for."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from tcc.loops import run_on_thread

T = TypeVar("T")

_last_waiter: dict[Hashable, threading.Lock] = {}
_waiters_lock = threading.Lock()


def _forget_waiters() -> None:
    global _waiters_lock
    _last_waiter.clear()
    _waiters_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_waiters)


class KeyedLock:
    """A process-wide lock on one key. It is granted in the order in which the objects were made."""

    def __init__(self, key: Hashable) -> None:
        self._key = key
        self._held = threading.Lock()  # The next waiter takes it.
        self._held.acquire()
        with _waiters_lock:
            self._previous = _last_waiter.get(key)
            _last_waiter[key] = self._held

    def __enter__(self) -> None:
        if self._previous is not None:
            self._previous.acquire()

    def __exit__(self, *_: object) -> None:
        with _waiters_lock:
            if _last_waiter.get(self._key) is self._held:
                del _last_waiter[self._key]
        self._held.release()


class Loops:
    """Async functions share one event loop, so that they can share connection pools.

    While that loop is blocked in a call to the coordinator, the functions that it waits for get a spare one.
    """

    def __init__(self, given: asyncio.AbstractEventLoop | None) -> None:
        self._given = [given] if given else []
        self._own: list[asyncio.AbstractEventLoop] = []
        self._blocked: set[asyncio.AbstractEventLoop] = set()
        self._lock = threading.Lock()
        self._process = os.getpid()

    def leave_inherited(self) -> None:
        """Forgets the parent process's loops, whose threads do not survive a fork."""
        if self._process != os.getpid():
            self._given, self._own, self._lock, self._process = [], [], threading.Lock(), os.getpid()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a function of either kind from a worker thread, and waits for its end."""
        returned = function(*arguments)
        if not inspect.isawaitable(returned):
            return returned
        returned, error = self._run(_outcome(returned))
        if error is not None:
            raise error
        return returned

    @contextmanager
    def blocking(self) -> Iterator[None]:
        """Marks the current loop as blocked while its thread waits for the coordinator."""
        loop = None
        with suppress(RuntimeError):
            self._blocked.add(loop := asyncio.get_running_loop())
        try:
            yield
        finally:
            self._blocked.discard(loop)

    def close(self) -> None:
        """Stops each loop once the functions on it have ended."""
        for loop in self._own:
            asyncio.run_coroutine_threadsafe(_stop_when_idle(), loop)

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._free_loop()).result()

    def _free_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            for loop in (*self._given, *self._own):
                if loop not in self._blocked and not loop.is_closed():
                    return loop
            self._own.append(loop := run_on_thread(asyncio.new_event_loop(), "tcc-async-steps"))
            return loop


async def _outcome(work: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await work, None
    except BaseException as error:  # SystemExit would stop the loop, and every other step on it.
        return None, error


async def _stop_when_idle() -> None:
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(others)
    loop = asyncio.get_running_loop()
    loop.call_soon(loop.stop)
