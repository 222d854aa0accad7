"""The transactions that are in memory, and how much of `max_active` they use."""

from collections import Counter
from collections.abc import Container

from coordinator.engine import errors
from coordinator.engine.actor import Actor
from coordinator.engine.context import BYTES_PER_WEIGHT, Context
from coordinator.store.sizes import Oversized


class Registry(dict[str, Actor]):
    """The actors, by transaction id.

    Large transactions share half of the capacity, so that small ones always find room. One that does not fit waits
    here, unloaded and with no weight.
    """

    def __init__(self, context: Context, capacity: int) -> None:
        self.capacity = capacity
        self.used_capacity = 0
        self.unloaded_by_lane: Counter[str] = Counter()
        self._context = context
        self._used_by_large = 0
        self._unloaded: dict[Actor, Oversized] = {}  # The first has waited longest.

    def get_or_create(self, id: str) -> Actor:
        actor = self.get(id)
        if actor is None:
            actor = self[id] = Actor(id, self._context, self)
            self.used_capacity += actor.weight
        return actor

    def admit_new(self, id: str, size: int) -> Actor:
        """Makes the actor of a new transaction, or raises `RequestError` if there is no room."""
        is_large = size >= BYTES_PER_WEIGHT
        if self.used_capacity >= self.capacity or (is_large and (self._unloaded or not self._fits(size))):
            raise errors.overloaded()
        actor = self.get_or_create(id)
        if is_large:
            self.resize(actor, size)
        return actor

    def resize(self, actor: Actor, size: int) -> None:
        self._set_weight(actor, _weight_of(size))

    def load_when_room(self, actor: Actor, stored: Oversized) -> None:
        self._set_weight(actor, 0)
        self._unloaded[actor] = stored
        self.unloaded_by_lane[stored.lane] += 1
        if actor.has_callers:
            self.hurry(actor)
        self.load_what_fits()

    def load_what_fits(self) -> None:
        while self._unloaded and self._fits(self._unloaded[actor := next(iter(self._unloaded))].size):
            self._load(actor)

    def hurry(self, actor: Actor) -> None:
        """Loads a transaction ahead of the others that wait, because a caller has asked for it."""
        if (stored := self._unloaded.get(actor)) and self._fits(stored.size, share=0.75):
            self._load(actor)

    def may_grow(self, actor: Actor) -> bool:
        """Whether a large actor may make calls. Replies can make the admitted transactions outgrow the memory."""
        return self._used_by_large - actor.weight <= self.capacity * 3 // 4

    def remove(self, actor: Actor) -> None:
        if self.get(actor.id) is actor:
            del self[actor.id]
            self._set_weight(actor, 0)
            if self._unloaded:
                self._stop_waiting(actor)
                self.load_what_fits()

    def capacity_for_claims(self, claimed: Container[str]) -> int:
        """Returns how many due transactions may be claimed. They get at most three quarters of the capacity."""
        limit = max(self.capacity * 3 // 4, 1)
        if len(self._unloaded) >= 2 * self.capacity:
            return 0
        if self.used_capacity < limit:
            return limit - self.used_capacity
        # Callers who only wait do not count, or they could block the work that they wait for.
        working = [actor for actor in self.values() if not (actor.waiting and actor.is_idle)]
        # Claims always get a quarter of the capacity, however many new or large transactions there are.
        used_by_claims = sum(actor.weight == 1 for actor in working if actor.id in claimed)
        return max(limit - sum(actor.weight for actor in working), max(limit // 3, 1) - used_by_claims)

    def _fits(self, size: int, share: float = 0.5) -> bool:
        return not self._used_by_large or self._used_by_large + _weight_of(size) <= self.capacity * share

    def _load(self, actor: Actor) -> None:
        self.resize(actor, self._unloaded[actor].size)
        self._stop_waiting(actor)
        actor.load()

    def _stop_waiting(self, actor: Actor) -> None:
        if stored := self._unloaded.pop(actor, None):
            self.unloaded_by_lane[stored.lane] -= 1
            if not self.unloaded_by_lane[stored.lane]:
                del self.unloaded_by_lane[stored.lane]

    def _set_weight(self, actor: Actor, weight: int) -> None:
        self.used_capacity += weight - actor.weight
        self._used_by_large += (weight if weight > 1 else 0) - (actor.weight if actor.weight > 1 else 0)
        actor.weight = weight


def _weight_of(size: int) -> int:
    return 1 + size // BYTES_PER_WEIGHT
