"""Callers who make transfers with the asyncio client, and write down all that they are told."""

import asyncio
import contextlib
import random
import time
from collections import Counter
from dataclasses import dataclass, field

import requests

from tcc import Aborted, AlreadyRan, AsyncClient, Branch, OutcomeUnknown, RequestError, Step, Undone
from tcc.client import NoAnswer
from tests.e2e.chaos.counter import Counters, request_body
from tests.e2e.chaos.transfers import MAY_NEED_A_PERSON

OPTIONS = {"call_timeout": 1.5, "retry": {"max_interval": 2}}
TIMEOUT_SECONDS = 8


@dataclass(frozen=True)
class Answer:
    transfer: str
    outcome: str  # committed, aborted, undone, unknown, or the text of an error that should never come.
    finished_at: float | None = None  # When the caller heard that nothing more would happen.
    entries: dict[str, int] = field(default_factory=dict)  # The journal's numbers, from the branches' results.


class Withdrawn(Exception):
    """The caller changes its mind inside the block."""


class Balancer(AsyncClient):
    """Sends each request to the less busy of two coordinators, and to another if that one is not listening."""

    def __init__(self, urls, token, seed):
        super().__init__(urls[0], token, retry_for=60)
        self.statuses = Counter()
        self._busy = {AsyncClient(url, token): 0 for url in urls}
        self._rng = random.Random(f"balancer {seed}")

    async def exchange(self, *request):
        *choices, spare = self._rng.sample(list(self._busy), len(self._busy))
        try:
            return await self._send(min(choices, key=self._busy.get), request)
        except NoAnswer as silence:
            if silence.sent:
                raise
        return await self._send(spare, request)

    async def _send(self, client, request):
        self._busy[client] += 1
        try:
            reply = await client.exchange(*request)
        finally:
            self._busy[client] -= 1
        self.statuses[reply.status] += 1
        return reply

    async def close(self):
        for client in self._busy:
            await client.close()


class Callers:
    def __init__(self, client, bank_urls):
        self.answers = []
        self.lost_rows = 0
        self._client = client
        self._bank_urls = bank_urls

    async def make(self, transfer):
        await asyncio.gather(*(self._make_once(transfer) for _ in range(1 + transfer.twice)))

    async def _make_once(self, transfer):
        try:
            told = await self._start(transfer)
            self._note(transfer, "committed" if told.committed else "aborted", told)
            if transfer.undo:
                finished = await self._client.wait(transfer.id)
                if transfer.kind == "lost action":
                    await self._lose_barrier_row(transfer, finished)
                self._note(transfer, "undone", await self._client.undo(transfer.id))
        except Aborted as aborted:
            self._note(transfer, "aborted", aborted.transaction)
        except Undone:  # The slower of two callers came after the other had undone it.
            self.answers.append(Answer(transfer.id, "undone"))
        except AlreadyRan:  # Only a store that has gone back forgets an id so soon.
            self.answers.append(Answer(transfer.id, "already ran"))
        except Withdrawn:
            self.answers.append(Answer(transfer.id, "aborted"))
        except OutcomeUnknown:
            self.answers.append(Answer(transfer.id, "unknown"))
        except RequestError as error:
            self.answers.append(Answer(transfer.id, f"{error.status} {error.code}: {error}"))

    def _note(self, transfer, outcome, told):
        entries = {name: branch.result["entry"] for name, branch in told.branches.items() if branch.result}
        self.answers.append(Answer(transfer.id, outcome, time.time() if told.finished else None, entries))

    async def _start(self, transfer):
        options = OPTIONS | {"id": transfer.id, "timeout": TIMEOUT_SECONDS}
        if transfer.kind in MAY_NEED_A_PERSON:
            options["wait"] = 2
        if transfer.is_saga:
            steps = [self._step(transfer, leg) for leg in transfer.legs]
            return await self._client.saga(steps, locks=transfer.locks or None, **options)
        debit, credit = (self._branch(transfer, leg) for leg in transfer.legs)
        if transfer.kind in ("one request", "card"):
            return await self._client.run([debit, credit], **options)
        if transfer.kind == "nested":
            onward = {"name": "credit", "url": credit.url, "payload": credit.payload}
            return await self._client.run([Branch("debit", debit.url, debit.payload | {"onward": onward})], **options)
        if transfer.kind == "abandoned":  # Only its timeout can release the hold.
            await self._client.submit([debit], open=True, **options | {"timeout": 2})
            raise Withdrawn
        async with self._client.transaction(**options) as block:
            await block.try_(debit.name, debit.url, debit.payload)
            if transfer.kind == "lost hold":
                await self._lose_barrier_row(transfer, await self._client.get(transfer.id))
            if transfer.kind in ("withdrawn", "lost hold"):
                raise Withdrawn
            await block.try_(credit.name, credit.url, credit.payload)
        return block.transaction

    async def _lose_barrier_row(self, transfer, told):
        """As if the debit's bank had started again on an empty barrier.

        Only after a try that was sent once and heard: nobody could know of a second copy that arrives afterwards.
        """
        leg = transfer.legs[0]
        if told.branches[leg.name].attempts == 1:
            with contextlib.suppress(requests.RequestException):
                lost = await asyncio.to_thread(Counters(self._bank_urls).ask, "lose", transfer, leg)
                self.lost_rows += lost

    def _branch(self, transfer, leg):
        if leg.foreign:
            calls = {name: self._foreign(leg, name.rstrip("_")) for name in ("try_", "confirm", "cancel")}
            return Branch(leg.name, payload=request_body(transfer, leg), **calls)
        return Branch(leg.name, self._bank_urls[leg.bank], {"account": leg.account, "amount": leg.amount})

    def _step(self, transfer, leg):
        if leg.foreign:
            calls = {name: self._foreign(leg, name) for name in ("action", "compensate")}
            return Step(leg.name, payload=request_body(transfer, leg), after=leg.after, **calls)
        payload, options = {"account": leg.account, "amount": leg.amount}, {} if leg.can_undo else {"compensate": None}
        if leg.name == "credit":
            payload, options["inputs"] = {"account": leg.account}, {"amount": "debit.moved"}
        return Step(leg.name, self._bank_urls[leg.bank], payload, after=leg.after, pivot=leg.pivot, **options)

    def _foreign(self, leg, operation):
        return {"url": f"{self._bank_urls[leg.bank]}/foreign/{operation}"}
