"""What the parts of one engine share."""

import asyncio
from dataclasses import dataclass, field

from coordinator.batching import Batcher, Offload
from coordinator.engine.clock import Clock
from coordinator.engine.continuity import Continuity
from coordinator.engine.dispatcher import Dispatcher
from coordinator.engine.outages import Outages
from coordinator.engine.supervisor import Supervisor
from coordinator.engine.writer import Writer
from coordinator.store.interface import Store
from coordinator.store.sizes import Oversized
from coordinator.store.values import Damaged, Loaded

BYTES_PER_WEIGHT = 16 * 1024  # A large transaction counts as several towards `max_active`.

Wanted = tuple[str, int]  # An id, and the most bytes that there is room for.
Load = tuple[Loaded | Oversized | Damaged | None, dict[str, float]]  # Also, for how long each node has been silent.


@dataclass(slots=True)
class Context:
    node: str
    loop: asyncio.AbstractEventLoop
    clock: Clock
    store: Store
    offload: Offload
    loader: Batcher[Wanted, Load | Exception]
    writer: Writer
    dispatcher: Dispatcher
    supervisor: Supervisor
    continuity: Continuity
    outages: Outages = field(default_factory=Outages)
    is_stopping: bool = False

    @property
    def queued_work(self) -> int:
        return len(self.writer.queue) + len(self.loader)
