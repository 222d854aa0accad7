"""Two-branch TCC on SQLite, against DBOS and the forwarder.

wrk posts transactions with 100-byte payloads to `tcc serve`, from 64 callers and then from one. The targets are for one
worker, the default. The forwarder gets the same requests. DBOS makes the same four calls as durable steps, called
directly by 64 threads or tasks, whichever is faster in a trial. The targets are set against its default SQLite set-up;
it is also shown on a file that was switched to WAL, which is as durable. Memory is the worker's peak resident size.
"""

import sqlalchemy as sa

from tests.benchmarks import systems, workloads
from tests.benchmarks.figures import Figure


def run(bench):
    participants = bench.participants()
    workload = workloads.tcc(participants.urls)
    coordinator, forwarder = systems.serve(bench), systems.forwarder(bench)
    dbos = systems.Dbos(bench, "tcc", participants)
    with_wal = systems.Store(bench.sqlite())
    with_wal.scalar(sa.text("PRAGMA journal_mode=WAL"))
    dbos_with_wal = systems.Dbos(bench, "tcc", participants, with_wal.url)

    ours, on_both_cores, ceiling, theirs, theirs_with_wal = rates = bench.rates(
        coordinator.under_wrk("tcc serve", workload, participants),
        systems.serve(bench, workers=2).under_wrk("tcc serve, two workers", workload, participants),
        forwarder.under_wrk("Forwarder, no store", workload, participants),
        dbos.contender("DBOS"),
        dbos_with_wal.contender("DBOS with WAL"),
    )
    yield from rates
    yield ours.over(theirs, at_least=50)
    yield on_both_cores.over(theirs)
    yield ours.over(theirs_with_wal)
    yield ours.over(ceiling, at_least=0.6)
    yield Figure("Peak memory of the worker", "MB", [coordinator.peak_megabytes()], at_most=150)

    ours, _, theirs = latencies = bench.latencies(
        coordinator.under_wrk("tcc serve, one caller", workload, participants, callers=1),
        forwarder.under_wrk("Forwarder, no store, one caller", workload, participants, callers=1),
        dbos.contender("DBOS, one caller", callers=1),
    )
    yield from latencies
    yield ours.over(theirs, at_most=0.1)
