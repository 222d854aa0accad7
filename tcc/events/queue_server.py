"""Serves a `Participant` from a queue: the same handlers and barrier as over HTTP."""

import asyncio
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import nullcontext
from queue import SimpleQueue
from typing import TYPE_CHECKING, Self

from tcc import arguments, protocol
from tcc.events.brokers import UNROUTABLE, BrokerUnavailable, Delivery, Message, Queue, open_broker
from tcc.events.calls import METHOD_HEADER, check_queue_name, header, reply_message
from tcc.events.consumer import Consumer
from tcc.events.workers import Job, log
from tcc.participant import Participant
from tcc.participant.wire import CallReply

if TYPE_CHECKING:
    from flask import Flask


class QueueServer(Consumer):
    """Answers the calls to `queue:NAME`, where `queue` defaults to the participant's name.

    A call is acknowledged once its reply is published. An async participant needs `async with`. A participant on
    Flask-SQLAlchemy's `db` needs the `app`.
    """

    def __init__(
        self,
        participant: Participant,
        queue: str | None = None,
        *,
        broker: str | None = None,
        threads: int = 4,
        app: "Flask | None" = None,
    ) -> None:
        arguments.require("participant", participant, Participant, "a Participant")
        arguments.require_app(app)
        name = check_queue_name(participant.name if queue is None else queue)
        super().__init__(f"queue {name}", open_broker(broker), Queue(name), self._serve, threads)
        self._participant = participant
        self._context = app.app_context if app else nullcontext
        self._loop: asyncio.AbstractEventLoop | None = None

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        return await asyncio.to_thread(self.start)

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.stop)

    def _open(self) -> Iterable[Job]:
        if self._participant.is_async and self._loop is None:
            raise TypeError(f"participant {self._participant.name} is async: use `async with QueueServer(...)`")
        self._replies: SimpleQueue[tuple[Message, Future[None]] | None] = SimpleQueue()
        # Not a job: it has to outlive the handlers that are still running when the server stops.
        threading.Thread(target=self._publish_replies, args=[self._replies], name=self.label, daemon=True).start()
        return super()._open()

    def _close(self) -> None:
        super()._close()
        self._replies.put(None)

    def _serve(self, delivery: Delivery) -> Future[None] | None:
        call = delivery.message
        status, headers, body = self._answer(call)
        if not call.reply_to:
            log.error("%s: message %r has no reply_to, so its answer %d goes nowhere", self.label, call.id, status)
            return None
        published: Future[None] = Future()
        self._replies.put((reply_message(call, status, headers, body, self._participant.secrets), published))
        return published

    def _publish_replies(self, replies: SimpleQueue[tuple[Message, Future[None]] | None]) -> None:
        """Publish together whatever was answered while the broker confirmed the previous replies."""
        while all(taken := [replies.get(), *(replies.get() for _ in range(replies.qsize()))]):
            batch = [reply for reply in taken if reply]
            try:
                reasons = self._broker.publish([message for message, _ in batch])
            except Exception as error:
                for _, published in batch:
                    published.set_exception(error)
                continue
            for (message, published), reason in zip(batch, reasons, strict=True):
                if reason == UNROUTABLE:  # The coordinator calls again, and the barrier replays the answer.
                    log.error("%s: the reply queue %r does not exist", self.label, message.route)
                if reason in (None, UNROUTABLE):
                    published.set_result(None)
                else:
                    published.set_exception(BrokerUnavailable(reason))

    def _answer(self, call: Message) -> CallReply:
        method = header(call, METHOD_HEADER) or header(call, protocol.OPERATION_HEADER)
        if self._participant.is_async and self._loop is not None:
            answering = self._participant.handle_async(method, call.headers, call.body)
            return asyncio.run_coroutine_threadsafe(answering, self._loop).result()
        with self._context():
            return self._participant.handle(method, call.headers, call.body)
