"""Events that commit with a service's own writes, are handled once, and can form a saga with no coordinator."""

from typing import TYPE_CHECKING

from tcc import lazy

if TYPE_CHECKING:
    from tcc.events import outbox
    from tcc.events.event import Event
    from tcc.events.inbox import Retry
    from tcc.events.queue_server import QueueServer
    from tcc.events.relay import Relay
    from tcc.events.subscriber import Subscriber
    from tcc.events.tables import add_tables, create_tables
    from tcc.events.workers import run

__all__ = ["Event", "QueueServer", "Relay", "Retry", "Subscriber", "add_tables", "create_tables", "outbox", "run"]

# Loaded on first use: the coordinator needs only the messages' formats, and not SQLAlchemy's ORM.
_MODULES = {
    "Event": "event",
    "QueueServer": "queue_server",
    "Relay": "relay",
    "Retry": "inbox",
    "Subscriber": "subscriber",
    "add_tables": "tables",
    "create_tables": "tables",
    "outbox": "outbox",
    "run": "workers",
}

if not TYPE_CHECKING:
    __getattr__ = lazy.exports(__name__, _MODULES)
