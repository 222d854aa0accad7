"""Runs several worker processes, and replaces one that dies."""

import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from tcc.errors import TCCError

CRASH_LOOP_SECONDS = 5.0
SIGNAL_SECONDS = 0.1  # Between two looks for a stop signal.

log = logging.getLogger("tcc.server")


def supervise(work: Callable[[socket.socket], None], sockets: list[socket.socket], stop_seconds: float) -> None:
    """Runs one process for each socket, until SIGTERM or SIGINT. Raises `TCCError` if a worker keeps dying."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))
    workers = [_start(work, one) for one in sockets]
    replaced_at: dict[int, float] = {}
    try:
        while not signals:
            wait([worker.sentinel for worker in workers], SIGNAL_SECONDS)
            for place, worker in enumerate(workers):
                if worker.is_alive() or signals:
                    continue
                if place in replaced_at and time.monotonic() - replaced_at[place] < CRASH_LOOP_SECONDS:
                    raise TCCError("a worker keeps dying; the log says why")
                log.error("a worker ended with status %s, and is replaced", worker.exitcode)
                workers[place], replaced_at[place] = _start(work, sockets[place]), time.monotonic()
    finally:
        for one in sockets:  # Or callers would queue up at a worker that has already stopped.
            one.close()
        for worker in workers:
            worker.terminate()
        deadline = time.monotonic() + stop_seconds
        for worker in workers:
            worker.join(max(deadline - time.monotonic(), 0))
            worker.kill()


def _start(work: Callable[[socket.socket], None], bound: socket.socket) -> BaseProcess:
    worker = multiprocessing.get_context("spawn").Process(target=_work, args=(work, bound))
    worker.start()
    return worker


def _work(work: Callable[[socket.socket], None], bound: socket.socket) -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    work(bound)


def _die_with_parent() -> None:
    """Exits when the parent dies. An orphaned worker would keep the port from the next `tcc serve`."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
