"""Joins the engine's parts, and is the entry point for the services."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from coordinator.batching import Batcher
from coordinator.core.commands import Command
from coordinator.core.events import Event
from coordinator.core.model import Transaction
from coordinator.core.rules import Rules
from coordinator.engine import errors
from coordinator.engine.clock import Clock
from coordinator.engine.context import Context, Load, Wanted
from coordinator.engine.continuity import Continuity
from coordinator.engine.dispatcher import Dispatcher
from coordinator.engine.membership import Membership
from coordinator.engine.observers import Observer
from coordinator.engine.recovery import Recovery
from coordinator.engine.registry import Registry
from coordinator.engine.requests import PendingRequest, current_caller
from coordinator.engine.supervisor import Supervisor
from coordinator.engine.watcher import Watcher
from coordinator.engine.writer import Writer
from coordinator.identity import ANYONE
from coordinator.settings import Settings
from coordinator.store import nodes, sizes
from coordinator.store.interface import AsyncStore, PartlyUnavailable, Store
from coordinator.store.values import Grant
from coordinator.transports import Transport
from coordinator.transports.locks import LockTransport
from coordinator.transports.witnesses import WitnessTransport

T = TypeVar("T")

STORE_TIMEOUT_SECONDS = 15.0


class Engine:
    """Made and used on one running event loop. The simulator replaces the clock, the store and the transports."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        async_store: AsyncStore,
        node: str,
        clock: Clock,
        transports: Mapping[str, Transport],
        observers: Sequence[Observer] = (),
        supervisor: Supervisor | None = None,
    ) -> None:
        # `service.access` makes a shallow copy of the engine for each caller, so attributes must not be set later.
        self.caller = ANYONE
        self.unrestricted = self
        self.extensions: dict[type, Any] = {}  # What the services keep for each engine.
        self.settings = settings
        self.store = store
        self.offload = offload = async_store.offload
        self.node = node
        self.clock = clock
        self.loop = asyncio.get_running_loop()
        supervisor = supervisor or Supervisor(store, offload, clock)
        self.spawn = supervisor.spawn
        self.report_store_error = supervisor.report_store_error
        witnesses = WitnessTransport(store, offload, clock.now, lambda url: self.dispatcher.serves(url))
        transports = {"locks": LockTransport(store, offload), "witnesses": witnesses, **transports}
        self.dispatcher = Dispatcher(settings, clock, transports, observers, lambda host: self.recovery.wake_host(host))
        writer = Writer(store, async_store, observers, self._locks_granted)
        loader: Batcher[Wanted, Load | Exception] = Batcher(partial(offload, self._load_batch))
        self.large_reads = asyncio.Lock()  # Held while a large transaction is read for a caller.
        continuity = Continuity(node, clock.now, lambda: store.restarts)
        self._context = Context(
            node, self.loop, clock, store, offload, loader, writer, self.dispatcher, supervisor, continuity
        )
        self.outages, self.continuity = self._context.outages, self._context.continuity
        self.actors = Registry(self._context, settings.max_active)
        self._membership = Membership(self._context)
        self.recovery: Recovery = Recovery(self._context, self.actors, self._membership)
        self._watcher = Watcher(self._context, self.actors)

    @property
    def origin(self) -> str:
        """Names the store in the runs of its transactions."""
        return self._membership.origin

    def request(
        self,
        id: str,
        answer: Callable[[Rules], T],
        *,
        create: Transaction | None = None,
        event: Event | Command | None = None,
        until: Callable[[Rules], bool] | None = None,
        wait: float = 0.0,
    ) -> "asyncio.Future[T]":
        """Creates or changes a transaction, waits up to `wait` seconds for `until`, and answers from durable state."""
        actors = self.actors
        if self._context.is_stopping:
            raise errors.unavailable("the coordinator is shutting down")
        if (by := self.caller) is not ANYONE and create is not None:
            create.team, create.started_by = by.team or create.team, by.name
        if create is not None and id not in actors:
            actor = actors.admit_new(id, create.payload_bytes)
        else:
            actors.hurry(actor := actors.get_or_create(id))
        if (caller := current_caller.get()) and caller.has_hung_up:
            wait = 0.0
        expires_at = self.clock.now() + wait + STORE_TIMEOUT_SECONDS
        future = self.loop.create_future()
        request = PendingRequest(create, event, until if wait else None, answer, future, expires_at, by)
        if wait:
            request.timer = self.loop.call_later(wait, actor.end_wait, request)
            self._watcher.watch_idle()
            if caller:
                request.caller, caller.end_wait = caller, partial(actor.end_wait, request)
        actor.add(request)
        return request.future

    def reload(self, id: str) -> bool:
        """Makes the next request see what other coordinators have stored. Returns whether a copy was in memory."""
        if actor := self.actors.get(id):
            actor.reload()
        return actor is not None

    async def tidy(self) -> None:
        """Runs every second. It never waits for the store, because it must answer the callers when the store hangs."""
        now = self.clock.now()
        for actor in list(self.actors.values()):
            actor.tidy(now)
        self.actors.load_what_fits()
        self.dispatcher.forget_idle_hosts()
        self._watcher.check_in_flight()
        if any(request.is_early for actor in self.actors.values() for request in actor.waiting):
            self._watcher.watch_idle()  # Another coordinator may get the answers that it waits for.

    async def drain(self, seconds: float) -> None:
        """Gives callers and calls in flight some time to finish, then leaves the rest to other coordinators."""
        deadline, actors = self.loop.time() + seconds, self.actors.values()
        self.recovery.stop()
        halfway = deadline - seconds / 2
        while self.loop.time() < halfway and any(actor.has_callers and not actor.is_idle for actor in actors):
            await asyncio.sleep(0.02)
        self._context.is_stopping = True
        self.dispatcher.recall_queued()
        for actor in list(actors):
            actor.end_all_waits()
        while self.loop.time() < deadline and not all(actor.is_idle for actor in actors):
            await asyncio.sleep(0.02)
        await self.halt()
        try:
            await asyncio.wait_for(self.offload(self._membership.resign), seconds)
        except Exception as error:
            self.report_store_error(error)

    async def halt(self) -> None:
        """Stops at once, as a crash would."""
        self._context.is_stopping = True
        self.recovery.stop()
        for actor in list(self.actors.values()):
            actor.abandon(errors.stopped())
        self._context.supervisor.cancel_all()
        await self.dispatcher.close()

    def _locks_granted(self, grant: Grant) -> None:
        if not self._context.is_stopping:  # Otherwise another coordinator finds it due.
            self.actors.get_or_create(grant.id).locks_granted(grant)

    def _load_batch(self, wanted: list[Wanted]) -> list[Load | Exception]:
        try:
            return [*self._load_all(wanted)]
        except PartlyUnavailable as error:
            rest = iter(self._load_batch([one for one in wanted if one[0] not in error.ids]))
            return [error if id in error.ids else next(rest) for id, _ in wanted]

    def _load_all(self, wanted: list[Wanted]) -> list[Load]:
        continuity = self.continuity
        last_beat, found = continuity.last_beat, sizes.load_within(self.store, wanted)
        # Read after the rows, so that a node which has only just started is not counted as dead.
        now, stored = self.clock.now(), {one.name: one.value for one in self.store.list_documents(nodes.NODES)}
        continuity.check(last_beat, stored)
        silences = {id: now - node.seen_at for id, node in stored.items()}
        return [(loaded, silences) for loaded in found]
