"""The base of relays and consumers: threads that each repeat a job until they are stopped, also after errors."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterable
from typing import Self

from sqlalchemy.exc import DBAPIError

from tcc import arguments, sql
from tcc.backoff import backoff
from tcc.errors import TCCError
from tcc.redact import safe_traceback

log = logging.getLogger("tcc.events")

# A job does a bounded piece of work, and returns how many seconds to wait before it runs again.
Job = Callable[[], float]

STOP_SECONDS = 10


class Worker:
    """Runs between `start()` and `stop()`, or inside a `with` block. Start it after a fork, never before."""

    def __init__(self, label: str) -> None:
        self.label = label
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self) -> Self:
        if self._threads:
            raise RuntimeError(f"{self.label} is already running")
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=[job, self._stopping], name=self.label, daemon=True)
            for job in self._open()
        ]
        for thread in self._threads:
            thread.start()
        return self

    def stop(self) -> None:
        """Finish the work in progress and leave the rest for the next start."""
        threads, self._threads = self._threads, []
        self._stopping.set()
        if threads:
            self._wake()
            deadline = time.monotonic() + STOP_SECONDS
            for thread in threads:
                thread.join(deadline - time.monotonic())
            self._close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _open(self) -> Iterable[Job]:
        """Prepare to start, and return the jobs to repeat. Each gets its own thread."""
        raise NotImplementedError

    def _wake(self) -> None:
        """Wake the jobs that are blocked while they wait for work."""

    def _close(self) -> None:
        raise NotImplementedError

    def _repeat(self, job: Job, stopping: threading.Event) -> None:
        failures = 0
        while not stopping.is_set():
            try:
                pause, failures = job(), 0
            except Exception as error:
                failures += 1
                pause = self._report(error, failures)
            if pause:
                stopping.wait(pause)

    def _report(self, error: Exception, failures: int) -> float:
        """Log the 1st, 2nd, 4th, 8th... failure, and return the seconds to wait."""
        if failures & (failures - 1) == 0:
            log.warning("%s will try again: %s", self.label, _loggable(error))
        return backoff(failures, 0.1, 2)


def run(*workers: Worker) -> None:
    """Run the workers until SIGTERM or Ctrl-C. For the main thread of a process that does nothing else."""
    for worker in workers:
        arguments.require("each worker", worker, Worker, "a Subscriber, a Relay or a QueueServer")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for worker in workers:
            worker.start()
        threading.Event().wait()
    except KeyboardInterrupt:
        pass
    finally:
        signal.signal(signal.SIGTERM, previous)
        for worker in workers:
            worker.stop()


def _loggable(error: Exception) -> str:
    """Describe the error for the log. Most messages, a database's too, are left out: they may quote user data."""
    is_about_connecting = isinstance(error, DBAPIError) and (error.statement is None or error.connection_invalidated)
    if isinstance(error, TCCError) or is_about_connecting:
        return repr(describe(error))
    # These load the ORM, which a coordinator does not need.
    from tcc import failures
    from tcc.events.tables import TABLES

    if sql.is_missing_table(error, *TABLES):
        return "the tables of the outbox or the inbox are missing; call events.create_tables(), or run the migration"
    return failures.describe(error) if isinstance(error, DBAPIError) else safe_traceback(error)


def describe(error: BaseException) -> str:
    """Describe the error in full, to be stored with its message. It may quote the payload, so do not log it."""
    if isinstance(error, DBAPIError) and error.orig is not None:
        error = error.orig  # SQLAlchemy's own text repeats the statement's parameters.
    return str(error) if isinstance(error, TCCError) else f"{type(error).__name__}: {error}"
