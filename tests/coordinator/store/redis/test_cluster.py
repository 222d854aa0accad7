"""Redis Cluster under failovers, resharding and the loss of a shard."""

import itertools
import re
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from coordinator.store.interface import StoreError, StoreUnavailable
from coordinator.store.redis.partitions import Partitions
from coordinator.store.redis.replicas import parse_nodes, possible_heirs
from coordinator.store.values import Saved
from tests.coordinator.store.driven import DONE, Driven
from tests.support.api import QUICK, ending, get, post, tcc
from tests.support.ports import free_port
from tests.support.processes import wait_until
from tests.support.redis_servers import RedisCluster, RedisServer
from tests.support.requirements import need

PROGRAMS = ["redis-server", "valkey-server"]
MOST_TRANSACTIONS = 20_000


def cut_off(replica, primary):
    """Freezes a replica, and drops what was on its way there, as a broken network would."""
    replica.signal(signal.SIGSTOP)
    primary.ask("CLIENT", "KILL", "TYPE", "replica")


def fail_over(cluster, primary, replica, is_automatic):
    primary.kill()
    replica.signal(signal.SIGCONT)
    if not is_automatic:
        cluster.promote(replica)
    wait_until(lambda: replica in cluster.primaries(), "the failover")
    cluster.wait_until_ok()


def wait_until_failed(cluster, node):
    """Then gives the replicas the time that an election takes."""
    for other in cluster.running:
        wait_until(lambda other=other: re.search(node.id + rb" \S+ \S*,fail[, ]", other.ask("CLUSTER", "NODES")))
    time.sleep(3)


def readable(store, id):
    try:
        return [store.versions([id])]
    except StoreUnavailable:
        return None


