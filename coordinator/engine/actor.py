"""One transaction in memory: apply events, write, and only then send calls and answer callers.

While a read or a write is under way, events and requests wait in a queue. So right after a write the transaction in
memory is exactly the durable one. That is the only moment at which a call is sent.
"""

import asyncio
import math
from enum import Enum, auto
from functools import partial
from typing import Protocol

from coordinator import open_files
from coordinator.core import inquiry, sizes
from coordinator.core.commands import RetryNow, ShortCount
from coordinator.core.events import Deferred, Event, Granted, Lost, Queued, Replied, Woken
from coordinator.core.record import Call
from coordinator.core.rules import Rules
from coordinator.engine import errors
from coordinator.engine.context import BYTES_PER_WEIGHT, Context, Load
from coordinator.engine.requests import PendingRequest
from coordinator.engine.stalls import Stalls
from coordinator.engine.write_builder import NEAR_SECONDS, WriteBuilder
from coordinator.engine.writer import STORE_RETRY_SECONDS
from coordinator.modes import rules_for
from coordinator.store.interface import StoreFull, StoreUnavailable
from coordinator.store.nodes import LEASE_SECONDS
from coordinator.store.records import Layout
from coordinator.store.sizes import Oversized
from coordinator.store.values import WOKEN, Damaged, Grant, Loaded, Rejected, Result, Row, Saved, Write
from tcc.protocol import Outcome


class Phase(Enum):
    IDLE = auto()  # It waits for a reply, a request or its timer.
    SCHEDULED = auto()  # It decides in the loop's next turn.
    FLUSH_SCHEDULED = auto()  # The same, and it then writes the replies that it has held back.
    LOADING = auto()  # Also while it waits for the memory to load into.
    WRITING = auto()
    BACKING_OFF = auto()  # The store failed. It loads again after a pause.
    STOPPED = auto()  # Final. The next request for this id gets a new actor.


IDLE, SCHEDULED, FLUSH_SCHEDULED, LOADING, WRITING, BACKING_OFF, STOPPED = Phase  # Globals are quicker to read.


class Owner(Protocol):
    def resize(self, actor: "Actor", size: int) -> None: ...

    def load_when_room(self, actor: "Actor", stored: Oversized) -> None: ...

    def may_grow(self, actor: "Actor") -> bool: ...

    def remove(self, actor: "Actor") -> None: ...


