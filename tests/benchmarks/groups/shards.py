"""How evenly a Redis Cluster of 1, 3 and 6 shards shares two-branch TCC, and what that work adds up to.

One machine cannot show a cluster's gain in rate. So this counts each shard's commands, those inside scripts included,
and its CPU time, while wrk posts from 256 callers to one worker. A share of 1 is an even one. Every shard has
`appendfsync always` and no replica. Each round trip costs a shard one fsync, so fewer callers make more shards dearer.
"""

from functools import partial

from tests.benchmarks import stores, workloads
from tests.benchmarks.figures import Figure
from tests.support.redis_servers import RedisCluster

SHARDS = (1, 3, 6)
CALLERS = 256


def _commands(node):
    return int(node.info("stats")["total_commands_processed"])


def _microseconds(node):
    used = node.info("cpu")
    return (float(used["used_cpu_user"]) + float(used["used_cpu_sys"])) * 1e6


MEASURES = {("Commands", "commands"): _commands, ("CPU", "µs"): _microseconds}


def run(bench):
    participants = bench.participants()
    workload = workloads.tcc(participants.urls)
    contenders, samples = [], {}
    for shards in SHARDS:
        cluster = bench.start(RedisCluster(shards, cluster_node_timeout=15_000))
        contender = stores.serve_on_redis(bench, cluster.url).under_wrk(
            f"{shards} shards", workload, participants, CALLERS
        )
        for measure, read in MEASURES.items():
            meters = [partial(read, node) for node in cluster.nodes]
            contender, samples[measure, shards] = stores.metered(contender, meters)
        contenders.append(contender)
    yield from bench.rates(*contenders)

    for name, unit in MEASURES:
        totals = []
        for shards in SHARDS:
            turns = list(zip(*samples[(name, unit), shards], strict=True))[1:]  # The first was the warm-up.
            totals.append(total := Figure(f"{name} per transaction, {shards} shards", unit, list(map(sum, turns))))
            yield total
            if shards > 1:
                for word, pick, target in ("least", min, {"at_least": 0.8}), ("greatest", max, {"at_most": 1.2}):
                    shares = [pick(turn) * shards / sum(turn) for turn in turns]
                    yield Figure(f"{name}, {word} share of {shards}", "×", shares, **target)
                yield total.over(totals[0], f"{name}, {shards} shards ÷ 1", at_most=1.5)
