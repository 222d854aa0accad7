"""The cluster behind `SimulatedCoordinator`: one node, mounted participants, and faults that were asked for."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from coordinator.addresses import is_local
from coordinator.core.events import Reply
from coordinator.local.registry import Registry
from coordinator.local.transport import LocalTransport, Surroundings
from coordinator.settings import Settings
from coordinator.testing import faults
from coordinator.testing.cluster import Cluster
from coordinator.testing.faults import Fault, Sent
from coordinator.testing.mounts import Mounts, async_scope
from coordinator.testing.network import CallFailed, Passage, carry
from coordinator.testing.node import Node, StoreDelays
from coordinator.testing.twins import Responder
from coordinator.transports import Request, Response, answers
from tcc.client import exchange
from tcc.protocol import child_name
from tcc.questions import QUESTIONS

TICK_SECONDS = 2.0
WATCH_SECONDS = 1.0
MOST_ATTEMPTS = 20
_EXCERPT_BYTES = 120
_FUNCTION_TIMEOUT_SECONDS = 1e9  # A function cannot be stopped, so its call has no timeout.

Interceptor = Callable[[Request, Responder], Response | None]
"""Hands a call to its participant with the given function, and may make other calls around it."""


class _Arrival(NamedTuple):
    request: Request
    sent: Sent
    answered: "asyncio.Future[Response | Reply | None]"
    work: Callable[[], Reply] | Reply | None  # Set for a function.


class Stage(Cluster):
    local: LocalTransport

    def __init__(self, registry: Registry, local: LocalTransport, surroundings: Surroundings) -> None:
        super().__init__(Settings(), time.time(), TICK_SECONDS)
        self.mounts = Mounts(registry)
        self.local = local
        self._surroundings = surroundings
        self.faults: list[Fault] = []
        self.counts: Counter[tuple[str, str]] = Counter()  # Of calls, by branch and operation.
        self.sent: list[Sent] = []
        self.trace: list[str] = []
        self.awaited_timer = 0.0  # The end of the latest sleep or wait. A client's patience counts from there.
        self.replies: list[tuple[Request, Response]] = []  # Including those that were then lost.
        self.intercept: Interceptor = lambda request, answer: answer(request)
        self._arrivals: list[_Arrival] = []
        self._turns: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._late: list[_Arrival] = []
        self._handling: list[_Arrival] = []  # More than one while parents wait for their children.
        self.start_node()

    def run(self, until: Callable[[], object], deadline: float = math.inf) -> bool:
        """Like the loop's `run`. Handlers run between its steps, so that they may call the coordinator."""
        while self.loop.run(lambda: self._next_arrival() or until(), deadline):
            if (arrival := self._next_arrival()) is None:
                return True
            self._arrivals.remove(arrival)
            self._hand_over(arrival)
        return False

    def ask(self, method: str, path: str, body: bytes | None) -> "asyncio.Future[exchange.Reply | exchange.NoAnswer]":
        """Starts a client's request. It proceeds while the stage runs."""

        async def ask() -> exchange.Reply | exchange.NoAnswer:
            try:
                status, reply, headers = await self.nodes[0].answer(method, path, body or b"")
            except CallFailed as failure:
                return exchange.NoAnswer(str(failure), failure.sent)
            return exchange.Reply(status, dict(headers), reply)

        self.run(lambda: self.nodes[0].is_serving)
        return self.loop.start(ask())

    def turn(self) -> asyncio.Lock:
        """Returns the lock that lets one of a test's concurrent tasks run the stage at a time."""
        return self._turns[async_scope()]

    def release_late_calls(self) -> bool:
        late, self._late = self._late, []
        self._arrivals += late
        return bool(late)

    async def call(self, node: Node, request: Request) -> Response | Reply:
        if request.operation in QUESTIONS:  # They are no part of the scenario, and meet no faults.
            question = _Arrival(
                request,
                Sent(request.branch.name, request.operation, 1, 1, None, True, False),
                self.loop.create_future(),
                None,
            )
            self._arrivals.append(question)
            return await question.answered or answers.lacks_question()
        sent = self._record(request)
        passage = faults.PASSAGES.get(sent.fault or "", Passage())
        # A function's context is made now, because the transaction may change before the call arrives.
        works = [self.local.prepare(request) if sent.is_function else None for _ in passage.arrivals]

        async def deliver() -> Response | Reply:
            arrival = _Arrival(request, sent, self.loop.create_future(), works.pop())
            (self._late if sent.fault == faults.LATE else self._arrivals).append(arrival)
            if (response := await arrival.answered) is None:
                raise CallFailed("broken connection", "the participant crashed")
            return response

        if sent.fault == faults.LOST_REQUEST:
            self._note(sent, "lost")
        elif sent.fault == faults.COORDINATOR_CRASH:
            self.loop.after(0, node.crash)
        return await carry(
            self.loop, passage, deliver, _FUNCTION_TIMEOUT_SECONDS if sent.is_function else request.timeout
        )

    def store_delays(self, node: Node, work: Callable[..., object]) -> StoreDelays:
        # With one node, watching for other nodes' changes finds none. Done at full speed, it slows every long wait.
        return StoreDelays(WATCH_SECONDS) if work == node.store.versions else StoreDelays()

    def node_ended(self, node: Node) -> None:
        super().node_ended(node)
        self.trace.append("the coordinator crashes and restarts")
        self.start_node()

    def close(self) -> None:
        self.mounts.close()
        super().close()

    def _record(self, request: Request) -> Sent:
        branch, key = request.branch, (request.branch.name, request.operation)
        self.counts[key] += 1
        fault = next((fault.kind for fault in self.faults if fault.strikes(*key, self.counts[key])), None)
        attempts_left = (branch.plan.retry or request.transaction.retry).attempts - branch.progress.failures
        can_repeat = branch.plan.can_repeat(request.operation)
        is_function = is_local(request.url) and not self.mounts.registry.participant_at(request)
        self.sent.append(
            Sent(*key, self.counts[key], min(attempts_left, MOST_ATTEMPTS), fault, can_repeat, is_function)
        )
        return self.sent[-1]

    def _next_arrival(self) -> _Arrival | None:
        """While a handler waits for a child it may hold its database's locks, so only its children get through."""
        if not self._handling:
            return self._arrivals[0] if self._arrivals else None
        parent = self._handling[-1].request
        if self._handling[-1].sent.is_function:  # It waits for a transaction that it has started.
            busy = {handled.request.transaction.run for handled in self._handling}
            return next((one for one in self._arrivals if one.request.transaction.run not in busy), None)
        prefix = child_name(parent.branch.name, "")
        for arrival in self._arrivals:
            if arrival.request.transaction.run == parent.transaction.run and arrival.sent.branch.startswith(prefix):
                return arrival
        return None

    def _hand_over(self, arrival: _Arrival) -> None:
        request, sent, answered, _ = arrival
        if request.operation in QUESTIONS:
            if not answered.done():
                with self._surroundings(request):
                    answered.set_result(self.mounts.answer_question(request))
            return
        self._handling.append(arrival)
        try:
            response = self._respond(arrival, crashes=sent.fault == faults.PARTICIPANT_CRASH)
        finally:
            self._handling.pop()
        answered.set_result(response)
        if response is None:
            self._note(sent, "the participant crashes")
            return
        if isinstance(response, Reply):
            text = f"{response.text} {bytes(response.result)[:_EXCERPT_BYTES].decode(errors='replace')}".strip()
        else:
            self.replies.append((request, response))
            text = f"{response.status} {response.body[:_EXCERPT_BYTES].decode(errors='replace')}"
        self._note(sent, f"{text} ({sent.fault.replace('_', ' ')})" if sent.fault else text)

    def _respond(self, arrival: _Arrival, crashes: bool) -> Response | Reply | None:
        request, work = arrival.request, arrival.work
        if work is not None:
            reply = work if isinstance(work, Reply) else work()
            return None if crashes else reply
        surroundings = self._surroundings(request) if is_local(request.url) else nullcontext()
        with self.mounts.ignoring_earlier_tests(request), surroundings:
            return self.intercept(request, partial(self.mounts.answer, crashes=crashes))

    def _note(self, sent: Sent, text: str) -> None:
        self.trace.append(f"{sent.branch} {sent.operation} {sent.number}: {text}")
