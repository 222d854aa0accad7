"""Sends stored calls through their transports, with a concurrency limit and a circuit breaker for each host."""

import asyncio
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Protocol

from msgspec import Struct

from coordinator.addresses import host_of, is_local
from coordinator.core.events import Deferred, ErrorKind, Lost, Queued, Replied, Reply, no_answer
from coordinator.core.record import Call
from coordinator.core.rules import Rules
from coordinator.core.witnesses import is_witness
from coordinator.engine.clock import Clock
from coordinator.engine.hosts import PROBE_SECONDS, Host
from coordinator.engine.observers import Observer, log
from coordinator.settings import Settings
from coordinator.transports import Request, Transport, scheme_of, url_error, wire
from coordinator.transports.forms import FormError
from coordinator.transports.participants import Participants
from coordinator.transports.placeholders import MissingValue
from tcc.errors import RequestError
from tcc.redact import safe_traceback

FULL_HOST_DELAY_SECONDS = 3.0
PAUSED_HOST_DELAY_SECONDS = 5.0
SHORTAGE_DELAY_SECONDS = 1.0
SHORTAGE_LOG_SECONDS = 30.0
FROZEN_SECONDS = 1.0  # A timeout that is noticed this late shows that the process did not run.
CLAIM_BATCH = 256


class Caller(Protocol):
    def wants(self, call: Call) -> bool: ...

    def call_queued(self, call: Call) -> None: ...

    def call_left_queue(self, call: Call) -> None: ...

    def call_ended(self, call: Call, event: Replied | Deferred | Queued | Lost) -> None: ...


