"""Refuses, at the start, servers that could forget a write. `Shard` goes on examining them while they are in use."""

import logging
import re

import redis

from coordinator.store.interface import StoreError
from coordinator.store.redis.replicas import read_nodes, require_manual_failover
from coordinator.store.redis.servers import Servers
from tcc.redis_durability import CanForget, ask, examine, read_settings

OLDEST_VERSION = 7

_VALIDITY, _MIGRATION = "cluster-replica-validity-factor", "cluster-allow-replica-migration"
_COVERAGE = "cluster-require-full-coverage"

log = logging.getLogger("tcc.store")


def check(servers: Servers) -> None:
    """Raises `StoreError`. A node that is down is left out, so that it holds up only its own work."""
    servers.discover()
    if len(servers.address.hosts) > 1 and not servers.is_cluster:
        raise StoreError("the database URL names several hosts, but they are not a Redis Cluster; name the primary")
    if servers.is_cluster:
        servers.add_unlisted_replicas()
    warnings: set[str] = set()
    for node in servers.nodes.values():
        try:
            with node.connection() as connection:
                _check_version(connection)
                if servers.address.is_durable:
                    warnings.update(_check_node(servers, connection))
        except CanForget as error:
            raise StoreError(
                f"{error} ({node.name}); for throwaway data only, add durability=off to the database URL"
            ) from None
        except redis.RedisError as error:
            if not servers.is_cluster:
                raise node.unavailable(error) from None
    if not servers.address.is_durable:
        warnings.add("the database URL has durability=off, so a crash of Redis can leave transactions half done")
    elif servers.address.allows_automatic_failover:
        warnings.add("the database URL has failover=automatic, so a failover of Redis can lose acknowledged writes")
    for warning in sorted(warnings):
        log.warning("%s", warning)


def _check_version(connection: redis.Connection) -> None:
    found = re.search(rb"redis_version:([0-9]+)", ask(connection, "INFO", "server"))
    if not found or int(found[1]) < OLDEST_VERSION:
        raise StoreError(f"the store needs Redis {OLDEST_VERSION} or later, or Valkey")


def _check_node(servers: Servers, connection: redis.Connection) -> list[str]:
    """Returns warnings. A replica must pass too, since it may become the primary."""
    durability = examine(connection)
    replicas = len(durability.connected)
    warnings = []
    if not durability.syncs_always and read_settings(connection, "appendfsync"):
        if servers.is_cluster:
            raise CanForget(
                "Redis deletes a slot that has moved before its new shard has it on disk; "
                "set appendfsync always and no-appendfsync-on-rewrite no"
            )
        warnings.append("each write waits up to a second for Redis to sync its disk; set appendfsync always")
    if not servers.is_cluster:
        if replicas > servers.address.replicas:
            raise CanForget(
                "Redis forgets a replica that is cut off, and a failover to it would lose writes; "
                f"add replicas={replicas} to the database URL, so that every write waits for them"
            )
        return warnings
    nodes = read_nodes(connection)
    if not servers.address.allows_automatic_failover and any("slave" in node.flags for node in nodes):
        require_manual_failover(nodes)  # Primaries too, since one that is replaced returns as a replica.
    settings = read_settings(connection, _VALIDITY, _MIGRATION, _COVERAGE)
    if settings.get(_VALIDITY) == "0":
        raise CanForget(f"Redis can promote a replica that has not caught up since it started; set {_VALIDITY} 10")
    if settings.get(_MIGRATION) == "yes" and replicas > 1:
        raise CanForget(f"Redis can move a replica to another shard, and promote it too early; set {_MIGRATION} no")
    if settings.get(_COVERAGE) == "yes":
        warnings.append(f"one shard that is down stops the whole Redis Cluster; set {_COVERAGE} no")
    return warnings
