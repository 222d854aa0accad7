"""Load from Python: threads or tasks that call one function over and over, in a process of their own."""

import asyncio
import inspect
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import uvloop

from tests.benchmarks.figures import Round

LAST_REPLY_SECONDS = 120

_functions = {}  # In the child process.


class Callers:
    """A context manager. The child runs `prepare(*arguments)`, which returns its functions by name.

    Each function performs one transaction, and raises unless that ended as it should.
    """

    def __init__(self, prepare, *arguments):
        self._preparation = (prepare, arguments)

    def __enter__(self):
        self._pool = multiprocessing.get_context("spawn").Pool(1)
        self._prepared = self._pool.apply_async(_prepare, self._preparation)
        return self

    def __exit__(self, *_):
        self._pool.terminate()
        self._pool.join()

    def wait_ready(self):
        self._prepared.get(LAST_REPLY_SECONDS)

    def drive(self, function, callers, seconds):
        return self._pool.apply_async(_drive, (function, callers, seconds)).get(seconds + LAST_REPLY_SECONDS)


def _prepare(prepare, arguments):
    _functions.update(prepare(*arguments))


@cache
def _loop():
    return uvloop.new_event_loop()


def _drive(name, callers, seconds):
    function, latencies = _functions[name], []
    began = time.perf_counter()

    def call():
        while (asked := time.perf_counter()) - began < seconds or not latencies:
            function()
            latencies.append(time.perf_counter() - asked)

    async def call_async():
        while (asked := time.perf_counter()) - began < seconds or not latencies:
            await function()
            latencies.append(time.perf_counter() - asked)

    async def call_together():
        await asyncio.gather(*(call_async() for _ in range(callers)))

    if inspect.iscoroutinefunction(function):
        _loop().run_until_complete(call_together())
    else:
        with ThreadPoolExecutor(callers) as threads:
            for caller in [threads.submit(call) for _ in range(callers)]:
                caller.result()
    return Round.timed(latencies, time.perf_counter() - began)
