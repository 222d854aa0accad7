"""What a lock costs a two-step saga: the rate, and the coordinator's CPU time, user and system.

Sagas that all need one lock come from 8 callers, and so run one at a time. A lone caller with no lock is their ceiling.
Sagas that seldom meet at a lock, and those with none, come from 64 callers.
"""

from functools import partial

from tests.benchmarks import stores, systems, workloads
from tests.benchmarks.figures import Figure


def run(bench):
    participants, server = bench.participants(), systems.serve(bench, bench.chosen_database())
    works = {
        "One lock for all": (workloads.locking_saga(participants.urls), 8),
        "No lock, one caller": (workloads.saga(participants.urls), 1),
        "One of 10,000 locks": (workloads.locking_saga(participants.urls, 10_000), systems.CALLERS),
        "No lock": (workloads.saga(participants.urls), systems.CALLERS),
    }
    meters = [partial(stores.cpu_microseconds, server.process.pid)]
    metered = [
        stores.metered(server.under_wrk(name, workload, participants, callers), meters)
        for name, (workload, callers) in works.items()
    ]
    shared, alone, own, free = rates = bench.rates(*(contender for contender, _ in metered))
    yield from (*rates, shared.over(alone), own.over(free))
    yield from (Figure(f"CPU per saga: {one.name}", "µs", samples[1:]) for one, [samples] in metered)
