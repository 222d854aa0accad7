"""A coordinator on Redis, and what a transaction costs the processes that serve it."""

import contextlib

import psutil

from coordinator.core.transitions import State
from coordinator.store.redis import indexes, rows
from tests.benchmarks.contenders import Contender, Witness
from tests.benchmarks.systems import Server
from tests.support.processes import CoordinatorProcess, wait_until
from tests.support.stored import redis_store


class RedisWitnesses:
    """Stands in for `systems.Store`."""

    def __init__(self, store):
        self._store = store

    def witness(self, state=State.COMMITTED):
        def read():
            wait_until(lambda: not self._store.count("state"), "every stored transaction to finish")
            span = indexes.Span(rows.group(rows.BY_STATE, state))
            return indexes.size_of(self._store, self._store.partitions.by_id, [span])

        return Witness(f"transactions are stored as {state}", read)


def serve_on_redis(bench, url):
    process = CoordinatorProcess(url, env=bench.code_variables)
    process.cwd = bench.options.code
    return Server(bench.start(process), RedisWitnesses(bench.start(redis_store(url))))


def cpu_microseconds(pid):
    """Of a process and its children, living or ended."""
    main, seconds = psutil.Process(pid), 0.0
    for process in (main, *main.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds * 1e6


def metered(contender, meters):
    """Returns the contender, and for each meter a list that gains its growth per transaction in each turn."""
    samples = [[] for _ in meters]

    def drive(seconds):
        before = [meter() for meter in meters]
        result = contender.drive(seconds)
        for kept, meter, earlier in zip(samples, meters, before, strict=True):
            kept.append((meter() - earlier) / result.count)
        return result

    return Contender(contender.name, drive, contender.witnesses), samples
