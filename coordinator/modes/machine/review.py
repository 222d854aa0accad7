"""The extra checks at publishing, beyond the faults that stop a definition from running. Stored versions skip them."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from coordinator.modes.machine import validation
from coordinator.modes.machine.definition import Kind, Machine, State
from coordinator.modes.machine.faults import Fault


class Review(NamedTuple):
    machine: Machine
    faults: list[Fault]
    warnings: list[Fault]  # Likely mistakes, which the publisher may overrule.


def review(
    name: str, document: dict[str, Any], published: Collection[str] | None, services: dict[str, str] | None
) -> Review:
    """Find every fault and warning. If `published` or `services` is None, those references are not checked."""
    machine, faults = validation.examine(name, document, services or {})
    faults += validation.check_references(machine, published, services)
    if name and not validation.is_machine_name(name):
        faults.append(Fault(None, "Name", f"must be {validation.NAME_RULE}"))
    warnings = list(machine.ignored)
    if machine.start in machine.states:
        onward = validation.onward_edges(machine)
        in_flow = validation.reach([machine.start], onward)
        reached = [state for state in machine.states.values() if state.name in in_flow]
        compensated = {state.compensation: state for state in reached if state.compensation in machine.states}
        faults += _compensations_in_flow(reached, compensated)
        warnings += _unreachable(machine, in_flow | set(compensated))
        warnings += _suspect_compensations(machine, reached, onward)
    return Review(machine, faults, list(dict.fromkeys(warnings)))


def _compensations_in_flow(reached: list[State], compensated: dict[str, State]) -> Iterator[Fault]:
    for state in reached:
        if state.kind is Kind.SERVICE and (task := compensated.get(state.name)) and task is not state:
            message = (
                f"is the CompensateState of {task.name!r} and also a step of the flow, so an abort would call it twice;"
                " lead the flow to a CompensationTrigger instead, or give it a state of its own"
            )
            yield Fault(state.name, None, message)


def _unreachable(machine: Machine, used: set[str]) -> Iterator[Fault]:
    for name, state in machine.states.items():
        if name not in used and state.kind not in (Kind.SUCCEED, Kind.FAIL, Kind.TRIGGER, None):
            yield Fault(name, None, "never runs: no path leads to it from StartState; connect it or delete it")


def _suspect_compensations(machine: Machine, reached: list[State], onward: dict[str, list[str]]) -> Iterator[Fault]:
    """Finds the compensations that would not run as they are written, or that the flow makes by itself too."""
    succeeding = _states_before_success(machine)
    for task in reached:
        compensator = machine.states.get(task.compensation or "")
        if compensator is None or compensator.kind is not Kind.SERVICE:
            continue
        if compensator.loop:
            yield Fault(compensator.name, "Loop", "does nothing on a compensation, which is called once for each task")
        if compensator.timeout:
            yield Fault(compensator.name, "Timeout", "does nothing on a compensation, which is never given up")
        duplicates = [s for s in reached if s.call == compensator.call and s is not compensator and not s.compensation]
        if duplicates:
            later = validation.reach(onward[task.name], onward)
            caught = {target for state in reached for _, target in state.catches}
            for duplicate in duplicates:
                if duplicate.name in later and (duplicate.name in caught or duplicate.name not in succeeding):
                    message = (
                        f"calls {duplicate.method} after a failure, and the abort calls it too, to compensate"
                        f" {task.name!r}; lead the flow to a CompensationTrigger instead"
                    )
                    yield Fault(duplicate.name, None, message)


def _states_before_success(machine: Machine) -> set[str]:
    """The states that lie on some path from the start to a good ending, with no Catch and no trigger on it."""
    onward = {
        name: [target for way, target in state.exits() if way != "Catch" and state.kind is not Kind.TRIGGER]
        for name, state in machine.states.items()
    }
    ends = [name for name, s in machine.states.items() if not onward[name] and s.kind not in (Kind.FAIL, Kind.TRIGGER)]
    return validation.reach([machine.start], onward) & validation.reach(ends, validation.reversed_edges(onward))
