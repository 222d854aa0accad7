"""What is done to the processes, and before which transfer. Faults on different processes may overlap."""

import asyncio
import random
import signal
from collections import defaultdict
from dataclasses import dataclass

from coordinator.store.nodes import LEASE_SECONDS
from tests.e2e.chaos.callers import OPTIONS
from tests.e2e.chaos.cluster import COORDINATORS
from tests.e2e.chaos.transfers import BANKS

TRANSFERS_PER_FAULT = 500

# (what is done, to what): the least and the most seconds until it is put right
OUTAGES = {
    ("kill", "coordinator"): (0, 2),
    ("freeze", "coordinator"): (LEASE_SECONDS + 1, LEASE_SECONDS + 3),  # It wakes to find its work taken over.
    ("kill", "bank"): (0, 0.5),
    ("freeze", "bank"): (OPTIONS["call_timeout"], 3 * OPTIONS["call_timeout"]),  # It wakes to calls given up on.
    ("crash", "database"): (0, 1),
    ("restart", "database"): (0, 1),
}


@dataclass(frozen=True)
class Fault:
    before: int  # The number of a transfer.
    kind: str
    target: str
    seconds: float

    def __str__(self):
        return f"{self.kind} {self.target} for {self.seconds:.1f} s"


def draw_faults(seed, transfers):
    """Every kind comes once in each round, and even the shortest run has a whole round."""
    rng = random.Random(f"faults {seed}")
    count = max(transfers // TRANSFERS_PER_FAULT, len(OUTAGES))
    rounds = [outage for _ in range(0, count, len(OUTAGES)) for outage in rng.sample(list(OUTAGES), len(OUTAGES))]
    faults = []
    for position, (kind, role) in enumerate(rounds[:count], 1):
        target = role if role == "database" else f"{role} {rng.randrange(BANKS if role == 'bank' else COORDINATORS)}"
        before = int(transfers * (position + rng.uniform(-0.4, 0.4)) / (count + 1))
        faults.append(Fault(before, kind, target, rng.uniform(*OUTAGES[kind, role])))
    return faults


class Saboteur:
    def __init__(self, cluster, tasks):
        self._cluster = cluster
        self._tasks = tasks
        self._turns = defaultdict(asyncio.Lock)

    async def begin(self, fault):
        """Waits until the target has recovered from its last fault."""
        await self._turns[fault.target].acquire()
        self._tasks.create_task(self._inflict(fault))

    async def _inflict(self, fault):
        if fault.target == "database":
            await self._interrupt_database(fault)
        else:
            await self._interrupt(self._cluster.processes[fault.target], fault)
        self._turns[fault.target].release()

    async def _interrupt_database(self, fault):
        await asyncio.to_thread(self._cluster.database.stop, crash=fault.kind == "crash")
        await asyncio.sleep(fault.seconds)
        await asyncio.to_thread(self._cluster.database.start)

    async def _interrupt(self, process, fault):
        assert process.running, f"{fault.target} ended by itself:\n{process.output[-3000:]}"
        if fault.kind == "freeze":
            process.signal(signal.SIGSTOP)
            try:
                await asyncio.sleep(fault.seconds)
            finally:  # Callers that are interrupted still send their aborts.
                process.signal(signal.SIGCONT)
            return
        await asyncio.to_thread(process.kill)
        await asyncio.sleep(fault.seconds)
        if fault.target.startswith("bank"):
            await asyncio.to_thread(process.start)
        else:
            async with self._turns["database"]:  # A coordinator refuses to start without its database.
                await asyncio.to_thread(process.start)
