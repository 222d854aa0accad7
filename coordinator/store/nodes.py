"""The coordinators that share the store, and the participants that operators have paused."""

from typing import NamedTuple

from sqlalchemy import delete, select, update

from coordinator.store.database import Database
from coordinator.store.tables import nodes, pauses
from tcc.sql import insert_if_absent

LEASE_SECONDS = 5.0  # A node that has been silent for this long counts as dead.


class Node(NamedTuple):
    id: str
    name: str
    started_at: float
    seen_at: float


def announce(database: Database, node: Node) -> None:
    with database.writing() as connection:
        if not connection.execute(update(nodes).where(nodes.c.id == node.id).values(seen_at=node.seen_at)).rowcount:
            insert_if_absent(connection, nodes, node._asdict())


def live(database: Database, now: float) -> list[Node]:
    query = select(nodes).where(nodes.c.seen_at > now - LEASE_SECONDS).order_by(nodes.c.started_at)
    with database.reading() as connection:
        return [Node(*row) for row in connection.execute(query)]


def remove(database: Database, node_id: str) -> None:
    with database.writing() as connection:
        connection.execute(delete(nodes).where(nodes.c.id == node_id))


def paused_hosts(database: Database) -> dict[str, float]:
    """Each paused host, and since when."""
    with database.reading() as connection:
        return dict(connection.execute(select(pauses)).all())


def pause(database: Database, host: str, now: float) -> None:
    with database.writing() as connection:
        insert_if_absent(connection, pauses, {"host": host, "since": now})


def resume(database: Database, host: str) -> None:
    with database.writing() as connection:
        connection.execute(delete(pauses).where(pauses.c.host == host))
