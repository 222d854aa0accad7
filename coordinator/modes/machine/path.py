"""The states that an instance entered, and the edge by which it left each."""

from collections.abc import Iterator
from typing import NamedTuple

from coordinator.modes.machine.definition import Kind, State
from coordinator.modes.machine.flow import Flow
from coordinator.modes.machine.trace import Run, Task, Visit

# `Next`, `Default`, `Choices.1` or `Catch.0`, for each task that led the flow on. The key is None if there is no task.
Exits = dict[Task | None, str]


class Step(NamedTuple):
    run: Run
    state: State
    visit: Visit | None
    exits: Exits  # Empty until the flow has left the state.


def steps(flow: Flow) -> Iterator[Step]:
    """List the states in the order of their entry. Those that an error kept a run from entering come last."""
    entries = list(flow.path)
    for run, latest in {run: state for run, state, _ in entries}.items() or [(flow.root, None)]:
        if run.error_state is not None and run.error_state is not latest:
            entries.append((run, run.error_state, None))
    following: dict[int, State] = {}
    last_position: dict[Run, int] = {}
    for position, (run, state, _) in enumerate(entries):
        if run in last_position:
            following[last_position[run]] = state
        last_position[run] = position
    for position, (run, state, visit) in enumerate(entries):
        exits: Exits = {}
        if position in following and state.kind is Kind.CHOICE:
            chosen = flow.choices_made.get(position)
            exits = {None: "Default" if chosen is None else f"Choices.{chosen}"}
        elif position in following:
            exits = _task_exits(state, visit.tasks if visit else [], following[position])
        yield Step(run, state, visit, exits)


def _task_exits(state: State, tasks: list[Task], following: State) -> Exits:
    caught: Exits = {
        task: f"Catch.{next(n for n, (names, _) in enumerate(state.catches) if task.error.is_one_of(names))}"
        for task in tasks
        if task.error is not None and task.caught_to == following.name
    }
    return caught or dict.fromkeys([None, *tasks], "Next")
