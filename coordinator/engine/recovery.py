"""The sweeps that find work in the store: what is due, and what a dead coordinator left behind."""

import asyncio
from collections.abc import Callable, Iterable, Iterator

from coordinator.addresses import host_of
from coordinator.engine.context import Context
from coordinator.engine.dispatcher import CLAIM_BATCH
from coordinator.engine.due_lanes import DueLanes
from coordinator.engine.lanes import ANY, read_lane
from coordinator.engine.membership import HEARTBEAT_SECONDS, Membership
from coordinator.engine.registry import Registry
from coordinator.store import claims, nodes
from coordinator.store.interface import StoreUnavailable
from coordinator.store.values import NOBODY, WOKEN, Backlog, Due

CLAIM_SECONDS = 0.25
ABANDONED_SECONDS = 300.0
_BUSY_PAUSE_SECONDS = 0.02
_BUSY_PAUSES = 12  # A limit, so that due work is claimed even under constant load.


class Recovery:
    def __init__(self, context: Context, actors: Registry, membership: Membership) -> None:
        self.swept_at: float | None = None  # When due work was last looked for.
        self.claims = 0  # Transactions, since the start.
        self._context = context
        self._actors = actors
        self._membership = membership
        self._lease_timer: asyncio.TimerHandle | None = None
        self._suspects: set[str] = set()  # Owned by this node but not in memory, at the last sweep.
        self._claimed: set[str] = set()  # Those that have left memory are dropped every second.
        self._woken_since: dict[str, float] = {}  # By lane, because a woken transaction has no due time.
        self._resumed_at: dict[str, float] = {}  # By host.
        self._due_lanes = DueLanes(context.store)
        self._hosts_to_wake: set[str] = set()
        self.is_claiming = self._claim_again = self._is_stopped = False

    @property
    def is_healthy(self) -> bool:
        """Whether the node's lease is valid and the node is not stopping."""
        return not self._is_stopped and self._context.clock.now() - self._membership.renewed_at < nodes.LEASE_SECONDS

    def stop(self) -> None:
        self._is_stopped = True

    async def heartbeat(self) -> None:
        """Renews this node's lease, and reads the store's time and the paused hosts."""
        context = self._context
        paused = frozenset(await context.offload(self._renew_lease))
        context.outages.note_heartbeat(context.clock.now(), self._membership.up_since)
        self._resumed_at |= dict.fromkeys(context.dispatcher.paused - paused, context.clock.now())
        newly_paused, context.dispatcher.paused = paused - context.dispatcher.paused, paused
        for host in newly_paused:
            context.dispatcher.recall_queued(host)

    async def take_over(self) -> None:
        """Releases dead nodes' transactions, and loads those that this node owns but no longer has in memory."""
        context = self._context
        self._claimed = {id for id in self._claimed if id in self._actors}
        await self._release_dead_nodes()
        ours = await context.offload(context.store.find, Due(context.node), None)
        missing = {id for id in ours if id not in self._actors}
        # One that is missing only once has probably just finished.
        for id in sorted(missing & self._suspects) if not self._is_stopped else ():
            self._actors.get_or_create(id).reload()
        self._suspects = missing

    def claim_due(self) -> None:
        """Claims due transactions in the background, batch after batch, until none is left."""
        if self._begins_sweep():
            self._context.supervisor.spawn(self._claim_until_drained())

    async def sweep(self) -> None:
        """Does `claim_due`, and waits for its end unless another sweep is under way."""
        if self._begins_sweep():
            await self._claim_until_drained()

    def wake_host(self, host: str) -> None:
        """Makes everything that waits for this host due, in the background."""
        if not self._hosts_to_wake:
            self._context.supervisor.spawn(self._wake())
        self._hosts_to_wake.add(host)

    def _begins_sweep(self) -> bool:
        self._claim_again = True
        if self.is_claiming or self._is_stopped:
            return False
        self.is_claiming = True
        return True

    async def _wake(self) -> None:
        """Hosts that come back together share one reading of the lanes."""
        context = self._context
        try:
            lanes = await context.offload(context.store.count, "lane")
        finally:
            hosts, self._hosts_to_wake = self._hosts_to_wake, set()
        for lane in sorted(lane for lane in lanes if not hosts.isdisjoint(read_lane(lane).hosts)):
            await context.offload(claims.wake, context.store, lane, context.clock.now())
        self.claim_due()

    def _renew_lease(self) -> Iterable[str]:
        """Returns the paused hosts."""
        self._membership.renew()
        try:
            return nodes.paused_hosts(self._context.store)
        except StoreUnavailable:
            if not self._context.outages.renewed_at:
                raise
            return self._context.dispatcher.paused  # Only their shard may be down, and the other work goes on.

    async def _release_dead_nodes(self) -> None:
        """Also comes back at the moment when a lease ends, if that is before the next sweep."""
        context = self._context
        sweep_at = context.clock.now() + HEARTBEAT_SECONDS
        has_released, lease_ends_at = await context.offload(self._membership.release_dead_nodes)
        if has_released:
            self._due_lanes.read_all_next()
            self.claim_due()
        if self._lease_timer is not None:
            self._lease_timer.cancel()
        if lease_ends_at < sweep_at and not self._is_stopped:
            delay = max(lease_ends_at - context.clock.now(), 0.0) + 0.01
            self._lease_timer = context.loop.call_later(delay, self._check_leases)

    def _check_leases(self) -> None:
        if not self._is_stopped:
            self._context.supervisor.spawn(self._release_dead_nodes())

    async def _claim_until_drained(self) -> None:
        context = self._context
        try:
            while self._claim_again and not self._is_stopped:
                self._claim_again = False
                backlogs = await context.offload(self._due_lanes.read, context.clock.now())
                now, woken = context.clock.now(), [backlog.lane for backlog in backlogs if backlog.due_at == WOKEN]
                self._woken_since = {lane: self._woken_since.get(lane, now) for lane in woken}
                for group in _groups([backlog for backlog in backlogs if await self._can_serve(backlog)], self._room):
                    await self._claim_from(group)
                self.swept_at = context.clock.now()
        finally:
            self.is_claiming = False

    async def _can_serve(self, backlog: Backlog) -> bool:
        """Whether this node can make the lane's calls. If not, it flags what nobody has taken for a long time."""
        context, lane = self._context, read_lane(backlog.lane)
        if not context.dispatcher.may_work_on(lane.needs):
            return False
        if unserved_url := next((url for url in lane.needs if not context.dispatcher.serves(url)), None):
            now = context.clock.now()
            due_at = self._woken_since.get(backlog.lane, backlog.due_at)
            if not backlog.stuck and max(due_at, self._unpaused_since(lane.hosts, now)) < now - ABANDONED_SECONDS:
                arguments = (backlog.lane, host_of(unserved_url), now, now - ABANDONED_SECONDS)
                await context.offload(claims.flag_abandoned, context.store, *arguments)
        return unserved_url is None

    def _room(self, backlog: Backlog) -> int:
        # What waits for memory is left to other coordinators. The common lane has small transactions too.
        if self._actors.unloaded_by_lane[backlog.lane] >= (
            self._actors.capacity if backlog.lane == ANY else CLAIM_BATCH
        ):
            return 0
        room = self._context.dispatcher.room
        return max((room(host, backlog.stuck) for host in read_lane(backlog.lane).hosts), default=CLAIM_BATCH)

    async def _claim_from(self, group: list[Backlog]) -> None:
        context = self._context
        # Leave room for new transactions, in memory and in the queue for the store.
        for _ in range(_BUSY_PAUSES):
            if context.queued_work <= CLAIM_BATCH:
                break
            await asyncio.sleep(_BUSY_PAUSE_SECONDS)
        limit = min(self._actors.capacity_for_claims(self._claimed), max(map(self._room, group)))
        if limit <= 0 or self._is_stopped:
            return
        due = Due(NOBODY, [backlog.lane for backlog in group], group[0].stuck, context.clock.now())
        ids = await context.offload(context.store.move, due, limit, context.node)
        for id in ids if not context.is_stopping else ():
            self._actors.get_or_create(id).reload()
        self._claimed.update(ids)
        self.claims += len(ids)
        if len(ids) < limit:
            self._due_lanes.drained(group)
        elif limit > 1:
            self._claim_again = True

    def _unpaused_since(self, hosts: list[str], now: float) -> float:
        """Returns since when one of the hosts could be called. Paused time does not make work count as abandoned."""
        paused = self._context.dispatcher.paused
        return min((now if host in paused else self._resumed_at.get(host, 0.0) for host in hosts), default=0.0)


def _groups(backlogs: list[Backlog], room_for: Callable[[Backlog], int]) -> Iterator[list[Backlog]]:
    """Puts small backlogs together, so that one commit claims them all. Leaves out those that have no room."""
    for stuck in (False, True):
        small: list[Backlog] = []
        rows = 0
        for backlog in backlogs:
            if backlog.stuck != stuck or not (room := room_for(backlog)):
                continue
            if room < CLAIM_BATCH or backlog.size is None or backlog.size >= CLAIM_BATCH:
                yield [backlog]
                continue
            if rows + backlog.size >= CLAIM_BATCH:
                yield small
                small, rows = [], 0
            small.append(backlog)
            rows += backlog.size
        if small:
            yield small