@pytest.mark.parametrize("shards", [3, 6, 20])
def test_partitions_and_ids_spread_evenly_over_the_slots(shards):
    partitions = Partitions("tcc", 256)

    shares = Counter(partitions.of(f"order-{n}").slot * shards // 16384 for n in range(20_000))

    assert all(0.8 < shares[shard] * shards / 20_000 < 1.2 for shard in range(shards))


def test_every_replica_that_could_follow_a_primary_counts():
    nodes = [
        "me a:1@2 myself,master - 0 0 4 connected 0-99",
        "cut-off a:1@2 slave,fail me 0 0 4 disconnected",
        "replaced a:1@2 master,fail - 0 0 1 disconnected",
        "orphan a:1@2 slave,fail replaced 0 0 1 disconnected",
        "other a:1@2 master,fail - 0 0 2 disconnected 100-16383",
        "others a:1@2 slave other 0 0 2 connected",
        "new a:1@2 master - 0 0 0 connected",
        "news a:1@2 slave new 0 0 0 connected",
    ]

    assert [node.id for node in possible_heirs(parse_nodes("\n".join(nodes)))] == ["cut-off", "orphan"]


def test_named_hosts_that_are_down_or_have_left_the_cluster_are_passed_over(start, opened, redis_shards):
    left = start(RedisServer(cluster_enabled="yes", cluster_port=free_port()))
    url = redis_shards.new_database().replace("//", "//" + f"127.0.0.1:{left.port},127.0.0.1:{free_port()},")

    for number in range(5):
        assert opened(url).save([Driven(f"t{number}").write()]) == [Saved.YES]
    with pytest.raises(StoreError, match="no slots"):
        opened(left.url)


@pytest.mark.long
@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("is_automatic", [False, True])
def test_a_failover_loses_a_plain_write_and_none_that_the_store_acknowledged(start, opened, program, is_automatic):
    setting, option = ("no", "?failover=automatic") if is_automatic else ("yes", "")
    cluster = start(RedisCluster(replicas=1, program=program, cluster_replica_no_failover=setting))
    store, reader, driven = opened(cluster.url + option), opened(cluster.url + option), Driven("t")
    partition = store.partitions.of("t")
    primary = cluster.owner_of(partition.slot)
    [replica] = cluster.replicas_of(primary)
    assert store.save([driven.write()]) == [Saved.YES]

    cut_off(replica, primary)
    assert primary.ask("SET", f"{partition.name}:plain", "acknowledged") == b"OK"
    assert isinstance(store.save([driven.write(DONE)])[0], StoreUnavailable)
    with pytest.raises(StoreUnavailable, match="replicas"):
        reader.load(["t"])
    fail_over(cluster, primary, replica, is_automatic)

    assert replica.ask("GET", f"{partition.name}:plain") is None
    assert wait_until(lambda: readable(store, "t")) == [{"t": 1}]


@pytest.mark.long
def test_automatic_failover_can_lose_a_partition_that_moves_and_is_refused_by_default(start, opened):
    cluster = start(RedisCluster(replicas=1, cluster_node_timeout=3000, cluster_replica_no_failover="no"))
    with pytest.raises(StoreError, match="set cluster-replica-no-failover yes"):
        opened(cluster.url)
    store = opened(f"{cluster.url}?failover=automatic")
    assert not store.is_durable
    assert store.save([Driven("t").write()]) == [Saved.YES]
    slot = store.partitions.of("t").slot
    target = next(node for node in cluster.primaries() if node is not cluster.owner_of(slot))
    [replica] = cluster.replicas_of(target)

    cut_off(replica, target)
    cluster.move_slot(slot, target)
    fail_over(cluster, target, replica, is_automatic=True)

    def is_reported():
        [result] = store.save([Driven("t").write()])
        assert isinstance(result, StoreUnavailable)
        return "has lost the keys" in str(result)

    wait_until(is_reported)


@pytest.mark.long
def test_a_partition_outlives_the_crash_of_the_shard_that_it_has_just_moved_to(start, opened):
    cluster = start(RedisCluster(replicas=1, cluster_node_timeout=3000))
    store = opened(cluster.url)
    assert store.save([Driven("t").write()]) == [Saved.YES]
    slot = store.partitions.of("t").slot
    target = next(node for node in cluster.primaries() if node is not cluster.owner_of(slot))
    [replica] = cluster.replicas_of(target)

    cut_off(replica, target)
    cluster.move_slot(slot, target)
    target.kill()
    replica.signal(signal.SIGCONT)
    wait_until_failed(cluster, target)
    target.start()

    assert wait_until(lambda: readable(store, "t")) == [{"t": 1}]


@pytest.mark.long
def test_a_former_primary_that_lacks_writes_does_not_replace_its_heir(start, opened):
    cluster = start(RedisCluster(replicas=1))
    store = opened(cluster.url)
    former = cluster.owner_of(store.partitions.of("t").slot)
    [heir] = cluster.replicas_of(former)
    fail_over(cluster, former, heir, is_automatic=False)
    wait_until(lambda: readable(store, "t"))
    assert store.save([Driven("t").write()]) == [Saved.YES]

    heir.kill()
    former.start()
    wait_until(lambda: former.ask("ROLE")[0] == b"slave")
    former.ask("CONFIG", "SET", "cluster-replica-validity-factor", 0)  # As if its link had just come up.
    wait_until_failed(cluster, heir)
    assert readable(store, "t") is None
    heir.start()

    assert wait_until(lambda: readable(store, "t")) == [{"t": 1}]


@pytest.mark.long
@pytest.mark.parametrize("program", PROGRAMS)
def test_automatic_failover_on_any_one_node_is_noticed(start, opened, program):
    cluster = start(RedisCluster(shards=1, replicas=1, program=program))
    (primary, replica), store = cluster.nodes, opened(cluster.url)
    assert store.is_durable

    replica.ask("CONFIG", "SET", "cluster-replica-no-failover", "no")
    wait_until(lambda: not readable(store, "t"))
    assert f"promote 127.0.0.1:{replica.port} by itself" in str(store.save([Driven("t").write()])[0])
    replica.ask("CONFIG", "SET", "cluster-replica-no-failover", "yes")
    assert wait_until(lambda: readable(store, "t")) == [{}]

    primary.ask("CONFIG", "SET", "cluster-replica-no-failover", "no")
    with pytest.raises(StoreError, match=f"promote 127.0.0.1:{primary.port} by itself"):
        opened(cluster.url)


@pytest.mark.long
@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"cluster_replica_validity_factor": 0}, "set cluster-replica-validity-factor 10"),
        ({"cluster_allow_replica_migration": "yes", "replicas": 2}, "set cluster-allow-replica-migration no"),
    ],
)
def test_a_cluster_that_can_promote_a_stale_replica_is_refused(start, opened, settings, remedy):
    with pytest.raises(StoreError, match=remedy):
        opened(start(RedisCluster(shards=1, **settings)).url)


