"""The simulated coordinator's `AsyncClient`. Concurrent tasks share the fake clock."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from coordinator.testing.mounts import await_on_test_thread
from coordinator.testing.stage import Stage
from coordinator.testing.timers import SkippingOperations
from tcc.client.asynchronous import AsyncClient
from tcc.client.exchange import Flow, NoAnswer, Reply, T

YIELDS = 10  # Turns of the caller's event loop in which other tasks can make their requests before the clock moves.

_give_up_at: ContextVar[float] = ContextVar("give_up_at", default=float("inf"))


class SimulatedAsyncClient(AsyncClient):
    def __init__(self, stage: Stage, patience: float, unfinished: Callable[[float], Exception]) -> None:
        """A method that has waited for `patience` simulated seconds raises what `unfinished` returns."""
        super().__init__("http://simulated", "")
        self._stage, self._patience, self._unfinished = stage, patience, unfinished
        self._awaited: list[asyncio.Future[Any]] = []

    def now(self) -> float:
        return self._stage.loop.time()

    async def sleep(self, seconds: float) -> None:
        await self._run(lambda: self._stage.loop.start(asyncio.sleep(seconds)))

    async def exchange(self, method: str, path: str, body: bytes | None, timeout: float) -> Reply:
        if self.now() > max(_give_up_at.get(), self._stage.awaited_timer + self._patience):
            raise await self._in_turn(partial(self._unfinished, self._patience))
        if isinstance(answer := await self._run(partial(self._stage.ask, method, path, body)), NoAnswer):
            raise answer
        return answer

    async def close(self) -> None:
        """Does nothing: there are no connections, and the coordinator stays open."""

    def _operations(self) -> SkippingOperations:
        return SkippingOperations(self._stage, self.retry_for)

    async def _drive(self, flow: Flow[T]) -> T:
        token = _give_up_at.set(self.now() + self._patience)
        try:
            return await super()._drive(flow)
        finally:
            _give_up_at.reset(token)

    async def _run(self, start: Callable[[], "asyncio.Future[T]"]) -> T:
        """Starts work on virtual time, and runs the stage until it is done."""
        work = await self._in_turn(start)
        self._awaited.append(work)
        try:
            while not work.done():
                await self._in_turn(partial(self._run_until_any_is_done, work))
        finally:
            self._awaited.remove(work)
        return work.result()

    def _run_until_any_is_done(self, own: "asyncio.Future[Any]") -> None:
        # If another task's answer has come, that task goes on first.
        unanswered = [work for work in self._awaited if not work.done()]
        self._stage.run(lambda: own.done() or any(work.done() for work in unanswered))

    async def _in_turn(self, function: Callable[[], T]) -> T:
        for _ in range(YIELDS):
            await asyncio.sleep(0)
        async with self._stage.turn():
            return await await_on_test_thread(function)