class _Job(Struct):
    caller: Caller
    call: Call
    request: Request
    host: str
    depth: int
    is_probe: bool = False
    has_circuit_breaker: bool = False


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        transports: Mapping[str, Transport],
        observers: Sequence[Observer],
        host_returned: Callable[[str], None],
    ) -> None:
        self.paused: frozenset[str] = frozenset()
        self.participants = Participants()
        self.local_only = False  # This process lacks a setting that the store's other coordinators have.
        self.hosts: dict[str, Host[_Job]] = {}
        self._settings = settings
        self._clock = clock
        self._transports = transports
        self._observers = observers
        self._host_returned = host_returned
        self._sending: dict[asyncio.Future[Reply | None], None] = {}  # Ordered, so that simulations repeat.
        self._shortage_logged_at = -math.inf
        self._loop = asyncio.get_running_loop()

    def check_address(self, url: str, field: str, takes_result: bool = False) -> None:
        """Raises `RequestError` unless a submission may use the address."""
        if error := url_error(self._transports, url):
            raise RequestError(400, error.code, error.message, field)
        if "{result" in url and not takes_result:
            raise RequestError(400, "invalid_url", "Only confirm, cancel and compensate can use {result}.", field)

    def serves(self, url: str) -> bool:
        transport = self._transports.get(scheme_of(url))
        return transport is not None and transport.serves(url)

    def may_work_on(self, needs: Iterable[str]) -> bool:
        """Whether this process may make the calls of a transaction that has these non-HTTP addresses."""
        return not self.local_only or any(map(is_local, needs))

    def room(self, name: str, for_stuck: bool) -> int:
        """Returns how many waiting transactions to claim for this host."""
        host = self.hosts.get(name)
        if name in self.paused:
            return 0
        if host is None:
            return CLAIM_BATCH
        if host.down:  # Those that are not stuck yet are claimed anyway, so that they fail fast and show as stuck.
            return int(host.probe_is_due(self._clock.now())) if for_stuck else CLAIM_BATCH
        return 0 if len(host.queued_transactions) >= CLAIM_BATCH else CLAIM_BATCH

    def send(self, caller: Caller, rules: Rules, call: Call, by_hand: bool) -> None:
        try:
            request = wire.build_request(rules, call, self._settings.secret)
        except (MissingValue, FormError) as error:
            _give_reply(caller, call, no_answer("cannot be sent", str(error), sent=False, permanent=True))
            return
        if self.participants and (own := self.participants.find(request.url)):
            if refusal := own.refusal(rules.transaction.team):  # It may have been closed after the submission.
                _give_reply(caller, call, no_answer("not allowed", refusal.message, sent=False, permanent=True))
                return
            own.add_to(request)
        job = _Job(caller, call, request, host_of(request.url), request.branch.plan.depth)
        host = self.hosts.get(job.host) or self.hosts.setdefault(job.host, Host())
        has_room = host.in_flight[job.depth] < self.participants.limits.get(job.host, self._settings.host_limit)
        if job.host in self.paused:
            caller.call_ended(call, Deferred(call.branch, call.attempt, PAUSED_HOST_DELAY_SECONDS, is_our_delay=False))
        elif host.down and not by_hand:
            self._send_to_down_host(host, job, has_room)
        elif has_room:
            self._start(host, job)
        else:
            self._enqueue(host, job)

    def recall_queued(self, name: str | None = None) -> None:
        """Returns the queued calls of one host, or of all hosts, to their callers."""
        for known, host in self.hosts.items():
            for job in self._drain(host) if name in (None, known) else ():
                self._defer(job, 0.0)

    def count_in_flight(self, name: str, depth: int, change: int) -> None:
        """Changes the count of calls in flight. A local call is not counted while it waits for the coordinator."""
        host = self.hosts[name]
        host.in_flight[depth] += change
        self._start_next(host, depth)

    def forget_idle_hosts(self) -> None:
        self.hosts = {name: host for name, host in self.hosts.items() if is_local(name) or not host.is_forgettable}

    async def close(self) -> None:
        for sending in self._sending:
            sending.cancel()
        await asyncio.gather(*self._sending, return_exceptions=True)
        for transport in dict.fromkeys(self._transports.values()):
            await transport.close()

    def _send_to_down_host(self, host: Host[_Job], job: _Job, has_room: bool) -> None:
        now = self._clock.now()
        if host.probe_is_due(now):
            job.is_probe = host.probing = True
            host.probe_at = now + PROBE_SECONDS
            self._start(host, job)
        elif has_room and not job.request.branch.progress.failures:
            self._start(host, job)  # New work gets one real call, because the host may be back.
        else:
            self._fail_unsent(host, job)

    def _enqueue(self, host: Host[_Job], job: _Job) -> None:
        id, queued = job.request.transaction.id, host.queued_transactions
        if id not in queued and len(queued) >= self._settings.max_active // 2:
            self._defer(job, FULL_HOST_DELAY_SECONDS)  # One slow host must not fill the coordinator.
        else:
            queued[id] += 1
            host.queues[job.depth].append(job)
            job.caller.call_queued(job.call)

    def _drain(self, host: Host[_Job]) -> list[_Job]:
        jobs = [job for queue in host.queues.values() for job in queue]
        for job in jobs:
            job.caller.call_left_queue(job.call)
        host.queues.clear()
        host.queued_transactions.clear()
        return jobs

    def _defer(self, job: _Job, delay: float) -> None:
        job.caller.call_ended(job.call, Deferred(job.call.branch, job.call.attempt, delay))

    def _fail_unsent(self, host: Host[_Job], job: _Job) -> None:
        _give_reply(job.caller, job.call, no_answer(host.last_error, "not sent, because the host is down", sent=False))

    def _start(self, host: Host[_Job], job: _Job) -> None:
        host.in_flight[job.depth] += 1
        request, started = job.request, self._clock.now()
        try:
            for observer in self._observers:
                observer.call_starting(request)
            transport = self._transports[scheme_of(request.url)]
            job.has_circuit_breaker = transport.has_circuit_breaker
            sending: asyncio.Future[Reply | None] = asyncio.ensure_future(transport.send(request))
        except Exception as error:
            sending = self._loop.create_future()
            sending.set_exception(error)
        self._sending[sending] = None
        sending.add_done_callback(partial(self._end, host, job, started))

    def _end(self, host: Host[_Job], job: _Job, started: float, sending: "asyncio.Future[Reply | None]") -> None:
        del self._sending[sending]
        if sending.cancelled():
            return
        request, call, now = job.request, job.call, self._clock.now()
        try:
            reply = sending.result()
        except Exception as error:
            facts = {"transaction": request.transaction.id}
            log.error("a call failed inside the coordinator\n%s", safe_traceback(error), extra=facts)
            reply = no_answer("internal error", type(error).__name__)
        host.in_flight[job.depth] -= 1
        if job.is_probe:
            host.probing = False
        if reply is None:
            job.caller.call_ended(call, Queued(call.branch, call.attempt))
        elif reply.error is ErrorKind.SHORTAGE:
            self._defer_for_shortage(job, reply, now)
        elif job.has_circuit_breaker and reply.label == "timeout" and now - started > request.timeout + FROZEN_SECONDS:
            job.caller.call_ended(call, Lost(call.branch, call.attempt))  # The reply may have been here, unread.
        else:
            reply.duration = now - started
            _give_reply(job.caller, call, reply)
            # A witness gets little time, so its silence does not show that its host is down.
            if job.has_circuit_breaker and (reply.status or not is_witness(call.branch)):
                self._record(host, job.host, reply, now)
        if host.queued_transactions:
            self._start_next(host, job.depth)
        for observer in self._observers:
            observer.call_ended(request, reply)

    def _defer_for_shortage(self, job: _Job, reply: Reply, now: float) -> None:
        if now >= self._shortage_logged_at + SHORTAGE_LOG_SECONDS:
            self._shortage_logged_at = now
            advice = "; raise the limit on open files, or lower host_limit" if reply.label == "local shortage" else ""
            log.warning("calls are waiting (%s)%s", reply.text, advice)
        self._defer(job, SHORTAGE_DELAY_SECONDS)

    def _record(self, host: Host[_Job], name: str, reply: Reply, now: float) -> None:
        was_down = host.down
        host.record(reply, now)
        if host.down and not was_down:
            log.warning("%s is down (%s); it will be probed", name, host.last_error)
            for job in self._drain(host):
                self._fail_unsent(host, job)
        elif was_down and not host.down:
            log.info("%s is back", name)
            self._host_returned(name)

    def _start_next(self, host: Host[_Job], depth: int) -> None:
        queue, queued = host.queues[depth], host.queued_transactions
        limits, usual = self.participants.limits, self._settings.host_limit
        while queue and host.in_flight[depth] < limits.get(queue[0].host, usual):
            job = queue.popleft()
            id = job.request.transaction.id
            queued[id] -= 1
            if not queued[id]:
                del queued[id]
            job.caller.call_left_queue(job.call)
            if job.caller.wants(job.call):
                self._start(host, job)
            else:
                self._defer(job, 0.0)


def _give_reply(caller: Caller, call: Call, reply: Reply) -> None:
    caller.call_ended(call, Replied(call.branch, call.operation, call.attempt, reply))
