"""What ten times the branches or the payload costs, for TCC on SQLite.

Time is the median latency of one caller. Payloads are JSON orders of many lines, one for each of two branches. Memory
is taken on a new worker for each size: how far eight callers raise its peak resident size above that after one small
transaction.
"""

from tests.benchmarks import systems, workloads
from tests.benchmarks.bench import Bench
from tests.benchmarks.figures import Figure

SIZES = {
    "2 branches of 100 B": {},
    "20 branches": {"count": 20},
    "100 branches": {"count": 100},
    "1,000 branches": {"count": 1000},
    "1 KB payloads": {"size": 1000},
    "50 KB payloads": {"size": 50_000},
    "500 KB payloads": {"size": 500_000},
}
SMALL_PAIRS = [("20 branches", "2 branches of 100 B"), ("1 KB payloads", "2 branches of 100 B")]
LARGE_PAIRS = [("1,000 branches", "100 branches"), ("500 KB payloads", "50 KB payloads")]


def run(bench):
    participants, coordinator = bench.participants(), systems.serve(bench)
    sized = {name: workloads.tcc(participants.urls, **size) for name, size in SIZES.items()}
    contenders = [coordinator.under_wrk(name, workload, participants, callers=1) for name, workload in sized.items()]
    times = {figure.name: figure for figure in bench.latencies(*contenders)}
    yield from times.values()
    for larger, smaller in SMALL_PAIRS + LARGE_PAIRS:
        yield times[larger].over(times[smaller], f"Time, {larger} ÷ {smaller}", at_most=12)

    for pair in LARGE_PAIRS:
        larger, smaller = (_added_memory(bench, name, sized[name], participants) for name in pair)
        yield from (smaller, larger, larger.over(smaller, "Memory, {} ÷ {}".format(*pair), at_most=12))


def _added_memory(bench, name, workload, participants):
    with Bench(bench.options, bench.directory) as own:
        coordinator = systems.serve(own, bench.sqlite())
        coordinator.under_wrk("Warm-up", workloads.tcc(participants.urls), participants, callers=1).measure(0.01)
        before = coordinator.peak_megabytes()
        coordinator.under_wrk(name, workload, participants, callers=8).measure(bench.options.seconds)
        return Figure(f"Memory added by {name}", "MB", [coordinator.peak_megabytes() - before])
