"""Hands calls to a message broker. Their replies come through `service.broker`, to whichever coordinator is free."""

import asyncio

from coordinator.batching import Batcher, Threads
from coordinator.core.events import Reply, no_answer
from coordinator.transports import Request, Transport, UrlError, wire
from tcc import protocol
from tcc.events.brokers import UNROUTABLE, AsyncBroker, Broker, BrokerUnavailable, Message, Queue
from tcc.events.calls import METHOD_HEADER, REPLY_QUEUE, Correlation, parse_address

_LATE = TimeoutError()


class QueueTransport(Transport):
    """Open the broker with the engine's loop, so that a call needs no other thread."""

    def __init__(self, broker: Broker, secret: str | None) -> None:
        self._broker = broker
        self._secret = secret
        self._thread = Threads(1, "tcc-queue")
        self._batcher = Batcher[Message, str | None](lambda messages: asyncio.create_task(self._publish(messages)))
        self._async_broker = broker if isinstance(broker, AsyncBroker) else None
        self._waiting: set[str | None] = set()  # The messages whose calls have neither timed out nor been cancelled.
        self._has_reply_queue = False

    @staticmethod
    def check(url: str) -> UrlError | None:
        try:
            parse_address(url)
        except ValueError as error:
            return UrlError("invalid_url", str(error))
        return None

    async def send(self, request: Request) -> Reply | None:
        if error := self.check(request.url):
            return no_answer("bad address", error.message, sent=False, permanent=True)
        message, loop = self._build_message(request), asyncio.get_running_loop()
        published: asyncio.Future[str | Exception | None] = loop.create_future()

        def then(result: str | Exception | None) -> None:
            if not published.done():
                published.set_result(result)

        self._waiting.add(message.id)
        self._batcher.add(message, len(message.body), then)
        timer = loop.call_later(request.timeout, then, _LATE)
        try:
            failure = await published
        finally:
            timer.cancel()
            self._waiting.remove(message.id)
        if failure is _LATE:
            return no_answer("timeout", f"the broker did not take the call within {request.timeout:g} s")
        if isinstance(failure, Exception) and not isinstance(failure, BrokerUnavailable):
            raise failure
        return None if failure is None else no_answer("broker error", wire.excerpt(str(failure)))

    async def close(self) -> None:
        if self._async_broker:
            await self._async_broker.close_async()
        else:
            self._broker.close()  # This blocks briefly, but no thread can be started while the interpreter exits.
        self._thread.close()

    def _build_message(self, request: Request) -> Message:
        queue, method = parse_address(request.url)
        headers = request.headers
        if method is not None:
            headers = {**headers, METHOD_HEADER: method}
            # The method picks the handler, so a signature has to cover it. A call that has none must not get one.
            if (secret := request.secret or self._secret) and protocol.SIGNATURE_HEADER in headers:
                headers[protocol.SIGNATURE_HEADER] = protocol.sign(secret, headers, request.body)
        transaction = request.transaction
        key = protocol.idempotency_key(headers[protocol.RUN_HEADER], request.branch.name, request.operation)
        correlation = str(Correlation(transaction.id, key, request.attempt))
        return Message(protocol.new_id(), queue, request.body, headers, True, REPLY_QUEUE, correlation)

    async def _publish(self, messages: list[Message]) -> list[str | None]:
        if not self._has_reply_queue:
            await self._thread(self._broker.declare, Queue(REPLY_QUEUE))
            self._has_reply_queue = True
        wanted = [message for message in messages if message.id in self._waiting]
        reasons = await self._try_publishing(wanted)
        # Declare missing queues, so that calls wait for a participant that has never started.
        if unroutable := [message for message in wanted if reasons[message.id] == UNROUTABLE]:
            for name in {message.route for message in unroutable}:
                await self._thread(self._broker.declare, Queue(name))
            reasons |= await self._try_publishing(unroutable)
        return [reasons.get(message.id, "abandoned") for message in messages]

    async def _try_publishing(self, messages: list[Message]) -> dict[str | None, str | None]:
        if not messages:
            return {}
        if self._async_broker:
            reasons = await self._async_broker.publish_async(messages)
        else:
            reasons = await self._thread(self._broker.publish, messages)
        return dict(zip((message.id for message in messages), reasons, strict=True))
