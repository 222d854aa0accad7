"""The `Store` interface, put together from the functions of this package."""

import logging
from contextlib import suppress

from coordinator.store.interface import AsyncStore, Store, StoreUnavailable
from coordinator.store.redis import (
    alerts,
    checks,
    choreography,
    claims,
    counters,
    documents,
    layout,
    listing,
    locks,
    scripts,
    transactions,
)
from coordinator.store.redis.address import Address
from coordinator.store.redis.cells import Cells, required
from coordinator.store.redis.partitions import Call, Partitions
from coordinator.store.redis.quick import QuickStore
from coordinator.store.redis.servers import Servers
from coordinator.store.redis.shard import FAILURES
from tcc.redis_durability import ask

log = logging.getLogger("tcc.store")


class RedisStore(Cells, Store):
    is_memory = False

    save = transactions.save
    load = transactions.load
    rows = transactions.read_rows
    versions = transactions.versions
    purge = transactions.purge
    backlogs = claims.backlogs
    move = claims.move
    find = listing.find
    page = listing.page
    count = listing.count
    count_tags = listing.count_tags
    get_document = documents.get
    list_documents = documents.of_kind
    put_document = documents.put
    remove_documents = documents.remove
    count_versions = documents.count_versions
    acquire_locks = locks.acquire
    first_in_line = locks.first_in_line
    oldest_alerts = alerts.oldest
    change_alerts = alerts.change
    read_counters = counters.read
    change_counters = counters.change
    record_saga = choreography.record
    list_sagas = choreography.page
    load_saga = choreography.load
    count_overdue_sagas = choreography.count_overdue
    purge_sagas = choreography.purge

    def __init__(self, address: Address, partitions: Partitions | None = None) -> None:
        """The partitions are known only after `prepare`."""
        super().__init__(Servers(address), partitions or Partitions(address.prefix, 1))

    @property
    def is_durable(self) -> bool:
        return self.servers.address.is_durable and not self.servers.address.allows_automatic_failover

    @property
    def restarts(self) -> int:
        return len(self.servers.run_ids)

    def prepare(self, allow_lost_commits: bool) -> bool:
        """Only the URL can turn durability off, so that a setting left over from another database cannot."""
        checks.check(self.servers)
        self.partitions, is_new = layout.open_partitions(self.servers)
        if is_new:
            log.warning("created a new, empty store in Redis at %s:%d", *self.servers.address.hosts[0])
        # Examines each shard now, so that its first use does not look like a restart.
        self.servers.run([Call(one, scripts.TIME) for one in self.partitions.all], is_durable=False)
        return is_new

    def now(self) -> float:
        """Reads the clock of the same shard for as long as that is up."""
        for partition in self.partitions.copies:
            [reply] = self.servers.run([Call(partition, scripts.TIME)], is_durable=False)
            if not isinstance(reply, StoreUnavailable):
                break
        [(seconds, microseconds)] = required([reply])
        return int(seconds) + int(microseconds) / 1e6

    def scrub(self) -> None:
        """Asks each server to rewrite its append-only file, in the background. A hosted one may refuse."""
        for node in self.servers.nodes.values():
            with suppress(*FAILURES), node.connection() as connection:
                ask(connection, "BGREWRITEAOF")

    def close(self) -> None:
        self.servers.close()

    def attach(self) -> AsyncStore:
        return QuickStore(self, self)

    def for_forked_child(self) -> "RedisStore":
        return RedisStore(self.servers.address, self.partitions)