@pytest.mark.long
def test_a_cluster_that_can_lose_a_moved_slot_in_a_power_cut_is_refused(start, opened):
    with pytest.raises(StoreError, match="before its new shard has it on disk; set appendfsync always"):
        opened(start(RedisCluster(shards=1, program="valkey-server", appendfsync="everysec")).url)


@pytest.mark.long
def test_a_replica_that_can_forget_is_refused(start, opened):
    cluster = start(RedisCluster(shards=1, replicas=1))
    cluster.nodes[1].ask("CONFIG", "SET", "appendonly", "no")

    with pytest.raises(StoreError, match=f"appendonly yes.*:{cluster.nodes[1].port}"):
        opened(cluster.url)


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_shard_that_is_down_holds_up_only_its_own_work(start, start_coordinator, recorder, number):
    cluster, partitions = start(RedisCluster()), Partitions("tcc", 256)
    down = cluster.owner_of(partitions.home.slot)  # The worst one to lose.
    by_shard = itertools.groupby(
        sorted((cluster.owner_of(partitions.of(f"t{n}").slot) is down, f"t{n}") for n in range(30)), lambda one: one[0]
    )
    (ok, orphan, fresh, *_), (held, refused, *_) = ([id for _, id in some] for _, some in by_shard)
    first, second = start_coordinator(database=cluster.url), start_coordinator(database=cluster.url)
    release = recorder.hold("/a/try")
    for coordinator, id in (second, ok), (second, held), (first, orphan):
        post(coordinator, "", tcc(recorder, "a", id=id, wait=0, retry=QUICK, timeout=300))
    recorder.wait_for("/a/try", 3)

    down.kill() if number == signal.SIGKILL else down.signal(number)
    first.kill()
    release.set()

    assert post(second, "", tcc(recorder, "b", id=refused)).status_code == 503
    assert post(second, "", tcc(recorder, "b", id=fresh)).json()["state"] == "committed"
    assert [ending(second, id)["state"] for id in (ok, orphan)] == ["committed"] * 2
    assert requests.get(f"{second.url}/readyz", timeout=9).status_code == 200
    assert (get(second, held), recorder.paths(held)) == (None, ["/a/try"])

    down.start() if number == signal.SIGKILL else down.signal(signal.SIGCONT)
    assert ending(second, held)["state"] == "committed"


@pytest.mark.long
def test_a_shard_added_under_load_gets_its_share_and_nothing_is_lost(start, start_coordinator, recorder):
    cluster = start(RedisCluster(cluster_node_timeout=15_000))
    coordinator, enough = start_coordinator(database=cluster.url), threading.Event()
    numbers, replies = itertools.count(), {}

    def call():
        while not enough.is_set() and (number := next(numbers)) < MOST_TRANSACTIONS:
            replies[f"t{number}"] = post(coordinator, "", tcc(recorder, "a", id=f"t{number}")).status_code
            time.sleep(0.05)

    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(call) for _ in range(4)]
        try:
            added = cluster.add_shard()
            rebalance = ["--cluster", "rebalance", f"127.0.0.1:{added.port}", "--cluster-use-empty-masters"]
            subprocess.run([need("redis-cli", "redis-tools"), *rebalance], check=True, capture_output=True, timeout=140)
        finally:
            enough.set()
    for caller in callers:
        caller.result()

    assert set(replies.values()) == {200}
    assert {get(coordinator, id)["state"] for id in replies} == {"committed"}
    assert len(recorder.calls("/a/confirm")) == len(replies)
    assert 110 < added.ask("DBSIZE") < 146  # A quarter of the partitions, with two keys each.
