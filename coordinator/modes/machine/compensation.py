"""The body of a task's compensation."""

from coordinator.modes.machine import data
from coordinator.modes.machine.definition import State
from coordinator.modes.machine.templates import Rendering
from coordinator.modes.machine.trace import Context, Task


def undoing_state(task: Task) -> State | None:
    state = task.visit.state
    return task.visit.run.machine.states[state.compensation] if state.compensation else None


def compensation_body(task: Task, undoing: State, seed: str, inputs_taken: int, lenient: bool) -> bytes:
    """`inputs_taken` counts the replacement inputs that the task's own body has seen. Raises `ExpressionError`."""
    context = _context(task, seed, inputs_taken, lenient)
    return data.body(undoing, Rendering(context, f"{seed}{task.name} compensation", lenient))


def _context(task: Task, seed: str, inputs_taken: int, lenient: bool) -> Context:
    """The current context, as in Seata, unless it now describes another visit or other input than this task's."""
    visit, run = task.visit, task.visit.run
    replaced = next((context for number, context in run.before_inputs.items() if number >= inputs_taken), None)
    if visit.before_next_visit and (replaced is None or visit.before_next_visit[0] <= inputs_taken):
        replaced = visit.before_next_visit[1]
    context = run.context
    if replaced is not None or task.variables:
        context = (context if replaced is None else replaced) | task.variables | task.outputs
    caller = run.caller
    if caller is not None and not run.doomed and (undoing := undoing_state(caller)) is not None:
        outer = _context(caller, seed, inputs_taken, lenient)
        context = context | data.parameters(undoing, Rendering(outer, f"{seed}{caller.name} compensation", lenient))
    return context
