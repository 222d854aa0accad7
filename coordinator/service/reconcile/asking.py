"""Puts a question to a participant outside any transaction. It is signed, limited and counted as a call is."""

import asyncio
from contextlib import nullcontext
from typing import NamedTuple

import msgspec

from coordinator import addresses
from coordinator.core.events import Deferred, Lost, Queued, Replied, Reply, no_answer
from coordinator.core.model import DEFAULT_CALL_TIMEOUT, Branch, Plan, Progress, Transaction
from coordinator.core.record import Call
from coordinator.core.testimony import decode_answer
from coordinator.engine.engine import Engine
from coordinator.modes import rules_for
from coordinator.service import queue_answers, submissions
from coordinator.transports import scheme_of
from tcc.errors import RequestError
from tcc.protocol import Outcome, idempotency_key
from tcc.questions import HOLDS, ROWS, Answer, BarrierRow, HoldsQuestion, RowsQuestion, Run

ATTEMPTS = 3
PAUSE_SECONDS = 0.5


class _Asker:
    """What the dispatcher takes for the sender of a call."""

    def __init__(self, engine: Engine) -> None:
        self.ended: asyncio.Future[Replied | Deferred | Queued | Lost] = engine.loop.create_future()

    def wants(self, call: Call) -> bool:
        return not self.ended.done()

    def call_queued(self, call: Call) -> None: ...

    def call_left_queue(self, call: Call) -> None: ...

    def call_ended(self, call: Call, event: Replied | Deferred | Queued | Lost) -> None:
        if not self.ended.done():
            self.ended.set_result(event)


class AllRows(NamedTuple):
    rows: list[BarrierRow]
    horizon_ms: int  # Of the participant's purge.
    has_receipt: bool


async def holds_of(engine: Engine, url: str, question: HoldsQuestion) -> Answer:
    return decode_answer((await _ask(engine, url, question)).result)


async def rows_of(engine: Engine, url: str, runs: list[Run]) -> AllRows:
    rows: list[BarrierRow] = []
    question = RowsQuestion(runs)
    while True:
        reply = await _ask(engine, url, question)
        answer = decode_answer(reply.result)
        rows += answer.rows
        if answer.next in (None, question.after):
            return AllRows(rows, answer.horizon_ms, reply.has_receipt)
        question.after = answer.next


async def _ask(engine: Engine, url: str, question: HoldsQuestion | RowsQuestion) -> Reply:
    """Raises `RequestError` if there is no answer: what a silent participant holds must never be guessed."""
    for attempt in range(ATTEMPTS):
        await asyncio.sleep(PAUSE_SECONDS * attempt)
        reply = await _send(engine, url, question)
        if reply.outcome is Outcome.DONE and reply.result:
            return reply
        if reply.outcome is Outcome.REFUSED:
            detail = "does not answer the barrier's questions; check the address, upgrade it, or leave it out"
            raise RequestError(409, "no_questions", f"{addresses.public_url(url)} {detail}")
    raise RequestError(409, "no_answer", f"{addresses.public_url(url)} gave no answer ({reply.text})")


async def _send(engine: Engine, url: str, question: HoldsQuestion | RowsQuestion) -> Reply:
    operation, now = HOLDS if isinstance(question, HoldsQuestion) else ROWS, engine.clock.now()
    branch = Branch(Plan("@ask", url, msgspec.Raw(msgspec.json.encode(question))), Progress(started_at=now))
    carrier = Transaction(queue_answers.NO_TRANSACTION, submissions.new_run(), "tcc", now, branches={"@ask": branch})
    call, asker = Call(carrier.run, branch.name, operation, 1), _Asker(engine)
    key = idempotency_key(call.run, call.branch, operation)
    async with queue_answers.expecting(engine, key, url, operation) if scheme_of(url) == "queue" else nullcontext():
        engine.dispatcher.send(asker, rules_for(carrier), call, by_hand=True)
        if isinstance(event := await asker.ended, Queued):
            return await queue_answers.wait_for(engine, key, DEFAULT_CALL_TIMEOUT)
    return event.reply if isinstance(event, Replied) else no_answer("not sent", "its calls are paused or put off")
