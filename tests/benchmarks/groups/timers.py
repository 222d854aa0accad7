"""100,000 sagas whose sleeps end within one second, on a coordinator that is running.

Each has charged, and has one step left. The time runs from the end of the first sleep until the store shows none
unfinished, and is taken once. The rate of new two-step sagas, with 64 callers on another store, is taken before and
after. Lateness is that of 20 sleeps of 3 to 4 seconds on the idle coordinator, up to the start of the next step.
"""

import time
from datetime import datetime

from coordinator.core.model import Plan
from tcc import Sleep, Step
from tests.benchmarks import systems, workloads
from tests.benchmarks.figures import Figure, WrongResult
from tests.benchmarks.fill import fill_paused
from tests.support.processes import wait_until

SLOWEST_RATE = 200  # Sagas a second, below which the drain counts as failed.
FILL_RATE = 8000  # The sleeps are long enough to store them all at this rate.


def run(bench):
    participants, count = bench.participants(), bench.options.rows // 10
    fresh, server = (systems.serve(bench, bench.chosen_database()) for _ in range(2))
    new_ones = fresh.under_wrk("New sagas", workloads.saga(participants.urls), participants)

    [before] = bench.rates(new_ones, length=0.5)
    calls, began, seconds = participants.calls(), time.time() + 1, min(2 + count / FILL_RATE, 90)
    fill_paused(server.store.url, count, participants.urls, Plan("cool", sleep=seconds), began)
    first_due = began - 1 + seconds
    time.sleep(max(first_due - time.time(), 0))
    wait_until(server.store.is_settled, "the timers to drain", timeout=60 + count / SLOWEST_RATE)
    drain = Figure(f"Draining {count:,} timers", "/s", [count / (time.time() - first_due)])
    committed, calls = server.store.count("committed"), participants.calls() - calls
    if committed != count or calls < count:
        raise WrongResult(f"of {count} sagas {committed} committed, after {calls} calls")
    [after] = bench.rates(new_ones, length=0.5)

    peak = Figure(new_ones.name, "/s", before.samples + after.samples)
    yield from (drain, peak, Figure(f"{drain.name} ÷ {peak.name}", "×", [drain.median / peak.median], at_least=1))
    yield Figure("Peak memory while draining", "MB", [server.peak_megabytes()], at_most=200)
    yield Figure("Worst lateness", "ms", [_worst_lateness(server, participants.urls[0]) * 1000], at_most=1000)


def _worst_lateness(server, url):
    client, sleeps = server.process.client, [3 + number / 20 for number in range(20)]
    ids = [client.submit([Sleep("cool", seconds), Step("ship", url)]).id for seconds in sleeps]
    wait_until(server.store.is_settled, "the sleeps to end")  # A caller that waited would keep its saga in memory.
    starts = [[datetime.fromisoformat(step["started_at"]) for step in client.get(id).raw["branches"]] for id in ids]
    return max((ship - cool).total_seconds() - seconds for (cool, ship), seconds in zip(starts, sleeps, strict=True))
