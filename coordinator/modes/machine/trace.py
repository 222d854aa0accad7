"""What an instance has done so far. None of it is stored: it follows from the input and the task results."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from coordinator.modes.machine.definition import Error, Machine, State, Status

Context = dict[str, Any]  # Never changed in place, so an earlier context can be kept without a copy.

_LONGEST_NAME = 128


@dataclass(slots=True, eq=False)
class Run:
    """One pass through a machine: the instance's own, or a sub-machine's."""

    machine: Machine
    context: Context
    caller: "Task | None"
    depth: int
    position: str | None  # The state to enter next.
    visits: list["Visit"] = field(default_factory=list)
    latest: dict[str, "Visit"] = field(default_factory=dict)
    entries: dict[str, int] = field(default_factory=dict)
    open_visit: "Visit | None" = None
    status: Status | None = None  # None until it has ended.
    compensated: bool = False
    has_triggered: bool = False  # It, or a sub-machine of it, has reached a CompensationTrigger.
    error: Error | None = None
    error_state: State | None = None  # The state that could not be entered, or the Choice that could not choose.
    failed_at: State | None = None
    unhandled: "Visit | None" = None  # A visit that failed with no error to catch, and that no Choice has handled.
    before_inputs: dict[int, Context] = field(default_factory=dict)  # The context before each replacement input.


@dataclass(slots=True, eq=False)
class Visit:
    """One entry into a task state: one task, or one for each element of a loop."""

    run: Run
    state: State
    number: int
    elements: list[Any] | None
    tasks: list["Task"] = field(default_factory=list)
    follows_catch: bool = False
    active: int = 0
    failed: int = 0
    stopped: bool = False
    fault: Error | None = None
    # Once the state is entered again: the replacement inputs taken by then, and the context at that moment.
    before_next_visit: tuple[int, Context] | None = None


@dataclass(slots=True, eq=False)
class Task:
    visit: Visit
    name: str
    variables: Context  # A loop's element and index.
    number: int = 0  # Its position among the instance's calls.
    follows_update: bool = False
    body: bytes | None = None
    child: Run | None = None
    planned_owner: "Task | None" = None  # Its `owner_of` at its launch. A later trigger may change that.
    status: Status | None = None
    outputs: Context = field(default_factory=dict)
    error: Error | None = None  # From the service. A Catch can handle it.
    caught_to: str | None = None
    fault: Error | None = None  # From the definition's own expressions. It ends the run.

    @property
    def is_failure(self) -> bool:
        return self.status is not Status.SUCCEEDED or self.fatal_error is not None

    def take_error(self, error: Error | None) -> None:
        catches = self.visit.state.catches if error else ()
        self.error = error
        self.caught_to = next((target for names, target in catches if error and error.is_one_of(names)), None)

    @property
    def fatal_error(self) -> Error | None:
        return self.fault or (self.error if self.error and self.caught_to is None else None)


def calls_within(task: Task) -> Iterator[Task]:
    """List the task itself or, for a sub-machine, its service tasks at every depth, oldest first."""
    if task.child is None:
        yield task
    for visit in task.child.visits if task.child else ():
        for inner in visit.tasks:
            yield from calls_within(inner)


def task_name(visit: Visit, index: int) -> str:
    """Name a task's branch: `Pay`; `Pay:2` on the second visit; `Pay-loop-0`; `Order.Pay` in a sub-machine."""
    caller = visit.run.caller
    name = (f"{caller.name}." if caller else "") + _as_name(visit.state.name)
    name += (f":{visit.number}" if visit.number > 1 else "") + ("" if visit.elements is None else f"-loop-{index}")
    return name if len(name) <= _LONGEST_NAME else _hashed(name[: _LONGEST_NAME - 20], name)


@lru_cache(maxsize=4096)
def _as_name(state: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", state) and "-loop-" not in state:
        return state
    return _hashed("_".join(re.findall(r"[A-Za-z0-9]+", state))[:40] or "state", state)


def _hashed(prefix: str, text: str) -> str:
    return f"{prefix}:h{hashlib.sha256(text.encode()).hexdigest()[:16]}"
