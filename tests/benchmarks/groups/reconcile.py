"""`tcc reconcile` over 1,000,000 barrier rows, and a restart that has to ask about 1,000 undecided transactions.

The participant is a Flask app under gunicorn. One row in a thousand is an open hold, and the rest are finished. The
memory is the peak of each process, after a scan of a tenth of the rows and after one of all. The restart is timed from
launching `tcc serve` until every transaction has been asked about and cancelled.
"""

import time

import flask
import sqlalchemy as sa

from tcc import Branch, Participant
from tests.benchmarks import systems
from tests.benchmarks.figures import Figure, WrongResult
from tests.support.processes import Gunicorn, run_tcc, wait_until

ROWS_PER_HOLD = 1000
TIMEOUT_SECONDS = 20


def participant_app(database):
    participant, app = Participant("stock", sa.create_engine(database)), flask.Flask("stock")
    for register in (participant.try_, participant.cancel):
        register(lambda session, branch: None)
    participant.create_tables()
    app.register_blueprint(participant.blueprint(), url_prefix="/stock")
    return app


def run(bench):
    database, count = bench.chosen_database(), bench.options.rows
    stock = systems.Server(bench.start(Gunicorn(f"{__name__}:participant_app({database!r})", "--threads", 8)))
    server, url = systems.serve(bench), f"{stock.url}/stock"
    wait_until(lambda: run_tcc("reconcile", url, "--url", server.url).returncode == 0, "the participant")
    for first, end in (0, count // 10), (count // 10, count):
        _fill(database, range(first, end))
        began = time.perf_counter()
        findings = run_tcc("reconcile", url, "--json", "--url", server.url).stdout.count("\n")
        yield Figure(f"Scanning {end:,} rows", "/s", [end / (time.perf_counter() - began)])
        if findings != end // ROWS_PER_HOLD:
            raise WrongResult(f"{end} rows gave {findings} findings")
        for name, one in ("coordinator", server), ("participant", stock):
            yield Figure(f"Peak memory of the {name} after {end:,} rows", "MB", [one.peak_megabytes()])
    yield _restart(server, url, count // 1000)


def _fill(database, numbers):
    engine = sa.create_engine(database)
    table = sa.Table("tcc_barrier", sa.MetaData(), autoload_with=engine)
    same = {"run": "r", "branch": "stock", "participant": "stock", "is_saga": False, "payload_hash": ""}
    for start in range(0, len(numbers), 10_000):
        rows = [
            same
            | {"transaction_id": f"t{n:09}", "started_ms": n, "state": "confirmed" if n % ROWS_PER_HOLD else "tried"}
            for n in numbers[start : start + 10_000]
        ]
        with engine.begin() as connection:
            connection.execute(table.insert(), rows)


def _restart(server, url, count):
    for _ in range(count):
        server.process.client.submit([Branch("stock", url)], open=True, timeout=TIMEOUT_SECONDS)
    server.process.stop()
    waiting = server.store.count("running")
    time.sleep(TIMEOUT_SECONDS)
    began = time.perf_counter()
    server.process.start()
    wait_until(server.store.is_settled, "the transactions to abort")
    return Figure(f"Restart with {waiting:,} undecided", "s", [time.perf_counter() - began])
