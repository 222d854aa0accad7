"""The coordinator's CPU time, user and system, for a two-branch TCC when it is far from its peak.

Requests arrive evenly, 200 a second. Each then has its own three commits, and finds the processor's caches cold.
"""

from functools import partial

from tests.benchmarks import stores, systems, workloads
from tests.benchmarks.contenders import Contender
from tests.benchmarks.figures import Figure
from tests.benchmarks.load import arrivals

RATE = 200


def run(bench):
    participants, server = bench.participants(), systems.serve(bench)
    workload = workloads.tcc(participants.urls)
    drive = partial(arrivals, server.url, workload, RATE)
    steady = Contender(f"{RATE} a second", drive, server.witnesses(workload, participants))
    metered, [samples] = stores.metered(steady, [partial(stores.cpu_microseconds, server.process.pid)])
    bench.rounds(metered, length=2)
    yield Figure(f"CPU per transaction at {RATE} a second", "µs", samples[1:])
