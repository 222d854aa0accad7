"""A coordinator for tests: the production engine behind the client's methods, on a clock that only the test moves."""

import math
from functools import cached_property, partial
from typing import Any

from coordinator.core.transitions import NOTIFY
from coordinator.local.client import LocalClient
from coordinator.local.runs import SagaRun
from coordinator.local.transport import LocalTransport
from coordinator.store.interface import Store
from coordinator.testing import faults
from coordinator.testing.async_client import SimulatedAsyncClient
from coordinator.testing.faults import Fault
from coordinator.testing.mounts import KitLoops, StandIn, await_on_test_thread, on_test_thread
from coordinator.testing.stage import Stage
from coordinator.testing.timers import SkippingOperations, next_timer
from tcc.barrier.rules import PHASES
from tcc.client import Client
from tcc.client.asynchronous import AsyncClient
from tcc.client.exchange import Flow, NoAnswer, Reply, T
from tcc.client.views import Transaction
from tcc.participant import Participant

PATIENCE_SECONDS = 900.0
_OPERATIONS = (*PHASES, NOTIFY)


class Unfinished(AssertionError):
    """A transaction does not end, although it has been given plenty of simulated time."""


class SimulatedCoordinator(LocalClient):
    """It opens no connection and keeps nothing. Use it from one thread."""

    def __init__(self) -> None:
        super().__init__("http://simulated")
        local = LocalTransport(self._registry, KitLoops(None), self._step_context, self._awaited.note_error)
        self.stage = Stage(self._registry, local, self._step_context)
        self._give_up_at = math.inf

    @property
    def trace(self) -> list[str]:
        """A line for each call that a participant was sent, with what became of it."""
        return self.stage.trace

    @cached_property
    def async_client(self) -> AsyncClient:
        """An `AsyncClient` for this coordinator, which works on any event loop."""
        return SimulatedAsyncClient(self.stage, PATIENCE_SECONDS, self._unfinished)

    async def saga_async(self, *arguments: Any, **options: Any) -> SagaRun:
        """`saga` for asyncio. Several of them run one after another."""
        async with self.stage.turn():
            return await await_on_test_thread(partial(self.saga, *arguments, **options))

    def mount(self, url: str, participant: Participant | StandIn) -> None:
        """Send the calls under this URL to a `Participant`, or to a function with the signature of its `handle`."""
        self.stage.mounts.add(url, participant, self)

    def fail(self, branch: str, operation: str, fault: str, *, times: int = 1, skip: int = 0) -> None:
        """Let the next `skip` calls of a branch's operation through, and apply the fault to the `times` after them."""
        if operation not in _OPERATIONS:
            raise ValueError(f"the operation must be one of {', '.join(_OPERATIONS)}, not {operation!r}")
        if fault not in faults.MEANINGS:
            raise ValueError(f"the fault must be one of {', '.join(faults.MEANINGS)}, not {fault!r}")
        if times < 1 or skip < 0:
            raise ValueError("times must be at least 1, and skip at least 0")
        self.stage.faults.append(
            Fault(branch, operation, fault, self.stage.counts[branch, operation] + skip + 1, times)
        )

    def advance(self, seconds: float) -> None:
        """Move the clock, and do everything that falls due on the way."""
        if not 0 <= seconds < math.inf:
            raise ValueError(f"the clock moves only forward, by a finite time, not by {seconds}")
        self.stage.run(lambda: False, self.now() + seconds)

    def drain(self, seconds: float | None = None) -> None:
        """Run until every transaction has ended and late calls have arrived. Raises `Unfinished` after the seconds.

        By default it runs through all sleeps and timeouts of waits, and gives up 900 seconds after the last.
        """
        stage, patience = self.stage, PATIENCE_SECONDS if seconds is None else seconds
        deadline = self.now() + patience
        while True:
            if not stage.run(lambda: not stage.store.survey().unsettled, deadline):
                if seconds is not None or (at := next_timer(stage)) is None or at + patience <= deadline:
                    raise self._unfinished(patience)
                deadline = at + patience
            elif not stage.release_late_calls():
                break
        for fault in stage.faults:
            if stage.counts[fault.branch, fault.operation] < fault.first:
                stage.faults.remove(fault)
                raise UnusedFault(f"{fault.as_code()} matched no call; the calls were: {', '.join(self._calls())}")

    def close(self) -> None:
        self.stage.close()

    def now(self) -> float:
        """Simulated seconds since the coordinator was made."""
        return self.stage.loop.time()

    def sleep(self, seconds: float) -> None:
        on_test_thread(partial(self.advance, seconds))

    def exchange(self, method: str, path: str, body: bytes | None, timeout: float) -> Reply:
        stage = self.stage
        if self.now() > max(self._give_up_at, stage.awaited_timer + PATIENCE_SECONDS):
            self._give_up_at = math.inf
            raise self._unfinished(PATIENCE_SECONDS)

        asking = stage.ask(method, path, body)
        stage.run(asking.done)
        if isinstance(answer := asking.result(), NoAnswer):
            raise answer
        return answer

    def drive(self, flow: Flow[T]) -> T:
        """A real client would wait for ever on a transaction that never ends. A test must not."""

        def drive_with_patience() -> T:
            outer, self._give_up_at = self._give_up_at, self.now() + PATIENCE_SECONDS
            try:
                return Client.drive(self, flow)
            finally:
                self._give_up_at = outer

        return on_test_thread(drive_with_patience)

    def unfinished(self) -> list[Transaction]:
        """The transactions that have not ended."""
        return [self.get(id) for id in self.stage.store.unsettled_ids()]

    def _operations(self) -> SkippingOperations:
        return SkippingOperations(self.stage, self.retry_for)

    def _store(self) -> Store:
        return self.stage.nodes[0].store

    def _calls(self) -> list[str]:
        return [f"{branch} {operation}" for branch, operation in +self.stage.counts]

    def _unfinished(self, seconds: float) -> Unfinished:
        lines = []
        for view in (transaction.raw for transaction in self.unfinished()):
            lines.append(f"transaction {view['id']} is still {view['state']} after {seconds:g} simulated seconds")
            for branch in (*view["branches"], view.get("notification", {})):
                if branch.get("operation") and "signal" in branch:
                    lines.append(f"  {branch['name']} waits for the signal {branch['signal']}")
                elif branch.get("operation"):
                    lines.append(f"  {branch['name']} {branch['operation']}: {branch['last_error'] or 'no answer yet'}")
        return Unfinished("\n".join(lines))


class UnusedFault(AssertionError):
    """A test asked for a fault that never happened, so it has not tested what it meant to."""
