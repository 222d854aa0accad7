"""Reads from CLUSTER NODES which replicas could be promoted, and whether Redis would do that by itself.

Redis promotes a replica that lacks a slot which has just moved to its primary, and a former primary that has not caught
up. No setting makes it wait for either, so a durable store needs automatic failover turned off.
"""

from typing import NamedTuple

import redis

from tcc.redis_durability import CanForget, ask


class Node(NamedTuple):
    id: str
    name: str
    flags: set[str]
    primary: str
    has_slots: bool


def read_nodes(connection: redis.Connection) -> list[Node]:
    return parse_nodes(ask(connection, "CLUSTER", "NODES").decode())


def parse_nodes(cluster_nodes: str) -> list[Node]:
    return [
        Node(id, address.partition("@")[0], set(flags.split(",")), primary, len(rest) > 4)
        for id, address, flags, primary, *rest in map(str.split, cluster_nodes.splitlines())
    ]


def possible_heirs(nodes: list[Node]) -> list[Node]:
    """Returns the replicas that could take the place of the primary that listed the nodes, connected or not.

    A replica that still follows a replaced primary will follow that one's heir, which may be this primary.
    """
    other_primaries = {
        node.id
        for node in nodes
        if "master" in node.flags
        and "myself" not in node.flags
        and (node.has_slots or not node.flags & {"fail", "fail?"})
    }
    return [node for node in nodes if "slave" in node.flags and node.primary not in other_primaries]


def require_manual_failover(nodes: list[Node]) -> None:
    """Raises `CanForget`. The flag shows the setting even where CONFIG is hidden, or the node is down."""
    for node in nodes:
        if node.flags & {"master", "slave"} and "nofailover" not in node.flags:
            raise CanForget(
                f"Redis can promote {node.name} by itself while it lacks acknowledged writes, as after a slot has "
                "moved; set cluster-replica-no-failover yes on every node, or accept that risk with "
                "failover=automatic in the database URL"
            )
