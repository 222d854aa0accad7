"""Which versions a new instance gets: the latest of its machine and of each sub-machine, whoever published them."""

from functools import partial
from weakref import WeakKeyDictionary

from coordinator.batching import Batcher, Offload
from coordinator.engine.engine import Engine
from coordinator.modes.machine.instance import Version, source_of
from coordinator.modes.machine.validation import is_machine_name
from coordinator.store import machine_teams, machines
from coordinator.store.interface import Store
from coordinator.store.machines import MACHINES
from tcc import exact_json

Versions = dict[str, Version]


class _Latest:
    """A cache, valid while the count of published versions is unchanged. Starts that arrive together share a count."""

    def __init__(self, store: Store, offload: Offload) -> None:
        self._store = store
        self._known: tuple[int, dict[str, Versions]] = (0, {})  # One value, since a thread replaces it.
        self.teams: dict[str, str | None] = {}  # A machine's team never changes.
        self.batcher: Batcher[str, Versions] = Batcher(partial(offload, self._look_up))

    def at_once(self, name: str) -> Versions | None:
        count, cache = self._known
        return cache[name] if name in cache and self._store.count_versions(MACHINES, False) == count else None

    def _look_up(self, names: list[str]) -> list[Versions]:
        if (count := self._store.count_versions(MACHINES) or 0) != self._known[0]:
            self._known = (count, {})
        cache = self._known[1]
        for name in set(names) - cache.keys():
            if versions := read_versions(self._store, name):
                self.teams[name] = machine_teams.team_of(self._store, name)
                cache[name] = versions
        return [cache.get(name, {}) for name in names]


def read_versions(store: Store, name: str, number: int | None = None) -> Versions:
    """Reads the given or the latest version of a machine, and the latest of each of its sub-machines. It blocks."""
    versions: Versions = {}
    pending = [name] if is_machine_name(name) else []
    while pending:
        name = pending.pop()
        if name not in versions and (row := machines.find(store, name, None if versions else number)):
            content = exact_json.loads(row.content)
            versions[name] = Version(row.version, source_of(name, content["definition"], content["services"]))
            pending += sorted(versions[name].machine.sub_machines())
    return versions


_by_engine: WeakKeyDictionary[Engine, _Latest] = WeakKeyDictionary()


def team_of(engine: Engine, name: str) -> str | None:
    """Returns the team of a machine that `latest_versions` has found."""
    return _by_engine[engine].teams[name]


async def latest_versions(engine: Engine, name: str) -> Versions:
    """Returns the versions by name, or none if no such machine is published."""
    latest = _by_engine.get(engine) or _by_engine.setdefault(engine, _Latest(engine.store, engine.offload))
    if versions := latest.at_once(name):
        return versions
    future = engine.loop.create_future()
    latest.batcher.add(name, 0, lambda found: None if future.done() else future.set_result(found))
    found: Versions | Exception = await future
    if isinstance(found, Exception):
        raise found
    return found
