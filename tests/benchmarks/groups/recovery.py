"""A backlog of 100,000 unfinished transactions after a restart.

Each is a two-branch TCC transaction that was decided while its participants were down, and still needs both confirms.
The time runs from launching `tcc serve` until the store shows none unfinished, and is taken once. The peak rate of new
transactions, with 64 callers on another store, is taken before and after.
"""

import time

from tests.benchmarks import systems, workloads
from tests.benchmarks.figures import Figure, WrongResult
from tests.support.processes import wait_until

SLOWEST_RATE = 200  # Transactions a second, below which the drain counts as failed.


def run(bench):
    participants, count = bench.participants(), bench.options.rows // 10
    store = systems.Store(bench.chosen_database())
    store.fill(count, "committing", participants)
    fresh = systems.serve(bench, bench.chosen_database())
    new_ones = fresh.under_wrk("New transactions", workloads.tcc(participants.urls), participants)

    [before] = bench.rates(new_ones, length=0.5)
    calls, began = participants.calls(), time.perf_counter()
    restarted = systems.serve(bench, store.url)
    wait_until(store.is_settled, "the backlog to drain", timeout=60 + count / SLOWEST_RATE)
    drain = Figure(f"Draining {count:,}", "/s", [count / (time.perf_counter() - began)])
    committed, calls = store.count("committed"), participants.calls() - calls
    if committed != count or calls < 2 * count:
        raise WrongResult(f"of {count} transactions {committed} committed, after {calls} confirms")
    [after] = bench.rates(new_ones, length=0.5)

    peak = Figure(new_ones.name, "/s", before.samples + after.samples)
    yield from (drain, peak, Figure(f"{drain.name} ÷ {peak.name}", "×", [drain.median / peak.median], at_least=1))
    yield Figure("Peak memory while draining", "MB", [restarted.peak_megabytes()], at_most=300)
