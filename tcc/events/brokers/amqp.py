"""RabbitMQ, through pika on an event loop."""

import asyncio
import concurrent.futures
import contextlib
import logging
import queue as queues
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from itertools import takewhile
from typing import Any, TypeVar

from pika.exceptions import ChannelClosedByBroker
from pika.spec import NOT_FOUND

from tcc.events.brokers import PREFETCH, BrokerUnavailable, Delivery, Message, Queue
from tcc.events.brokers.amqp_link import Link, read_url
from tcc.events.brokers.amqp_publisher import EXCHANGE, Publisher
from tcc.loops import new_event_loop

_OPERATION_SECONDS = 30  # A broker that is short of memory or disk stops reading, and sends no error.
_GATHER_SECONDS = 0.005  # Acknowledgements wait this long for others. Nothing waits for them but the broker's prefetch.

T = TypeVar("T")

# Callers report a lost connection in one line. pika would add several tracebacks for each attempt.
if not (_pika_log := logging.getLogger("pika")).level:
    _pika_log.setLevel(logging.CRITICAL)


class AMQPBroker:
    def __init__(self, url: str, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._parameters = read_url(url)
        self._starting = threading.Lock()
        self._connecting = asyncio.Lock()
        self._loop = self._given_loop = loop
        self._publisher: Publisher | None = None

    def declare(self, queue: Queue) -> None:
        self.run(self._declare_alone(queue))

    def publish(self, messages: Sequence[Message]) -> list[str | None]:
        return self.run(self._publish(messages))

    async def publish_async(self, messages: Sequence[Message]) -> list[str | None]:
        try:
            return await _in_time(self._publish(messages))
        except Exception as error:
            raise self._unavailable(error) from None

    def subscribe(self, queue: Queue) -> "_Subscription":
        return self.run(self._subscribe(queue))

    def close(self) -> None:
        with self._starting:
            loop, self._loop = self._loop, self._given_loop
        if loop is not None:
            asyncio.run_coroutine_threadsafe(self.close_async(), loop).result()
            if loop is not self._given_loop:
                loop.call_soon_threadsafe(loop.stop)

    async def close_async(self) -> None:
        await self._drop(self._publisher)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        with self._starting:
            if self._loop is None:
                self._loop, self._connecting = new_event_loop(), asyncio.Lock()
                threading.Thread(target=_serve, args=[self._loop], name="tcc-amqp", daemon=True).start()
            future = asyncio.run_coroutine_threadsafe(_in_time(work), self._loop)
        try:
            return future.result()
        except (Exception, concurrent.futures.CancelledError) as error:
            raise self._unavailable(error) from None

    def _unavailable(self, error: BaseException) -> BrokerUnavailable:
        """Whatever is waiting fails with the cause of the closure, which can be of any class."""
        address = f"{self._parameters.host}:{self._parameters.port}"
        return BrokerUnavailable(f"the broker at {address}: {str(error) or repr(error)}")

    @contextlib.asynccontextmanager
    async def _new_link(self) -> AsyncIterator[Link]:
        """The link stays open, unless the block fails."""
        link = Link()
        try:
            await link.open(self._parameters)
            yield link
        except BaseException:
            await link.close()
            raise

    async def _declare_alone(self, queue: Queue) -> None:
        async with self._new_link() as link:
            await _declare(link, queue)
        await link.close()

    async def _subscribe(self, queue: Queue) -> "_Subscription":
        # Use a separate connection: the broker blocks one that publishes too fast, including its acknowledgements.
        async with self._new_link() as link:
            await _declare(link, queue)
            await link.ask(link.channel.basic_qos, prefetch_count=PREFETCH)
            subscription = _Subscription(self, link)
            await link.ask(link.channel.basic_consume, queue.name, subscription.accept)
        return subscription

    async def _publish(self, messages: Sequence[Message]) -> list[str | None]:
        publisher = await self._open_publisher()
        try:
            return await publisher.publish(messages)
        except BaseException:
            await self._drop(publisher)
            raise

    async def _open_publisher(self) -> Publisher:
        async with self._connecting:
            if self._publisher is None or not self._publisher.link.channel.is_open:
                await self._drop(self._publisher)
                async with self._new_link() as link:
                    await _declare_exchange(link)
                    publisher = Publisher(link)
                    link.channel.add_on_return_callback(publisher.on_return)
                    await link.ask(link.channel.confirm_delivery, publisher.on_confirm)
                self._publisher = publisher
            return self._publisher

    async def _drop(self, publisher: Publisher | None) -> None:
        if publisher is not None and publisher is self._publisher:
            self._publisher = None
            await publisher.link.close()


class _Subscription:
    def __init__(self, broker: AMQPBroker, link: Link) -> None:
        self._broker = broker
        self._link = link
        self._loop = asyncio.get_running_loop()
        self._arrived: queues.SimpleQueue[list[Delivery]] = queues.SimpleQueue()
        self._take: Callable[[list[Delivery]], None] = self._arrived.put
        self._arriving: list[Delivery] = []
        self._handled: deque[int] = deque()  # The tags to acknowledge.
        self._is_acknowledging = self._is_cancelled = False
        self._held: dict[int, None] = {}  # The tags that are not acknowledged, in order.
        link.channel.add_on_cancel_callback(self._on_cancel)
        # pika would discard a message whose headers it cannot read. With no id, it becomes a dead letter instead.
        deliver = link.channel._on_deliver

        def deliver_anyway(method: object, header: Any, body: bytes) -> None:
            header.decode_error = None
            deliver(method, header, body)

        link.channel._on_deliver = deliver_anyway

    def accept(self, _channel: object, method: Any, properties: Any, body: bytes) -> None:
        headers = properties.headers or {}
        message = Message(
            id=properties.message_id and _text(properties.message_id),
            route=_text(method.routing_key),
            body=body,
            headers={_text(name): _text(value) for name, value in headers.items()},
            direct=not method.exchange,
            reply_to=properties.reply_to and _text(properties.reply_to),
            correlation_id=properties.correlation_id and _text(properties.correlation_id),
        )
        is_counted = bool(method.redelivered and headers.get("x-delivery-count"))
        if not self._arriving:
            self._loop.call_soon(self._hand_over)
        self._arriving.append(Delivery(message, method.delivery_tag, method.redelivered, is_counted))
        self._held[method.delivery_tag] = None

    def receive(self, timeout: float) -> list[Delivery]:
        if self._is_cancelled or not self._link.channel.is_open:
            raise BrokerUnavailable("the broker ended the subscription")
        try:
            deliveries = self._arrived.get(timeout=timeout)
        except queues.Empty:
            return []
        for _ in range(self._arrived.qsize()):
            deliveries += self._arrived.get()
        return deliveries

    def push_to(self, take: Callable[[list[Delivery]], None]) -> None:
        async def switch() -> None:
            self._take = take
            while not self._arrived.empty():
                take(self._arrived.get())

        self._broker.run(switch())

    def acknowledge(self, delivery: Delivery) -> None:
        self._handled.append(delivery.tag)
        if not self._is_acknowledging:
            self._is_acknowledging = True
            with contextlib.suppress(RuntimeError):  # The loop has closed, so the message comes again.
                self._loop.call_soon_threadsafe(self._loop.call_later, _GATHER_SECONDS, self._send_acknowledgements)

    def close(self) -> None:
        self._broker.run(self._close())

    async def _close(self) -> None:
        self._send_acknowledgements()
        await self._link.close()

    def _on_cancel(self, _frame: object) -> None:
        """Deleting a queue cancels its consumers."""
        self._is_cancelled = True

    def _hand_over(self) -> None:
        deliveries, self._arriving = self._arriving, []
        self._take(deliveries)

    def _send_acknowledgements(self) -> None:
        """One frame covers the oldest messages, up to the first that is still being handled."""
        self._is_acknowledging = False
        tags = {self._handled.popleft() for _ in range(len(self._handled))} & self._held.keys()
        if not self._link.channel.is_open:
            return
        if oldest := list(takewhile(tags.__contains__, self._held)):
            self._link.channel.basic_ack(oldest[-1], multiple=True)
        for tag in tags.difference(oldest):
            self._link.channel.basic_ack(tag)
        for tag in tags:
            del self._held[tag]


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # On the way out it cancels whatever is left.
        runner.get_loop().run_forever()


async def _in_time(work: Coroutine[Any, Any, T]) -> T:
    async with asyncio.timeout(_OPERATION_SECONDS):
        return await work


async def _declare_exchange(link: Link) -> None:
    await link.ask(link.channel.exchange_declare, EXCHANGE, "topic", durable=True)


async def _declare(link: Link, queue: Queue) -> None:
    try:  # A queue that an operator made, as a quorum queue for instance, is taken as it is.
        await link.ask(link.channel.queue_declare, queue.name, passive=True)
    except ChannelClosedByBroker as error:
        if error.reply_code != NOT_FOUND:
            raise
        await link.open_channel()
        arguments = {"x-single-active-consumer": True} if queue.ordered else {}
        await link.ask(link.channel.queue_declare, queue.name, durable=True, arguments=arguments)
    if queue.topics:
        await _declare_exchange(link)
    for topic in queue.topics:
        await link.ask(link.channel.queue_bind, queue.name, EXCHANGE, topic)


def _text(value: object) -> str:
    if type(value) is str:
        return value
    return value.decode(errors="replace") if isinstance(value, bytes | bytearray) else str(value)
