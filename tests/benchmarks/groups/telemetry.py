"""What metrics and attempt history cost, for two-branch TCC on SQLite with 64 callers.

One worker is the product as it ships. The other is started by a launcher that removes every observer of the engine but
the log, and records no attempts. The difference is small beside the noise, so the turns are twice as long.
"""

import sys

from tests.benchmarks import systems, workloads
from tests.benchmarks.figures import WrongResult


def run(bench):
    participants = bench.participants()
    workload = workloads.tcc(participants.urls)
    shipped = systems.serve(bench)
    stripped = systems.serve(bench, launcher=[sys.executable, "-m", "tests.benchmarks.unobserved"])
    on, off = rates = bench.rates(
        shipped.under_wrk("With metrics and history", workload, participants),
        stripped.under_wrk("Without", workload, participants),
        length=2,
    )
    if not _keeps_history(shipped) or _keeps_history(stripped):
        raise WrongResult("the launcher no longer switches the history off")
    yield from (*rates, on.over(off, at_least=0.9))


def _keeps_history(coordinator):
    client = coordinator.process.client
    [latest] = client.list(limit=1)
    return any(branch.get("history") for branch in client.get(latest.id).raw["branches"])