class Actor:
    def __init__(self, id: str, context: Context, owner: Owner) -> None:
        self.id = id
        self.phase = IDLE
        self.builder: WriteBuilder | None = None
        self.in_flight: set[Call] = set()
        self.waiting: list[PendingRequest] = []  # Their changes are durable.
        self.weight = 1
        self._context = context
        self._owner = owner
        self._events: list[Event] = []
        self._requests: list[PendingRequest] = []
        # Applied in memory only. They are applied again if another coordinator writes first.
        self._unsaved_events: list[Event] = []
        self._unsaved_requests: list[PendingRequest] = []
        self._is_outdated = False  # The store may have a newer version.
        self._run: str | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at: float | None = None
        self._stalls = Stalls()
        self._continuity = context.continuity
        self._gap_ended_at = context.continuity.gap_ended_at  # The copy in memory was made after this gap.
        self._discarded: Row | None = None  # What was last known to be stored, before the copy was dropped.
        self._stale_version = 0  # The last version that was refused. If it is still the next one, the row is locked.

    @property
    def is_idle(self) -> bool:
        return self.phase is IDLE and not (self.in_flight or self._unsaved_events)

    @property
    def has_callers(self) -> bool:
        return bool(self._all_requests())

    @property
    def _predates_gap(self) -> bool:
        return self._gap_ended_at < self._continuity.gap_ended_at

    def add(self, request: PendingRequest) -> None:
        self._requests.append(request)
        self._schedule()

    def end_wait(self, request: PendingRequest) -> None:
        """Answers the caller with the durable state as it is."""
        request.until = None
        self._schedule()

    def end_all_waits(self) -> None:
        for request in self._all_requests():
            request.until = None
        self._schedule()

    def reload(self) -> None:
        self._is_outdated = True
        self._schedule()

    def locks_granted(self, grant: Grant) -> None:
        """A release changes only the row's version and due time, so the version before it need not be read again."""
        last = self.builder.last if self.builder and self.phase is not WRITING else None
        if not (self.builder and last and last.run == grant.run):
            self._is_outdated = True
        elif last.version == grant.version - 1:
            self.builder.last = last._replace(version=grant.version, due_at=WOKEN)
        self._events.append(Granted(grant.run))
        self._schedule()

    def wants(self, call: Call) -> bool:
        if self.builder is None:
            return True
        branch = self.builder.rules.record.in_flight.get(call.branch)
        return branch is not None and branch.progress.attempts == call.attempt

    def call_queued(self, call: Call) -> None:
        self._stalls.call_queued(call, self._context.clock.now())

    def call_left_queue(self, call: Call) -> None:
        self._stalls.call_left_queue(call, self._context.clock.now())

    def call_ended(self, call: Call, event: Replied | Deferred | Queued | Lost) -> None:
        if call in self.in_flight:
            self.in_flight.remove(call)
            if isinstance(event, Replied) and len(event.reply.result) > sizes.ALWAYS_KEPT_BYTES:
                # Replies pile up during a write. Those that will not be kept must not fill the memory meanwhile.
                waiting = sum(len(one.reply.result) for one in self._events if isinstance(one, Replied))
                event.reply = sizes.within_total(event.reply, waiting)
            self._events.append(event)
            self._schedule()

    def tidy(self, now: float) -> None:
        """Runs every second: times out requests, writes replies that were held back, and stops if there is no work."""
        if self.phase in (LOADING, WRITING, BACKING_OFF):
            for request in self._all_requests():
                if now > request.expires_at:
                    request.fail(
                        errors.unavailable("the database does not answer" if self.weight else "memory is short")
                    )
        elif self._predates_gap:
            self._schedule()
        elif self._unsaved_events:
            self._schedule()
            self.phase = FLUSH_SCHEDULED
        elif any(request.is_early for request in self.waiting):  # The answers that it waits for may be overdue by now.
            self._schedule()
        elif not self._is_needed():
            self._stop()

    def abandon(self, error: Exception) -> None:
        self._fail_requests(error)
        self._stop()

    def _schedule(self) -> None:
        if self.phase is IDLE:
            self.phase = SCHEDULED
            self._context.loop.call_soon(self._step)

    def _step(self) -> None:
        if self.phase not in (SCHEDULED, FLUSH_SCHEDULED):
            return
        must_write, self.phase = self.phase is FLUSH_SCHEDULED, IDLE
        try:
            if self.builder is None and not self._is_outdated and self._requests and (new := self._requests[0].create):
                # No read comes first: if the id is taken, the insert fails and the stored transaction is loaded.
                self.builder = WriteBuilder(rules_for(new), None, Layout(), self._context.store.label_secret)
            if self.builder is None or self._is_outdated or self._predates_gap:
                self.load()
            else:
                self._decide(self.builder, must_write)
        except Exception as error:
            self._quarantine(error)

    def _decide(self, builder: WriteBuilder, must_write: bool) -> None:
        rules, now = builder.rules, self._context.clock.now()
        if rules.transaction.extended_until is not None and rules.record.is_undecided:
            self._extend_deadline(rules, now)
        events, requests = self._events, self._requests
        self._events, self._requests = [], []
        self._unsaved_events += events
        self._unsaved_requests += requests
        for event in events:
            rules.apply(event, now)
        for request in requests:
            request.apply(rules, now)
            if request.error and isinstance(request.error, ShortCount):
                rules = builder.rules = inquiry.after_short_count(rules, request.error.tried, now)
                request.apply(rules, now)
        can_call = self._can_call(builder)
        calls = rules.plan_calls(now, self._context.node if can_call else None)
        if not (must_write or rules.record.unsaved):
            if any(request.error and not request.verified for request in requests):
                self.load()
            else:
                self._answer_callers(builder)
        elif calls or must_write or not self._can_hold_back(rules, events):
            self._write(builder, builder.next_write(now, self._context.node, keeps_timer=can_call), calls)
        else:
            self._set_timer(rules.wake_at() if can_call else None)

    def _extend_deadline(self, rules: Rules, now: float) -> None:
        """Tells the rules when the transaction has waited for us."""
        if stalls := self._stalls.unsaved(now) + self._context.outages.since(rules.transaction, now):
            for stall in sorted(stalls, key=lambda stall: stall.since):
                rules.apply(stall, now)

    def _can_call(self, builder: WriteBuilder) -> bool:
        context = self._context
        if context.is_stopping or not builder.is_served_by(context.dispatcher):
            return False
        return self.weight == 1 or self._owner.may_grow(self)

    def _can_hold_back(self, rules: Rules, events: list[Event]) -> bool:
        """Whether these successes can share the write of later replies. If they are lost, the calls are repeated."""
        record = rules.record
        if self._unsaved_requests or record.unsaved.head or not (self.in_flight and record.in_flight):
            return False
        for event in events:
            if not isinstance(event, Replied) or event.reply.outcome is not Outcome.DONE:
                return False
            if not rules.is_repeatable(event.branch):
                return False
        return not any(request.is_ready(rules) for request in self.waiting)

    def _write(self, builder: WriteBuilder, write: Write, calls: list[Call]) -> None:
        self.phase = WRITING
        if write.extras and write.extras.encoded.new_parts:
            self._owner.resize(self, builder.layout.size)
        then = partial(self._written, builder, write, calls, builder.rules.record.now)
        if write.row.version == self._stale_version:
            self._context.writer.write_when_unlocked(write, then, is_wanted=lambda: self.phase is WRITING)
        else:
            self._context.writer.write(write, then)

    def _written(self, builder: WriteBuilder, write: Write, calls: list[Call], started: float, result: Result) -> None:
        if self.phase is STOPPED:
            return
        self.phase = IDLE
        if isinstance(result, Exception):
            (self._quarantine if isinstance(result, Rejected) else self._store_failed)(result)
        elif result is Saved.STALE:
            self._stale_version = write.row.version
            self.load()
        else:
            previous, builder.last, self._run = builder.last, write.row, write.row.run
            self._stalls.written(started, self._context.clock.now())
            try:
                if calls:
                    self._send(builder.rules, calls)
                self._context.writer.announce(builder.rules.transaction, previous, write)
                self._answer_callers(builder)
            except Exception as error:
                self._quarantine(error)

    def _send(self, rules: Rules, calls: list[Call]) -> None:
        requests = self._unsaved_requests
        by_hand = bool(requests) and any(isinstance(request.event, RetryNow) for request in requests)
        self.in_flight.update(calls)
        for call in calls:
            self._context.dispatcher.send(self, rules, call, by_hand)

    def _answer_callers(self, builder: WriteBuilder) -> None:
        """Answers the callers that are ready, and sets up the next step. Memory and store must agree."""
        rules = builder.rules
        waiting = self.waiting + self._unsaved_requests
        self.waiting, self._unsaved_requests, self._unsaved_events = [], [], []
        for request in waiting:
            if not request.is_ready(rules):
                if not request.future.done():
                    self.waiting.append(request)
            elif request.error and request.can_be_repeated(rules):
                self._requests.append(request)
            else:
                request.reply(rules)
        if (wake_at := rules.wake_at()) is not None or self._timer is not None:
            self._set_timer(wake_at if self._can_call(builder) else None)
        if self._events or self._requests or self._is_outdated:
            self._schedule()
        elif not rules.transaction.open and not self._is_needed():  # An open one stays a moment, for its next request.
            self._stop()

    def load(self) -> None:
        if self.phase is STOPPED:
            return
        self._discard_unsaved()
        self.phase, self._is_outdated = LOADING, False
        for request in self._requests:
            request.verified = True
        room = self.weight * BYTES_PER_WEIGHT
        self._context.loader.add((self.id, room), room, self._loaded)

    def _discard_unsaved(self) -> None:
        """Drops the copy in memory, and puts what was applied to it back in the queue."""
        self._discarded, self.builder = (self.builder and self.builder.last) or self._discarded, None
        self._events, self._requests = self._unsaved_events + self._events, self._unsaved_requests + self._requests
        self._unsaved_events, self._unsaved_requests = [], []

    def _loaded(self, result: Load | Exception) -> None:
        if self.phase is STOPPED:
            return
        self.phase = IDLE
        if isinstance(result, Exception):
            self._store_failed(result)
            return
        loaded, silences = result
        try:
            if isinstance(loaded, Damaged):
                raise loaded
            if loaded is None:
                self._not_found()
            elif isinstance(loaded, Oversized):
                self.phase = LOADING
                self._owner.load_when_room(self, loaded)
            elif loaded.transaction.mode == "machine":  # Its replay may take seconds, so a thread does it.
                self.phase = LOADING
                self._owner.resize(self, loaded.layout.size)
                replay = self._context.offload(rules_for, loaded.transaction)
                replay.add_done_callback(partial(self._replayed, loaded, silences))
            else:
                self._resume(loaded, silences, rules_for(loaded.transaction))
        except Exception as error:
            self._quarantine(error)

    def _replayed(self, loaded: Loaded, silences: dict[str, float], replay: "asyncio.Future[Rules]") -> None:
        if self.phase is STOPPED or replay.cancelled():
            return
        self.phase = IDLE
        try:
            self._resume(loaded, silences, replay.result())
        except StoreUnavailable as error:  # The threads are the store's.
            self._store_failed(error)
        except Exception as error:
            self._quarantine(error)

    def _resume(self, loaded: Loaded, silences: dict[str, float], rules: Rules) -> None:
        node, row = self._context.node, loaded.row
        if self._discarded and self._discarded.run == row.run and row.version < self._discarded.version:
            self._continuity.note_loss()
        if self._gap_ended_at < (gap_ended_at := self._continuity.gap_ended_at):
            self._requests, self.waiting = self.waiting + self._requests, []  # Their changes may have been lost.
        self._gap_ended_at = gap_ended_at
        rules = inquiry.after_gap(rules, gap_ended_at, self._continuity.lost_at, self._context.clock.now())
        self.builder = WriteBuilder(rules, row, loaded.layout, self._context.store.label_secret)
        self._owner.resize(self, loaded.layout.size)
        if self._run not in (None, row.run):  # It was purged and its id was used again, so nothing in memory applies.
            self.in_flight, self._events = set(), []
            self._fail_requests(errors.unavailable("the id now belongs to another transaction"))
        self._run = row.run
        ours = {(call.branch, call.attempt) for call in self.in_flight}
        for name, branch in rules.record.in_flight.items():
            sender, attempt = branch.progress.sender, branch.progress.attempts
            # A silent node may only be slow. A call that cannot be repeated gets its whole timeout to be answered.
            patience = LEASE_SECONDS + rules.seconds_to_await(branch)
            # A reply that is already here comes first in the queue, and then this event changes nothing.
            if (name, attempt) not in ours if sender == node else silences.get(sender or "", math.inf) >= patience:
                self._events.append(Lost(name, attempt))
        if row.due_at == WOKEN:
            self._events.append(Woken())
        self._decide(self.builder, must_write=row.due_at == WOKEN or (row.owner == node and not self.in_flight))

    def _not_found(self) -> None:
        pending = self.waiting + self._requests
        self.waiting, self._requests, self._events = [], [], []
        for request in pending:
            if request.create is not None:
                request.fail(errors.unavailable("the transaction could not be stored"))
            elif request.verified:
                request.fail(errors.not_found(self.id))
            else:
                self._requests.append(request)
        if self._requests:
            self.load()
        else:
            self._stop()

    def _store_failed(self, error: Exception) -> None:
        """A failed write may have been committed, so nothing is sent until the transaction has been read again."""
        self._context.supervisor.report_store_error(error)
        self._discard_unsaved()
        is_full = isinstance(error, StoreFull)
        self._fail_requests(errors.overloaded() if is_full else errors.unavailable("the database is unavailable"))
        if (self.in_flight or self._events) and not self._context.is_stopping:
            self.phase = BACKING_OFF
            self._context.loop.call_later(STORE_RETRY_SECONDS, self.load)
        else:
            self._stop()  # Recovery finds the row, if there is one.

    def _quarantine(self, error: Exception) -> None:
        if open_files.is_shortage(error):  # Nothing is wrong with the transaction.
            self._store_failed(error)
            return
        self.abandon(errors.damaged(self.id))
        self._context.supervisor.quarantine(self.id, error)

    def _all_requests(self) -> list[PendingRequest]:
        return [*self.waiting, *self._unsaved_requests, *self._requests]

    def _fail_requests(self, error: Exception) -> None:
        for request in self._all_requests():
            request.fail(error)
        self.waiting, self._unsaved_requests, self._requests = [], [], []

    def _is_needed(self) -> bool:
        if self.in_flight or self.waiting or self.phase is not IDLE:
            return True
        return self._timer_at is not None and self._timer_at <= self._context.clock.now() + NEAR_SECONDS

    def _set_timer(self, at: float | None) -> None:
        if at == self._timer_at:
            return
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_at = None, at
        if at is not None:
            self._timer = self._context.loop.call_later(max(at - self._context.clock.now(), 0.001), self._wake)

    def _wake(self) -> None:
        self._timer = self._timer_at = None
        self._schedule()

    def _stop(self) -> None:
        self.phase = STOPPED
        self._set_timer(None)
        self._owner.remove(self)
