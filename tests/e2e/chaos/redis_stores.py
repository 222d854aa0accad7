"""Redis as the coordinators' store. The faults of the "database" go to it. The banks' ledgers stay in PostgreSQL."""

import random
import time
from contextlib import ExitStack

from coordinator.store.redis.layout import CLUSTER_PARTITIONS
from coordinator.store.redis.partitions import Partitions
from tests.support.databases import PostgresServer
from tests.support.redis_servers import RedisCluster, RedisServer

PARTITIONS_MOVED = 40


class RedisBesideLedgers(ExitStack):
    def __init__(self, redis):
        super().__init__()
        self.redis = redis

    def __enter__(self):
        with ExitStack() as stack:
            self.new_database = stack.enter_context(PostgresServer()).new_database
            stack.enter_context(self.redis)
            self.push(stack.pop_all())
        return self

    def new_store(self):
        return self.redis.url


class OneRedis(RedisBesideLedgers):
    def __init__(self):
        super().__init__(RedisServer())

    def stop(self, crash=False):
        self.redis.kill() if crash else self.redis.stop()

    def start(self):
        if not self.redis.running:
            self.redis.start()


class ShardedRedis(RedisBesideLedgers):
    """Three primaries with a replica each. A crash is a failover. A restart is resharding, first onto a new shard."""

    def __init__(self, **settings):
        super().__init__(RedisCluster(shards=3, replicas=1, cluster_node_timeout=3000, **settings))
        self._partitions = Partitions("tcc", CLUSTER_PARTITIONS)
        self._random = random.Random(0)
        self._killed = self._heir = self._added = None

    def stop(self, crash=False):
        self._fail_over() if crash else self._reshard()

    def start(self):
        if killed := self._killed:
            killed.start().wait_in_step(self._heir)
            self.redis.wait_until_ok()
            self._killed = None

    def _fail_over(self):
        self._killed = self._random.choice(self.redis.primaries())
        [self._heir] = self.redis.replicas_of(self._killed)
        self._killed.kill()
        self.redis.promote(self._heir)

    def _reshard(self):
        target = self._random.choice(self.redis.primaries()) if self._added else self.redis.add_shard()
        self._added = True
        partitions = self._partitions
        for partition in partitions.home, partitions.locks, *self._random.sample(partitions.by_id, PARTITIONS_MOVED):
            if self.redis.owner_of(partition.slot, target) is not target:
                self.redis.move_slot(partition.slot, target, pause=lambda: time.sleep(0.02))
        self.redis.wait_until_ok()
