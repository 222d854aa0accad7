"""Two-branch TCC on PostgreSQL and MariaDB.

wrk posts from 64 callers to one worker, and on PostgreSQL also to two. Both servers are throwaway ones on this machine
that flush every commit. DBOS has a database of its own on the same PostgreSQL server, and runs as in `core`.
"""

from tests.benchmarks import systems, workloads


def run(bench):
    participants = bench.participants()
    workload = workloads.tcc(participants.urls)

    def coordinator(name, database, **settings):
        return systems.serve(bench, database, **settings).under_wrk(name, workload, participants)

    ours, on_both_cores, _, theirs = rates = bench.rates(
        coordinator("PostgreSQL", bench.postgresql()),
        coordinator("PostgreSQL, two workers", bench.postgresql(), workers=2),
        coordinator("MariaDB", bench.mariadb()),
        systems.Dbos(bench, "tcc", participants, bench.postgresql()).contender("DBOS on PostgreSQL"),
    )
    yield from rates
    yield ours.over(theirs, at_least=20)
    yield on_both_cores.over(theirs)
