"""Publishes to RabbitMQ, and finds out for each message whether the broker took it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from pika import BasicProperties
from pika.exceptions import ShortStringTooLong
from pika.spec import PERSISTENT_DELIVERY_MODE, Basic

from tcc.events.brokers import UNROUTABLE, Message
from tcc.events.brokers.amqp_link import Link

EXCHANGE = "tcc.events"

_MAX_HEADER_CHARACTERS = 100_000  # Headers travel in one frame, of 128 KiB.
_REJECTED = "rejected by the broker: a queue is full or failing"

_Name = tuple[str | None, str]  # A message's id and route.


@dataclass(slots=True)
class _Batch:
    reasons: list[str | None]
    confirmed: asyncio.Future[None]
    unconfirmed: int = 0


class Publisher:
    """The broker numbers a channel's messages, and confirms them by number."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._count = 0
        self._unconfirmed: dict[int, tuple[_Batch, int, _Name]] = {}  # Each with its position in its batch.
        self._numbers: dict[_Name, list[int]] = {}

    async def publish(self, messages: Sequence[Message]) -> list[str | None]:
        batch = _Batch([self._send(message) for message in messages], self.link.expect())
        for position, message in enumerate(messages):
            if batch.reasons[position] is None:
                self._count += 1
                self._unconfirmed[self._count] = batch, position, (name := (message.id, message.route))
                self._numbers.setdefault(name, []).append(self._count)
                batch.unconfirmed += 1
        if not batch.unconfirmed:
            batch.confirmed.set_result(None)
        await batch.confirmed
        return batch.reasons

    def on_return(self, _channel: object, method: Any, properties: Any, _body: bytes) -> None:
        """It comes before the message's confirm, and has no number. Of two that look alike, both count as returned."""
        for number in self._numbers.get((properties.message_id, method.routing_key), ()):
            batch, position, _ = self._unconfirmed[number]
            batch.reasons[position] = UNROUTABLE

    def on_confirm(self, frame: Any) -> None:
        last = frame.method.delivery_tag
        for number in list(takewhile(last.__ge__, self._unconfirmed)) if frame.method.multiple else [last]:
            batch, position, name = self._unconfirmed.pop(number)
            self._numbers[name].remove(number)
            if not self._numbers[name]:
                del self._numbers[name]
            if isinstance(frame.method, Basic.Nack):
                batch.reasons[position] = _REJECTED
            batch.unconfirmed -= 1
            if not batch.unconfirmed and not batch.confirmed.done():
                batch.confirmed.set_result(None)

    def _send(self, message: Message) -> str | None:
        # In both cases RabbitMQ would close the channel, which other messages share.
        if "CC" in message.headers or "BCC" in message.headers:
            return "the headers CC and BCC are reserved by the broker"
        if sum(map(len, message.headers)) + sum(map(len, message.headers.values())) > _MAX_HEADER_CHARACTERS:
            return f"the headers have more than {_MAX_HEADER_CHARACTERS} characters"
        properties = BasicProperties(
            content_type="application/json",
            headers=message.headers,
            delivery_mode=PERSISTENT_DELIVERY_MODE,
            message_id=message.id,
            reply_to=message.reply_to,
            correlation_id=message.correlation_id,
        )
        exchange = "" if message.direct else EXCHANGE
        try:
            self.link.channel.basic_publish(exchange, message.route, message.body, properties, mandatory=True)
        except ShortStringTooLong:
            return "its id, its topic or a header's name has more than 255 bytes"
        return None
