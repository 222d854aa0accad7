"""The broker interface that events and queue branches use, and the choice between its two implementations."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from tcc import arguments
from tcc.environment import read_secret
from tcc.errors import TCCError

DEFAULT_BROKER = "sqlite:///tcc-broker.db"
PREFETCH = 256  # How many unacknowledged messages one subscription may hold.
UNROUTABLE = "unroutable: no queue takes it"


class BrokerURLError(TCCError, ValueError):
    """The broker's URL cannot be used. The message never repeats the URL, which may hold a password."""


class BrokerUnavailable(TCCError):
    """The broker cannot be reached. What was being published may or may not have arrived."""


@dataclass(frozen=True, slots=True)
class Message:
    """`route` is a topic, or a queue's name if the message is `direct`. Only other publishers omit the `id`."""

    id: str | None
    route: str
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)
    direct: bool = False
    reply_to: str | None = None
    correlation_id: str | None = None


@dataclass(frozen=True, slots=True)
class Queue:
    """A durable queue and the topic patterns it takes. An `ordered` one serves one subscription at a time."""

    name: str
    topics: tuple[str, ...] = ()
    ordered: bool = False


@dataclass(frozen=True, slots=True)
class Delivery:
    message: Message
    tag: int
    redelivered: bool
    is_counted: bool = False  # The queue has counted its redeliveries, and may drop it after too many.


class Subscription(Protocol):
    def receive(self, timeout: float) -> list[Delivery]:
        """Return the next messages in queue order. Call it at least once a second, or they may go to others."""

    def push_to(self, take: Callable[[list[Delivery]], None]) -> None:
        """Let a broker that has an event loop give the messages to `take` there, instead of through `receive`."""

    def acknowledge(self, delivery: Delivery) -> None:
        """Remove the message from the queue. Any thread may call this; if it is lost, the message comes again."""

    def close(self) -> None:
        """End the subscription, and requeue the messages that were not acknowledged."""


class Broker(Protocol):
    """Connects on first use and again after a failure. Every method blocks, and may be called from any thread."""

    def declare(self, queue: Queue) -> None:
        """Create the queue if it is missing, and add its topics."""

    def publish(self, messages: Sequence[Message]) -> list[str | None]:
        """Publish, and return for each message `None` once it is on the broker's disk, or why it was rejected."""

    def subscribe(self, queue: Queue) -> Subscription:
        """Declare the queue and start taking its messages."""

    def close(self) -> None: ...


@runtime_checkable
class AsyncBroker(Broker, Protocol):
    """A broker that can also be awaited, on the loop that it was opened with."""

    async def publish_async(self, messages: Sequence[Message]) -> list[str | None]: ...

    async def close_async(self) -> None: ...


def open_broker(url: str | None = None, loop: asyncio.AbstractEventLoop | None = None) -> Broker:
    """Open the broker at the URL, or else at `TCC_BROKER`, or else the embedded one in the working directory.

    A broker that needs an event loop uses `loop`, or else one of its own. Call no blocking method on that loop.
    """
    arguments.require_text(broker=url)
    url = (url or read_secret("TCC_BROKER") or DEFAULT_BROKER).strip()
    if url.startswith("sqlite:///"):
        from tcc.events.brokers.embedded import EmbeddedBroker

        return EmbeddedBroker(url)
    if not url.startswith(("amqp://", "amqps://")):
        raise BrokerURLError("a broker's URL looks like amqp://user:password@host/vhost or sqlite:///broker.db")
    try:
        from tcc.events.brokers.amqp import AMQPBroker
    except ImportError:
        raise BrokerURLError("pika is not installed; it comes with the toolkit's extra [amqp]") from None
    return AMQPBroker(url, loop)
