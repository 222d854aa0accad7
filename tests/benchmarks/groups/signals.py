"""Other work beside 1,000,000 sagas that have charged, and wait up to three days for a signal.

One coordinator has them in its store, and another has an empty store. Idle CPU is that of the coordinator's processes.
Two-step sagas have 64 callers. Afterwards some of the waiting sagas are sent their signal, and have to commit.
"""

import time

from coordinator.core.model import Plan
from tests.benchmarks import systems, workloads
from tests.benchmarks.figures import Figure, WrongResult
from tests.benchmarks.fill import fill_paused
from tests.benchmarks.groups.waiting import beside_backlog


def run(bench):
    participants, url = bench.participants(), bench.chosen_database()
    wait = Plan("packed", signal="packed", timeout=3 * 86400)
    fill_paused(url, bench.options.rows, participants.urls, wait, time.time())
    server = yield from beside_backlog(bench, participants, url, ("Sagas", workloads.saga, systems.CALLERS))
    yield Figure("Peak memory beside the backlog", "MB", [server.peak_megabytes()], at_most=200)

    client = server.process.client
    ended = [client.wait(client.signal(one.id, "packed").id, 60) for one in client.list(waiting="signal", limit=10)]
    if [one.state for one in ended] != ["committed"] * 10:
        raise WrongResult(f"sagas that were sent their signal are {[one.state for one in ended]}")
