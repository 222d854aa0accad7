"""Other work beside 100,000 pending sagas on 10,000 hosts, none of which is due.

One coordinator has them in its store, and another has an empty store. Idle CPU is that of the coordinator's processes.
Two-branch TCC has 64 callers. Lock handovers are two-step sagas from 8 callers, which all need one lock.
"""

import time

import psutil

from tests.benchmarks import systems, workloads
from tests.benchmarks.contenders import Contender
from tests.benchmarks.figures import Figure
from tests.benchmarks.fill import fill_pending

_LOCKS = ("Lock handovers", workloads.locking_saga, 8)


def run(bench):
    participants, count = bench.participants(), bench.options.rows // 10
    fill_pending(url := bench.chosen_database(), count, hosts=max(count // 10, 1))
    yield from beside_backlog(bench, participants, url, ("TCC", workloads.tcc, systems.CALLERS), _LOCKS)


def beside_backlog(bench, participants, url, *works):
    """Yields the idle CPU and the rate of each work, on this store and on an empty one. Returns this store's server."""
    servers = {"beside the backlog": systems.serve(bench, url), "alone": systems.serve(bench, bench.chosen_database())}
    for where, server in servers.items():
        samples = [_idle_percent(server, bench.options.seconds) for _ in range(bench.options.rounds)]
        yield Figure(f"Idle CPU {where}", "%", samples, at_most=3)

    for name, make, callers in works:
        workload, contenders = make(participants.urls), []
        for where, server in servers.items():  # These stores never settle, so only the participants are witnesses.
            drive = server.under_wrk(name, workload, participants, callers).drive
            contenders.append(Contender(f"{name} {where}", drive, [participants.witness(workload.calls)]))
        beside, alone = bench.rates(*contenders)
        yield from (beside, alone, beside.over(alone, at_least=0.9))
    return servers["beside the backlog"]


def _idle_percent(server, seconds):
    main = psutil.Process(server.process.pid)

    def used():
        return sum(sum(process.cpu_times()[:2]) for process in (main, *main.children(True)))

    before = used()
    time.sleep(seconds)
    return 100 * (used() - before) / seconds
