"""Builds the branch that makes a task's calls."""

from msgspec import Raw, structs

from coordinator import addresses
from coordinator.core import waits
from coordinator.core.commands import Repair
from coordinator.core.model import Operation, Plan
from coordinator.modes.machine.compensation import compensator_address, compensator_of, owner_of
from coordinator.modes.machine.definition import Kind, State
from coordinator.modes.machine.trace import Task
from tcc.protocol import ACTION, COMPENSATE


def plan_for(task: Task, previous: str | None) -> Plan:
    state = task.visit.state
    plan = Plan(task.name, None, Raw(task.body or b"null"), after=[previous] if previous else [], timeout=state.timeout)
    if state.kind is Kind.WAIT:
        plan.operations = dict(waits.NO_CALLS)
        plan.signal, plan.sleep, plan.continues = state.signal, state.sleep, state.continues
    else:
        plan.url = task.visit.run.machine.services[state.service]
        plan.operations = {ACTION: _operation(plan.url, state), COMPENSATE: _compensation(task)}
    return plan


def moved(plan: Plan, task: Task, repair: Repair) -> dict[str, Operation | None]:
    """Return the branch's operations, with the task's service at the repaired base address."""
    operations = dict(plan.operations)
    for name, state in _states(task):
        own = operations[name]
        if own and state and repair.url and state.service == task.visit.state.service and name not in repair.operations:
            operations[name] = structs.replace(own, url=_operation(repair.url, state).url)
    return operations


def _compensation(task: Task) -> Operation | None:
    compensator, address = compensator_of(task), compensator_address(task)
    return _operation(address, compensator) if compensator and address else None


def _states(task: Task) -> tuple[tuple[str, State | None], ...]:
    return (ACTION, task.visit.state), (COMPENSATE, compensator_of(task))


def _operation(service: str, state: State) -> Operation:
    return Operation(addresses.method_url(service, state.method, len(state.inputs)))


def with_compensation_body(plan: Plan, task: Task, body: bytes) -> Plan:
    own = plan.operations[COMPENSATE] if owner_of(task) is task.planned_owner else _compensation(task)
    operations = plan.operations | {COMPENSATE: own and structs.replace(own, body=Raw(body))}
    return structs.replace(plan, operations=operations, call_timeout=None)  # The task's Timeout limits only its action.
