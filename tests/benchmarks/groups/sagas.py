"""Sagas on SQLite, over HTTP and as Python functions.

wrk posts two-step sagas from 64 callers, and DBOS makes the same two calls as steps. The local saga and its DBOS
workflow each have three steps that only return a value, and are called by 64 callers in their own process. The cost
per step is the latency of one caller's saga, divided by its steps, which run one after another.
"""

from functools import partial

from tests.benchmarks import programs, systems, workloads
from tests.benchmarks.contenders import Contender


def run(bench):
    participants, coordinator = bench.participants(), systems.serve(bench)
    ours, theirs = rates = bench.rates(
        coordinator.under_wrk("Two-step saga", workloads.saga(participants.urls), participants),
        systems.Dbos(bench, "saga", participants).contender("DBOS, two steps"),
    )
    yield from (*rates, ours.over(theirs, at_least=25))

    def of_length(steps):
        workload = workloads.saga(participants.urls, steps)
        return coordinator.under_wrk(f"{steps:,} steps", workload, participants, callers=1)

    short, long = bench.latencies(of_length(100), of_length(1000))
    short, long = short.per(100, "step"), long.per(1000, "step")
    yield from (short, long, long.over(short, "Per step, 1,000 ÷ 100", at_most=2))

    store = systems.Store(bench.sqlite())
    program = systems.python_callers(bench, programs.local_saga, store.url)
    ours, theirs = rates = bench.rates(
        Contender("Three-step local saga", partial(program.drive, "saga", systems.CALLERS), [store.witness()]),
        systems.Dbos(bench, "local").contender("DBOS, three local steps"),
    )
    yield from (*rates, ours.over(theirs, at_least=5))
