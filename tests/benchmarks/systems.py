"""The systems under test, and what can be read from their stores and their processes."""

import re
import sys
from functools import partial
from pathlib import Path

import psutil
import sqlalchemy as sa

from coordinator.core.transitions import UNFINISHED
from coordinator.store.sql.tables import transactions
from tests.benchmarks.callers import Callers
from tests.benchmarks.contenders import Contender, Witness
from tests.benchmarks.fill import fill
from tests.benchmarks.load import wrk
from tests.support.ports import free_port
from tests.support.processes import ROOT, CoordinatorProcess, Gunicorn, Process, wait_until

CALLERS = 64
DBOS_CALLS = {"tcc": 4, "saga": 2, "local": 0}
TRIAL_SECONDS = 0.5
_GUNICORN_OPTIONS = ("--threads", CALLERS, "--keep-alive", 120)


class Store:
    """A coordinator's database, read from outside."""

    def __init__(self, url):
        self.url = url
        self._engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")

    def count(self, *states):
        return self.scalar(sa.select(sa.func.count()).where(transactions.c.state.in_(states)))

    def is_settled(self):
        return self.scalar(sa.select(transactions.c.id).where(transactions.c.state.in_(UNFINISHED)).limit(1)) is None

    def scalar(self, query):
        with self._engine.connect() as connection:
            return connection.scalar(query)

    def fill(self, count, kind, participants):
        fill(self.url, count, kind, participants.urls)
        if self._engine.dialect.name == "postgresql":  # Or autovacuum would do it in the middle of a round.
            with self._engine.connect() as connection:
                connection.exec_driver_sql("VACUUM ANALYZE")

    def witness(self, state="committed"):
        def read():
            wait_until(self.is_settled, "every stored transaction to finish")
            return self.count(state)

        return Witness(f"transactions are stored as {state}", read)


class Server:
    """A process that takes transactions over HTTP."""

    def __init__(self, process, store=None):
        self.process, self.store, self.url = process, store, process.url

    def witnesses(self, workload, participants):
        stored = [self.store.witness(workload.state)] if self.store else []
        return stored + ([participants.witness(workload.calls)] if participants else [])

    def under_wrk(self, name, workload, participants, callers=CALLERS, random_ids=False):
        drive = partial(wrk, self.url, workload, callers, random_ids=random_ids)
        return Contender(name, drive, self.witnesses(workload, participants))

    def under_callers(self, name, callers, function, witnessed_as, participants):
        """Load from Python, which has to leave the same traces as the workload `witnessed_as`."""
        return Contender(name, partial(callers.drive, function, CALLERS), self.witnesses(witnessed_as, participants))

    def peak_megabytes(self):
        """The most resident memory that any one of its processes has had."""
        main = psutil.Process(self.process.pid)
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in (main, *main.children(True)))
        return max(int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) for status in statuses) * 1024 / 1e6


def serve(bench, database=None, launcher=None, **settings):
    """`tcc serve`, with its defaults unless told otherwise. `launcher` replaces the words that run `tcc`."""
    process = CoordinatorProcess(database or bench.sqlite(), env=bench.code_variables, **settings)
    if launcher:
        process.command[: process.command.index("serve")] = launcher
    process.cwd = bench.options.code
    return Server(bench.start(process), Store(process.database))


def gunicorn(bench, workers=1):
    database = bench.sqlite()
    settings = {"TCC_DATABASE": database, "TCC_NO_TOKEN": "true"}
    process = Gunicorn("coordinator:create_app()", *_GUNICORN_OPTIONS, "--workers", workers, env=settings)
    return Server(bench.start(process), Store(database))


def empty_flask_app(bench):
    return Server(bench.start(Gunicorn("tests.benchmarks.empty_app:app", *_GUNICORN_OPTIONS)))


def forwarder(bench):
    port = free_port()
    return Server(bench.start(Process([sys.executable, "-m", "tests.benchmarks.forwarder", port], port=port, cwd=ROOT)))


def python_callers(bench, prepare, *arguments):
    callers = bench.start(Callers(prepare, *arguments))
    callers.wait_ready()
    return callers


class Dbos:
    """One of the workflows of `dbos_workflows`, on a database of its own."""

    def __init__(self, bench, workflow, participants=None, database=None):
        store = Store(database or bench.sqlite())
        self._callers = python_callers(bench, _launch_dbos, store.url, workflow, participants and participants.urls)
        table = "workflow_status" if store.url.startswith("sqlite") else "dbos.workflow_status"
        successes = sa.text(f"SELECT count(*) FROM {table} WHERE status = 'SUCCESS'")
        self._witnesses = [Witness("workflows are stored as successes", partial(store.scalar, successes))]
        if participants:
            self._witnesses.append(participants.witness(DBOS_CALLS[workflow]))

    def contender(self, name, callers=CALLERS):
        """In whichever form is the faster in a short trial."""
        forms = [
            Contender(f"{name} ({form})", partial(self._callers.drive, form, callers), self._witnesses)
            for form in ("blocking", "async")
        ]
        for form in ("blocking", "async"):
            self._callers.drive(form, 1, 0)
        return max(forms, key=lambda form: form.measure(TRIAL_SECONDS).rate)


def _launch_dbos(*arguments):
    from tests.benchmarks.dbos_workflows import launch  # Only the child process loads DBOS.

    return launch(*arguments)
