"""Sends each call to the shard that has its partition, through resharding and failovers. One server is one shard.

redis-py's cluster client is not used, because WAIT must follow the writes on the same connection, and because a write
whose result is unknown must not be repeated unasked.
"""

import random
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import redis
from redis import exceptions

from coordinator.store.interface import StoreFull, StoreUnavailable
from coordinator.store.redis import scripts
from coordinator.store.redis.address import SLOTS, Address, Host
from coordinator.store.redis.partitions import Call, Partition
from coordinator.store.redis.replicas import read_nodes
from coordinator.store.redis.shard import FAILURES, Shard
from tcc.redis_durability import ask

MOVE_SECONDS = 1.0  # How long calls wait for a partition that is moving. After that they fail, and hold up no others.
PROBE_SECONDS = 0.1

_MOVING = (exceptions.AskError, exceptions.TryAgainError)  # MOVED is a kind of ASK.


class PartitionLost(StoreUnavailable):
    """The server does not have a partition that it should have."""


class Servers:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.is_cluster = False
        self.nodes: dict[Host, Shard] = {}  # Replicas too.
        self.run_ids: set[bytes] = set()  # Of every primary that was used. A server has a new one after each start.
        self._by_slot: list[Shard | None] = []
        self._down: dict[Shard, tuple[Partition, StoreUnavailable]] = {}
        self._moving: dict[Partition, float] = {}  # Since when.
        self._probing = threading.Lock()

    @property
    def primaries(self) -> set[Shard]:
        return {shard for shard in self._by_slot if shard}

    def run(self, calls: Sequence[Call], is_durable: bool) -> list[Any]:
        """Returns a reply or a `StoreUnavailable` for each call. If durable, no failure can take a reply back."""
        if not self._by_slot:
            self.discover()
        results: list[Any] = [None] * len(calls)
        pending, attempt = list(range(len(calls))), 0
        while pending:
            replies = self._run_once([calls[number] for number in pending], is_durable, with_source=attempt > 0)
            for number, reply in zip(pending, replies, strict=True):
                results[number] = reply
            refused = [number for number in pending if isinstance(results[number], redis.ResponseError)]
            if self._moving:
                for number in set(pending).difference(refused):
                    self._moving.pop(calls[number].partition, None)
            if any(isinstance(results[number], exceptions.MovedError) for number in refused):
                with suppress(StoreUnavailable):
                    self.discover()
            pending = []
            for number in refused:
                if error := self._final_error(calls[number].partition, results[number]):
                    results[number] = error
                else:
                    pending.append(number)
            if pending:
                time.sleep(0.005 * attempt)
            attempt += 1
        return results

    def route(self, calls: Sequence[Call]) -> dict[Shard | StoreUnavailable, list[int]]:
        """Returns the positions of the calls by their shard, or by the reason why they cannot be sent."""
        by_shard: defaultdict[Shard | None, list[int]] = defaultdict(list)
        by_slot = self._by_slot
        for number, call in enumerate(calls):
            by_shard[by_slot[call.partition.slot] if by_slot else None].append(number)
        routes: dict[Shard | StoreUnavailable, list[int]] = {}
        for shard, numbers in by_shard.items():
            if shard and not (down := self._down.get(shard)):
                routes[shard] = numbers
            else:
                routes[StoreUnavailable(down[1] if shard and down else "no Redis server has some slots")] = numbers
                self._start_probe()
        return routes

    def failed(self, shard: Shard, partition: Partition, error: Exception) -> StoreUnavailable:
        """In a cluster, later calls to the shard fail at once until a probe succeeds. So no batch waits for it."""
        unavailable = shard.unavailable(error)
        shard.examine_next_time()
        if self.is_cluster:
            self._down[shard] = (partition, unavailable)
            self._start_probe()
        return unavailable

    def discover(self) -> None:
        """Asks some node which shard has each slot. It is not always the same one, which may be cut off."""
        known = {*self.nodes, *self.address.hosts}
        errors = []
        for host in sorted(known, key=lambda host: (self.nodes.get(host) in self._down, random.random())):
            node = self.nodes.get(host) or self._new_shard(host)
            try:
                with node.connection() as connection:
                    self.is_cluster = self.is_cluster or b"cluster_enabled:1" in ask(connection, "INFO", "cluster")
                    ranges = ask(connection, "CLUSTER", "SLOTS") if self.is_cluster else None
                    if ranges == []:
                        raise exceptions.ClusterError("it knows of no slots; create the cluster first")
            except FAILURES as error:
                errors.append(node.unavailable(error))
                continue
            if ranges is None:
                self.nodes, self._by_slot = {host: node}, [node] * SLOTS
            else:
                self._learn(ranges, host)
            if self.nodes.get(host) is not node:
                node.close()
            return
        raise errors[0]

    def add_unlisted_replicas(self) -> None:
        """CLUSTER SLOTS leaves out a replica that has had no write yet, as in a new cluster."""
        for asked in list(self.nodes.values()):
            with suppress(*FAILURES), asked.connection() as connection:
                listed = {member[2].decode() for one in ask(connection, "CLUSTER", "SLOTS") for member in one[2:]}
                for node in read_nodes(connection):
                    if "slave" in node.flags and node.id not in listed and not node.flags & {"fail", "noaddr"}:
                        name, _, port = node.name.rpartition(":")
                        self.nodes.setdefault((name, int(port)), self._new_shard((name, int(port))))
                return

    def close(self) -> None:
        for node in self.nodes.values():
            node.close()

    def _new_shard(self, host: Host) -> Shard:
        return Shard(self.address, host, self.is_cluster, self.run_ids)

    def _learn(self, ranges: list[Any], asked: Host) -> None:
        nodes: dict[Host, Shard] = {}
        by_slot: list[Shard | None] = [None] * SLOTS
        for first, last, *members in ranges:
            hosts = [(name.decode() if name else asked[0], port) for name, port, *_ in members]
            for host in hosts:
                nodes[host] = nodes.get(host) or self.nodes.get(host) or self._new_shard(host)
            by_slot[first : last + 1] = [nodes[hosts[0]]] * (last + 1 - first)
        self.nodes, self._by_slot = nodes, by_slot

    def _run_once(self, calls: list[Call], is_durable: bool, with_source: bool) -> list[Any]:
        results: list[Any] = [None] * len(calls)
        trips: dict[Shard, Iterator[list[Any]]] = {}
        replies: dict[Shard | StoreUnavailable, list[Any]] = {}
        routes = self.route(calls)
        for shard, numbers in routes.items():
            if isinstance(shard, Shard):
                trips[shard] = shard.run([calls[number] for number in numbers], is_durable, with_source)
            else:
                replies[shard] = [shard] * len(numbers)
        for _ in ("send", "receive"):
            for shard, trip in list(trips.items()):
                try:
                    replies[shard] = next(trip)
                except FAILURES as error:
                    replies[shard] = [self.failed(shard, calls[routes[shard][0]].partition, error)] * len(routes[shard])
                    del trips[shard]
        for route, numbers in routes.items():
            for number, reply in zip(numbers, replies[route], strict=True):
                results[number] = reply
        return results

    def _final_error(self, partition: Partition, error: redis.ResponseError) -> StoreUnavailable | None:
        """Returns None for a call that did not run, and should be sent again."""
        if isinstance(error, exceptions.NoScriptError):
            return None
        if isinstance(error, _MOVING):
            if time.monotonic() - self._moving.setdefault(partition, time.monotonic()) < MOVE_SECONDS:
                return None
            return StoreUnavailable(
                f"slot {partition.slot} is moving to another shard; if that has stopped, run redis-cli --cluster fix"
            )
        if isinstance(error, exceptions.OutOfMemoryError):
            return StoreFull("Redis is at its maxmemory and takes no new work; add memory, or shorten TCC_RETENTION")
        if str(error).startswith(scripts.LOST):
            return PartitionLost(
                f"Redis has lost the keys {partition.name}:* of slot {partition.slot}; restore them from a backup"
            )
        return StoreUnavailable(f"Redis refused a command: {str(error).splitlines()[0]}")

    def _start_probe(self) -> None:
        if self._probing.acquire(blocking=False):
            try:
                threading.Thread(target=self._probe, name="tcc-redis-probe", daemon=True).start()
            except RuntimeError:  # The system has no thread to spare, or the interpreter is exiting.
                self._probing.release()

    def _probe(self) -> None:
        """Looks once for a failover, and for shards that have come back."""
        try:
            with suppress(StoreUnavailable):
                self.discover()
            for shard, (partition, _) in list(self._down.items()):
                try:
                    if shard in self.primaries:
                        list(shard.run([Call(partition, scripts.READ)], is_durable=True, with_source=True))
                    del self._down[shard]
                except FAILURES as error:
                    self._down[shard] = (partition, shard.unavailable(error))
            time.sleep(PROBE_SECONDS)
        finally:
            self._probing.release()
