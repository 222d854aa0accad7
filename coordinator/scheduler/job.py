"""What a job is, and how one run of it ends."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from apscheduler.triggers.interval import IntervalTrigger  # type: ignore[import-untyped]

from coordinator import cron
from coordinator.engine.engine import Engine
from tcc.errors import TCCError


class Outcome(NamedTuple):
    """Its text goes into alerts, so it must hold nothing that a user or a participant wrote."""

    text: str
    findings: int = 0  # How many things need a person.
    has_failed: bool = False


class Job(NamedTuple):
    name: str
    seconds: float
    work: Callable[[], Awaitable[object]]  # It may return an `Outcome`.
    is_shared: bool = False  # One coordinator runs it for all.
    cron: str | None = None  # Of a shared job, whose `seconds` is then 0.

    @property
    def schedule(self) -> str:
        return self.cron or f"every {self.seconds:g} s"

    def trigger(self) -> Any:
        return cron.trigger(self.cron) if self.cron else IntervalTrigger(seconds=self.seconds, timezone=UTC)

    def due_after(self, time: float) -> float:
        if not self.cron:
            return time + self.seconds
        return float(self.trigger().get_next_fire_time(None, datetime.fromtimestamp(time + 0.001, UTC)).timestamp())


async def attempt(engine: Engine, work: Awaitable[object]) -> Outcome:
    try:
        result = await work
    except Exception as error:
        engine.report_store_error(error)
        return Outcome(str(error) if isinstance(error, TCCError) else type(error).__name__, has_failed=True)
    return result if isinstance(result, Outcome) else Outcome("done")
