"""Compiles a definition in standard form to a `Machine`, and finds its faults."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from coordinator.modes.machine.attributes import Attributes, ReadContext, suggestion
from coordinator.modes.machine.definition import Kind, Machine, State
from coordinator.modes.machine.faults import Fault, InvalidMachine
from coordinator.modes.machine.parsing import SEATA_ATTRIBUTES, parse_state

MAX_STATES = 1000
NAME_RULE = "1 to 128 bytes of printable text, with no slash, no space at either end, and not only dots"


def is_machine_name(name: str) -> bool:
    """Whether the name fits the store, and one part of a URL's path."""
    is_plain = name.isprintable() and name == name.strip() and "/" not in name
    return is_plain and bool(name.strip(".")) and len(name.encode()) <= 128


def compile_machine(name: str, document: dict[str, Any], services: dict[str, str], strict: bool = True) -> Machine:
    machine, faults = examine(name, document, services, strict)
    if faults:
        raise InvalidMachine(faults)
    return machine


def examine(
    name: str, document: dict[str, Any], services: dict[str, str], strict: bool = True
) -> tuple[Machine, list[Fault]]:
    """Return as much of the machine as can be read, and its faults. `check_references` checks what it refers to."""
    reading = ReadContext(strict)
    faults, top = reading.faults, Attributes(document, reading)
    start = top.text("StartState", required=True)
    strategy = (top.text("RecoverStrategy") or "Compensate").lower()
    if strategy not in ("compensate", "forward"):
        top.fault("RecoverStrategy", "must be Compensate or Forward")
    written = top.mapping("States", required=True)
    top.refuse_misspellings()
    top.note_unread(SEATA_ATTRIBUTES)
    if len(written) > MAX_STATES:
        top.fault("States", f"a machine may have at most {MAX_STATES} states")
        written, start = {}, None
    states = {}
    for key, values in written.items():
        states[key] = parse_state(key, Attributes(values if isinstance(values, dict) else {}, reading, key))
    outputs = frozenset(key for state in states.values() for key in state.outputs)
    refused = {(fault.state, fault.field) for fault in faults}
    ignored = [found for found in reading.ignored if (found.state, found.field) not in refused]
    compensations = {state.compensation for state in states.values() if state.compensation}
    forward, earlier = strategy == "forward", _states_before_compensable(states)
    machine = Machine(name, start or "", states, services, forward, strict, outputs, ignored, earlier, compensations)
    if start is not None and start not in states:
        top.fault("StartState", _no_such_state(start, machine))
    for state in states.values():
        faults += _state_faults(state, machine)
    faults += _flow_faults(machine)
    return machine, list(dict.fromkeys(faults))


def check_references(machine: Machine, published: Collection[str] | None, bound: Collection[str] | None) -> list[Fault]:
    """Check that the services are bound and the sub-machines published. An argument of None skips that check."""
    faults = []
    for state in machine.states.values():
        if state.service and bound is not None and state.service not in bound:
            message = f"the service {state.service!r} is not bound to an address{suggestion(state.service, bound)}"
            faults.append(Fault(state.name, "ServiceName", message))
        if state.machine not in ("", machine.name) and published is not None and state.machine not in published:
            message = f"the machine {state.machine!r} is not published; publish it first"
            faults.append(Fault(state.name, "StateMachineName", message))
    return faults


def _no_such_state(name: str, machine: Machine) -> str:
    return f"there is no state {name!r}{suggestion(name, machine.states)}"


def _state_faults(state: State, machine: Machine) -> Iterator[Fault]:
    for attribute, target in state.exits():
        if target not in machine.states:
            yield Fault(state.name, attribute, _no_such_state(target, machine))
    if state.machine and state.machine == machine.name:
        yield Fault(state.name, "StateMachineName", "a machine cannot be its own sub-machine")
    if state.is_async and state.is_update:
        yield Fault(state.name, "IsAsync", "an update task cannot be async: nobody would learn whether it took effect")
    if state.compensation is None:
        return
    compensator = machine.states.get(state.compensation)
    expected = [Kind.COMPENSATE_SUB_MACHINE, Kind.SERVICE] if state.kind is Kind.SUB_MACHINE else [Kind.SERVICE]
    if compensator is None:
        yield Fault(state.name, "CompensateState", _no_such_state(state.compensation, machine))
    elif compensator is state:
        yield Fault(state.name, "CompensateState", "a task cannot be its own compensation")
    elif compensator.kind not in (*expected, None):
        message = f"{compensator.name!r} is a {compensator.kind}; it must be a {' or a '.join(expected)}"
        yield Fault(state.name, "CompensateState", message)


def _flow_faults(machine: Machine) -> Iterator[Fault]:
    states = machine.states
    onward = onward_edges(machine)
    reached = reach([machine.start], onward) if machine.start in states else set(states)
    triggers = [name for name in reached if name in states and states[name].kind is Kind.TRIGGER]
    after_trigger = reach(triggers, onward)
    ends = [name for name, state in states.items() if state.kind is not Kind.CHOICE and state.next is None]
    ends += [name for name, targets in onward.items() if not targets or not all(t in states for t in targets)]
    trapped = reached - reach(ends, reversed_edges(onward))
    for name, state in states.items():
        if name in after_trigger and state.is_update:
            yield Fault(name, None, "an update task cannot follow a CompensationTrigger, which aborts the transaction")
        if name in after_trigger and state.kind is Kind.WAIT:
            yield Fault(name, None, "a Wait cannot follow a CompensationTrigger, which aborts the transaction")
        if state.kind is Kind.COMPENSATE_SUB_MACHINE and name in reached and machine.start in states:
            yield Fault(name, "Type", "a CompensateSubMachine can be named only as a CompensateState")
        if name in trapped and name in reach(onward[name], onward):
            yield Fault(name, None, "is in a cycle with no exit")


def _states_before_compensable(states: dict[str, State]) -> set[str]:
    """Find the states that lead to a compensable task. Catch edges do not count: a task that succeeds takes none."""
    onward = {name: [to for way, to in state.exits() if way != "Catch"] for name, state in states.items()}
    backward = reversed_edges(onward)
    compensable = [name for name, state in states.items() if state.compensation or state.machine]
    return reach([earlier for name in compensable for earlier in backward.get(name, ())], backward)


def onward_edges(machine: Machine) -> dict[str, list[str]]:
    return {name: [target for _, target in state.exits()] for name, state in machine.states.items()}


def reversed_edges(edges: Mapping[str, list[str]]) -> Mapping[str, list[str]]:
    backward: defaultdict[str, list[str]] = defaultdict(list)
    for name, targets in edges.items():
        for target in targets:
            backward[target].append(name)
    return backward


def reach(starts: Iterable[str], edges: Mapping[str, list[str]]) -> set[str]:
    pending = list(starts)
    seen = set(pending)
    while pending:
        for target in edges.get(pending.pop(), ()):
            if target not in seen:
                seen.add(target)
                pending.append(target)
    return seen
