"""Everything the coordinator does with a message broker: queue calls and their replies, triggers, and saga reports."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cached_property, partial

from coordinator.core.events import Replied, Reply
from coordinator.core.model import Branch
from coordinator.core.rules import Rules
from coordinator.engine.engine import Engine
from coordinator.engine.observers import log
from coordinator.service import choreography, queue_answers
from coordinator.service.triggers import Triggers, read_triggers
from coordinator.settings import Settings
from coordinator.transports import Response, wire
from coordinator.transports.queue import QueueTransport
from tcc import protocol
from tcc.errors import RequestError
from tcc.events.brokers import Delivery, Message, Queue, open_broker
from tcc.events.calls import REPLY_QUEUE, Correlation, header, is_genuine_reply
from tcc.events.consumer import Consumer, Handle, Handling
from tcc.events.event import SAGA_QUEUE
from tcc.events.workers import Worker
from tcc.questions import QUESTIONS

REPLY_THREADS = 32  # They repeat the replies that could not be stored at the first attempt.
PURGE_SECONDS = 30.0

_BAD_SIGNATURE = "the reply's signature is missing or wrong; coordinator and participant need the same TCC_SECRET"
_DROPPED = {
    "not_found": "it is not in this store; coordinators that share a virtual host must share their database",
    "damaged": "its record is damaged",
}


class BrokerLink:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._triggers = read_triggers(settings.triggers)
        self._workers: list[Worker] = []

    @cached_property
    def transport(self) -> QueueTransport:
        return QueueTransport(open_broker(self._settings.broker, asyncio.get_running_loop()), self._settings.secret)

    async def start(self, engine: Engine) -> list[tuple[str, float, Callable[[], Awaitable[None]]]]:
        jobs: list[tuple[str, float, Callable[[], Awaitable[None]]]] = []
        if self._settings.broker:
            self._consume(engine, "the reply queue", REPLY_QUEUE, partial(_take_reply, engine), REPLY_THREADS, True)
        if timeout := self._settings.saga_timeout:
            self._consume(
                engine, "the saga listener", SAGA_QUEUE, partial(choreography.take_report, engine, timeout), 2
            )
            jobs.append(("purge sagas", PURGE_SECONDS, partial(engine.offload, choreography.purge, engine)))
        if self._triggers:
            self._workers.append(Triggers(engine, self._triggers))
        await asyncio.gather(*(asyncio.to_thread(worker.start) for worker in self._workers))
        return jobs

    async def stop(self) -> None:
        await asyncio.gather(*(asyncio.to_thread(worker.stop) for worker in self._workers))

    def _consume(
        self, engine: Engine, label: str, queue: str, take: Handle, threads: int, never_blocks: bool = False
    ) -> None:
        broker = open_broker(self._settings.broker, engine.loop)
        self._workers.append(Consumer(label, broker, Queue(queue), take, threads, engine.store.now, never_blocks))


def _take_reply(engine: Engine, delivery: Delivery) -> Handling:
    """RabbitMQ's replies arrive on the engine's loop. Retries and the embedded broker's replies come from threads."""
    storing = _store_reply(engine, delivery)
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run_coroutine_threadsafe(storing, engine.loop)
    return loop.create_task(storing)


async def _store_reply(engine: Engine, delivery: Delivery) -> None:
    """Returns once the reply's effect is durable. One that cannot be used is dropped: its call is simply repeated."""
    message = delivery.message
    call = Correlation.parse(message.correlation_id)
    status = header(message, protocol.STATUS_HEADER)
    if call is None or not (len(status) == 3 and status.isascii() and status.isdigit()):
        fault = "a correlation_id that names a call" if call is None else f"a status code in {protocol.STATUS_HEADER}"
        log.warning("dropped the queue reply %r, which lacks %s", message.correlation_id, fault)
        return
    body = message.body[: protocol.MAX_REPLY_BYTES + 1]
    response = Response(int(status), body, header(message, "Retry-After"), header(message, protocol.CHILDREN_HEADER))
    response.receipt = header(message, protocol.RECEIPT_HEADER) or None
    try:
        await _apply_reply(engine, call, message, response)
    except RequestError as error:
        if error.code not in _DROPPED:
            raise
        log.warning("dropped the queue reply for transaction %s: %s", call.transaction_id, _DROPPED[error.code])


async def _apply_reply(engine: Engine, call: Correlation, message: Message, response: Response) -> None:
    id, find = call.transaction_id, partial(_find_call, call.idempotency_key)
    read = partial(_checked_reply, engine, call, message, response)
    if id == queue_answers.NO_TRANSACTION and await queue_answers.deliver(engine, call.idempotency_key, read):
        return
    found = await engine.request(id, find)
    if found is None and engine.reload(id):  # Another coordinator may have made the call since this one last read.
        found = await engine.request(id, find)
    if found is not None and (reply := read(*found)):
        branch, operation = found
        await engine.request(id, lambda _: None, event=Replied(branch.name, operation, call.attempt, reply))


def _checked_reply(
    engine: Engine, call: Correlation, message: Message, response: Response, branch: Branch, operation: str
) -> Reply | None:
    own, settings = engine.dispatcher.participants.find(branch.plan.url_of(operation)), engine.settings
    secrets = (own and own.secrets) or tuple(filter(None, (settings.secret, settings.second_secret)))
    if secrets and not any(is_genuine_reply(message, secret) for secret in secrets):
        log.warning("ignored the queue reply %r: %s", message.correlation_id, _BAD_SIGNATURE)
        if call.attempt is None:  # It would complete an HTTP call, which has an answer already.
            return None
        response = Response(401, _BAD_SIGNATURE.encode(), lost=True)  # The call may have taken effect.
    elif own:
        response.body = own.hide(response.status, response.body)
    return _read_reply(branch, operation, call, response, engine.clock.now())


def _read_reply(branch: Branch, operation: str, call: Correlation, response: Response, now: float) -> Reply:
    """Reads a queue reply. The correlation id names the call, so a receipt is checked only if there is one."""
    own_keys = (value for name, value in branch.plan.headers.items() if name.lower() == "idempotency-key")
    key = next(own_keys, call.idempotency_key)
    if response.receipt in (None, key) and not branch.plan.is_foreign(operation) and operation not in QUESTIONS:
        return wire.read_response(branch.plan, operation, response, now)
    return wire.read_reply(branch, operation, key, response, now)


def _find_call(key: str, rules: Rules) -> tuple[Branch, str] | None:
    """Finds the operation under way that has this key. A late, repeated or earlier run's reply has none."""
    transaction = rules.transaction
    _, run = transaction.undo_of or (transaction.id, transaction.run)
    for branch in rules.record.under_way():
        operation, is_sent = branch.progress.operation or "", branch.progress.started_at is not None
        if is_sent and protocol.idempotency_key(run, branch.name, operation) == key:
            return branch, operation
    return None
