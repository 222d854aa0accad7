"""Two-branch TCC on one durable Redis server, beside SQLite and PostgreSQL: the rate, the CPU time and the memory.

wrk posts from 64 callers to one worker. Redis has `appendfsync always`. CPU time is the server's, user and system.
Memory is what MEMORY USAGE gives for the store's keys, after transactions with two payloads of 100 bytes and generated
ids. Their labels are those of the group `labels`.
"""

from functools import partial

from tests.benchmarks import stores, systems, workloads
from tests.benchmarks.figures import Figure
from tests.support.databases import PostgresServer
from tests.support.redis_servers import RedisServer

LABELS = {"customer": "123456", "order": "654321", "region": "1"}


def run(bench):
    participants = bench.participants()
    workload = workloads.tcc(participants.urls)
    redis, postgres = bench.start(RedisServer()), bench.start(PostgresServer(durable=True))
    servers = {
        "Redis": (stores.serve_on_redis(bench, redis.url), redis.pid),
        "PostgreSQL": (systems.serve(bench, postgres.new_database()), postgres.process.pid),
    }
    contenders, costs = [systems.serve(bench).under_wrk("SQLite", workload, participants)], {}
    for name, (server, pid) in servers.items():
        meters = [partial(stores.cpu_microseconds, one) for one in (pid, server.process.pid)]
        contender, samples = stores.metered(server.under_wrk(name, workload, participants), meters)
        contenders.append(contender)
        costs |= dict(zip((name, f"the coordinator on {name}"), samples, strict=True))
    on_sqlite, on_redis, on_postgres = rates = bench.rates(*contenders)
    yield from (*rates, on_redis.over(on_sqlite, at_least=1), on_redis.over(on_postgres))
    yield from (Figure(f"CPU of {name}, per transaction", "µs", some[1:]) for name, some in costs.items())

    for program in ("redis-server", "valkey-server"):
        bare, labelled = (_bytes_each(bench, program, participants, labels) for labels in ({}, LABELS))
        yield Figure(f"Memory of {program}, per finished transaction", "B", [bare])
        yield Figure(f"Memory of {program}, per label", "B", [(labelled - bare) / len(LABELS)])


def _bytes_each(bench, program, participants, labels):
    request = {"id": workloads.ID, "wait": 60, "branches": workloads.branches(participants.urls), "labels": labels}
    workload = workloads.Workload([workloads.encode(request)], 4)
    with type(bench)(bench.options, bench.directory) as own:
        redis = own.start(RedisServer(program=program))
        coordinator = stores.serve_on_redis(own, redis.url)
        count = coordinator.under_wrk(program, workload, participants).measure(bench.options.seconds).count
        return sum(redis.ask("MEMORY", "USAGE", key, "SAMPLES", 0) for key in redis.ask("KEYS", "*")) / count
