"""Runs a user's transaction under every single fault and every pair, and reports the shortest schedule that fails."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from inspect import iscoroutine
from textwrap import indent

from coordinator.testing import faults
from coordinator.testing.faults import Fault, Sent
from coordinator.testing.simulated import SimulatedCoordinator, UnusedFault
from tcc.errors import Aborted, OutcomeUnknown
from tcc.protocol import ACTION, TRY

Schedule = tuple[Fault, ...]
Step = Callable[[SimulatedCoordinator], object]

CALLS_FAULTED = 4  # Of one branch and operation. A step that is polled a hundred times does not make a hundred faults.
TRACE_LINES = 40


class Counterexample(AssertionError):
    """The invariant broke. The message tells how, and `schedule` holds the faults."""

    def __init__(self, schedule: Schedule, trace: list[str], cause: BaseException) -> None:
        self.schedule = schedule
        count = ("no fault at all", "1 fault", "2 faults")[len(schedule)]
        calls = trace if len(trace) <= TRACE_LINES else [*trace[:TRACE_LINES], f"and {len(trace) - TRACE_LINES} more"]
        sections = {
            f"The scenario fails with {count}": [str(fault) for fault in schedule],
            "Calls": calls,
            "Failure": [f"{type(cause).__name__}: {cause}"],
            "To replay it, run the scenario after": [fault.as_code() for fault in schedule],
        }
        told = [f"{title}:\n{indent(chr(10).join(lines), '  ')}" for title, lines in sections.items() if lines]
        super().__init__("\n".join(told if schedule else [f"The scenario fails with {count}.", *told]))


def explore(scenario: Step, invariant: Step) -> int:
    """Returns the number of schedules that it ran, or raises `Counterexample`.

    Each run has a new coordinator. `scenario` resets the participants' data, mounts them and runs a transaction, which
    may abort. `invariant` is called once everything has ended, and fails by raising or by returning False.
    """
    __tracebackhide__ = True
    level: dict[Schedule, list[Sent]] = {(): _run((), scenario, invariant)}
    if not level[()]:
        raise ValueError("the scenario called no participant, so there is nothing to explore")
    runs = 1
    for _ in ("singles", "pairs"):
        schedules = [(*schedule, fault) for schedule, sent in level.items() for fault in _next_faults(schedule, sent)]
        level = {}
        for schedule in sorted(schedules, key=_calls_struck):
            level[schedule] = _run(schedule, scenario, invariant)
        runs += len(level)
    return runs


def _next_faults(schedule: Schedule, sent: list[Sent]) -> Iterator[Fault]:
    """The faults that can follow these. One before them is the same pair, reached from its other member."""
    start = 0
    if schedule:
        struck = (position for position, call in enumerate(sent) if schedule[-1].strikes(*call[:3]))
        start = next(struck, len(sent)) + 1
    for call in sent[start:]:
        if call.fault or call.number > CALLS_FAULTED:
            continue
        for kind in faults.MEANINGS:
            yield Fault(call.branch, call.operation, kind, call.number)
            # One failed try is only repeated. It takes them all to make the coordinator cancel.
            if kind in faults.UNANSWERED and call.operation in (TRY, ACTION) and call.attempts_left > 1:
                yield Fault(call.branch, call.operation, kind, call.number, call.attempts_left)


def _calls_struck(schedule: Schedule) -> int:
    return sum(fault.times for fault in schedule)


def _run(schedule: Schedule, scenario: Step, invariant: Step) -> list[Sent]:
    __tracebackhide__ = True
    with SimulatedCoordinator() as coordinator:
        coordinator.stage.faults += schedule
        try:
            with suppress(Aborted, OutcomeUnknown):
                _call(scenario, coordinator)
            with suppress(UnusedFault):  # A fault may take away the call that another one waits for.
                coordinator.drain()
            if _call(invariant, coordinator) is False:
                raise AssertionError("the invariant returned False")
        except Exception as error:
            raise Counterexample(schedule, coordinator.trace, error) from error
        except BaseException as error:  # Such as pytest's own failures, which must keep their type.
            error.add_note(str(Counterexample(schedule, coordinator.trace, error)))
            raise
        return coordinator.stage.sent


def _call(step: Step, coordinator: SimulatedCoordinator) -> object:
    returned = step(coordinator)
    if iscoroutine(returned):
        returned.close()
        raise TypeError("the scenario and the invariant must not be async; await inside them with run_async(...)")
    return returned
