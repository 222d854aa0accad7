"""Which versions a new instance gets: the latest of its machine and of each sub-machine, whoever published them."""

from functools import partial
from weakref import WeakKeyDictionary

from coordinator.engine.batching import Batcher
from coordinator.engine.engine import Engine
from coordinator.modes.machine.instance import Version, source_of
from coordinator.store import machines
from coordinator.store.database import Database
from tcc import exact_json
from tcc.protocol import is_name

Versions = dict[str, Version]


class _Latest:
    """Starts that arrive together share one small query, which says whether the cache still holds."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._count = 0
        self._cache: dict[str, Versions] = {}

    def look_up(self, names: list[str]) -> list[Versions]:
        if (count := machines.count(self._database)) != self._count:
            self._count, self._cache = count, {}
        for name in set(names) - self._cache.keys():
            if versions := self._read(name):
                self._cache[name] = versions
        return [self._cache.get(name, {}) for name in names]

    def _read(self, name: str) -> Versions:
        versions: Versions = {}
        pending = [name] if is_name(name) else []
        while pending:
            name = pending.pop()
            if name not in versions and (row := machines.find(self._database, name)):
                content = exact_json.loads(row.content)
                versions[name] = Version(row.version, source_of(name, content["definition"], content["services"]))
                pending += sorted(versions[name].machine.sub_machines())
        return versions


_batchers: WeakKeyDictionary[Engine, Batcher[str, Versions]] = WeakKeyDictionary()


async def latest_versions(engine: Engine, name: str) -> Versions:
    """Empty if no such machine is published."""
    if engine not in _batchers:
        _batchers[engine] = Batcher(partial(engine.offload, _Latest(engine.database).look_up))
    future = engine.loop.create_future()
    _batchers[engine].add(name, 0, lambda found: None if future.done() else future.set_result(found))
    found: Versions | Exception = await future
    if isinstance(found, Exception):
        raise found
    return found
