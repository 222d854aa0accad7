"""Two-branch TCC on SQLite under a crowd of callers, and at a steady pace.

The peak is the rate with 64 callers and participants that answer at once. A second worker serves 2,000 callers whose
participants take 100 ms for every call; its turns include filling up and running empty. Then requests arrive evenly at
half the peak rate, whether or not earlier ones were answered, and each is timed from the moment it was due.
Last, wrk calls the participants directly, to show how far both are from being the limit.
"""

from dataclasses import replace
from functools import partial

from tests.benchmarks import nginx, systems, workloads
from tests.benchmarks.contenders import Contender
from tests.benchmarks.figures import Figure
from tests.benchmarks.load import arrivals, wrk


def run(bench):
    quick, slow = bench.participants(), bench.participants(nginx.AFTER_100_MS, nginx.AFTER_100_MS)
    coordinator, crowded = systems.serve(bench), systems.serve(bench)
    workload = workloads.tcc(quick.urls)

    peak, crowd = rates = bench.rates(
        coordinator.under_wrk("Peak", workload, quick),
        crowded.under_wrk("2,000 callers, 100 ms participants", workloads.tcc(slow.urls), slow, callers=2000),
        length=2,
    )
    yield from rates
    yield crowd.over(peak, at_least=0.7)
    yield Figure("Peak memory with 2,000 callers", "MB", [crowded.peak_megabytes()], at_most=300)

    drive = partial(arrivals, coordinator.url, workload, peak.median / 2)
    [rounds] = bench.rounds(Contender("Half the peak", drive, coordinator.witnesses(workload, quick)), length=2)
    median = Figure("Median at half the peak", "ms", [one.median_ms for one in rounds])
    p99 = Figure("p99 at half the peak", "ms", [one.p99_ms for one in rounds])
    yield from (median, p99, p99.over(median, "p99 ÷ median", at_most=4))

    direct = replace(workload, path="/try", marker="held")
    yield from bench.rates(
        Contender("wrk on a participant", partial(wrk, quick.urls[0], direct, systems.CALLERS)),
        Contender("wrk on a 100 ms participant, 2,000 callers", partial(wrk, slow.urls[0], direct, 2000)),
        length=0.5,
    )
