"""Throwaway durable Redis and Valkey servers and clusters on free loopback ports, for the coordinator's store."""

import itertools
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import redis

from coordinator.store.redis.address import SLOTS
from tests.support.ports import free_port
from tests.support.processes import Process, wait_until
from tests.support.requirements import need

PACKAGES = {"redis-server": "redis-server", "valkey-server": "none; conda-forge has valkey-server"}
DURABLE = {"appendonly": "yes", "appendfsync": "always", "repl_diskless_sync_delay": 0, "repl_backlog_size": "32mb"}
_numbers = itertools.count(1)


class RedisServer(Process):
    """Keeps its port and its data across kill() and start(). `maxmemory_policy=...` sets maxmemory-policy."""

    def __init__(self, *arguments, program="redis-server", **settings):
        port, self.directory = free_port(), Path(tempfile.mkdtemp(prefix="tcc-redis-"))
        settings = {"bind": "127.0.0.1", "port": port, "dir": self.directory, "save": ""} | DURABLE | settings
        words = [word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", value)]
        super().__init__([need(program, PACKAGES[program]), *words, *arguments], port=port)
        self.url = f"redis://127.0.0.1:{port}"
        self.password = settings.get("requirepass")

    def ask(self, *command):
        """The raw reply."""
        connection = redis.Connection("127.0.0.1", self.port, protocol=2, socket_timeout=20, password=self.password)
        try:
            connection.send_command(*command)
            return connection.read_response()
        finally:
            connection.disconnect()

    def info(self, *sections):
        lines = self.ask("INFO", *sections).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def is_ready(self):
        try:
            return self.ask("PING") == b"PONG"
        except redis.RedisError:
            return False

    def follow(self, primary):
        self.ask("REPLICAOF", "127.0.0.1", primary.port)
        self.wait_in_step(primary)
        return self

    def wait_in_step(self, primary):
        def is_in_step():
            own, theirs = self.info("replication"), primary.info("replication").values()
            return own.get("master_link_status") == "up" and any(f"port={self.port},state=online" in x for x in theirs)

        wait_until(is_in_step, "the replica")

    def new_database(self):
        return f"{self.url}?prefix=test{next(_numbers)}"

    def close(self):
        super().close()
        shutil.rmtree(self.directory)


class RedisCluster(ExitStack):
    def __init__(self, shards=3, replicas=0, partitions=None, **settings):
        super().__init__()
        self.nodes = []
        self._shape, self._partitions = (shards, replicas), partitions
        self._settings = {
            "cluster_enabled": "yes",
            "cluster_node_timeout": 2000,
            "cluster_require_full_coverage": "no",
            "cluster_allow_replica_migration": "no",
            "cluster_replica_no_failover": "yes",
        } | settings

    def __enter__(self):
        try:
            self._form(*self._shape)
        except BaseException:
            self.close()
            raise
        return self

    @property
    def url(self):
        return "redis://" + ",".join(f"127.0.0.1:{node.port}" for node in self.nodes)

    @property
    def running(self):
        return [node for node in self.nodes if node.running]

    def new_database(self):
        return f"{self.url}?prefix=test{next(_numbers)}" + f"&partitions={self._partitions}" * bool(self._partitions)

    def owner_of(self, slot, asked=None):
        ranges = (asked or self.running[0]).ask("CLUSTER", "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def primaries(self):
        ports = {primary[1] for _, _, primary, *_ in self.running[0].ask("CLUSTER", "SLOTS")}
        return [node for node in self.nodes if node.port in ports]

    def replicas_of(self, primary):
        return [node for node in self.running if node.info("replication").get("master_port") == str(primary.port)]

    def promote(self, replica):
        """Does what an operator does when a primary has died."""
        replica.ask("CLUSTER", "FAILOVER", "FORCE")
        wait_until(lambda: replica in self.primaries(), "the failover")

    def add_shard(self):
        """Returns its primary, which has no slots yet."""
        primary, *replicas = self._start(1 + self._shape[1])
        self._meet()
        self._attach(dict.fromkeys(replicas, primary))
        self.wait_until_ok()
        return primary

    def move_slot(self, slot, target, pause=lambda: None):
        """Does what `redis-cli --cluster reshard` does, a key at a time."""
        source = self.owner_of(slot, target)
        target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        while keys := source.ask("CLUSTER", "GETKEYSINSLOT", slot, 1):
            source.ask("MIGRATE", "127.0.0.1", target.port, keys[0], 0, 10_000)
            pause()
        for node in dict.fromkeys([target, source, *self.primaries()]):
            node.ask("CLUSTER", "SETSLOT", slot, "NODE", target.id)

    def wait_until_ok(self):
        def is_ok():
            maps = {str([one[:3] for one in sorted(node.ask("CLUSTER", "SLOTS"))]) for node in self.running}
            return len(maps) == 1 and all(b"cluster_state:ok" in node.ask("CLUSTER", "INFO") for node in self.running)

        wait_until(is_ok, "the cluster")

    def _form(self, shards, replicas):
        nodes = self._start(shards * (1 + replicas))
        for number, node in enumerate(nodes[:shards]):
            node.ask("CLUSTER", "ADDSLOTSRANGE", SLOTS * number // shards, SLOTS * (number + 1) // shards - 1)
            node.ask("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        self._meet()
        self._attach({node: nodes[number % shards] for number, node in enumerate(nodes[shards:])})
        self.wait_until_ok()

    def _start(self, count):
        nodes = []
        for _ in range(count):
            node = RedisServer(cluster_port=(bus_port := free_port()), **self._settings)
            self.callback(node.close)
            node.bus_port = bus_port
            nodes.append(node.start(wait=False))
        for node in nodes:
            node.wait_ready()
            node.id = node.ask("CLUSTER", "MYID")
        self.nodes += nodes
        return nodes

    def _meet(self):
        for one, other in itertools.combinations(self.running, 2):
            one.ask("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)
        for node in self.running:
            wait_until(lambda node=node: all(one.id in node.ask("CLUSTER", "NODES") for one in self.nodes), "gossip")

    def _attach(self, primaries):
        for replica, primary in primaries.items():
            replica.ask("CLUSTER", "REPLICATE", primary.id)
        for (replica, primary), node in itertools.product(primaries.items(), self.running):
            replica.wait_in_step(primary)
            wait_until(lambda n=node, r=replica, p=primary: r.id in b"".join(n.ask("CLUSTER", "REPLICAS", p.id)))


@pytest.fixture(scope="session")
def redis_alone():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def redis_shards():
    with RedisCluster(partitions=12) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def redis_replicated():
    with RedisCluster(replicas=1, program="valkey-server", cluster_node_timeout=10_000) as cluster:
        yield cluster
