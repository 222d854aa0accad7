"""A task's compensation: its body, and the verdict on its reply."""

from msgspec import structs

from coordinator.modes.events import Replied
from coordinator.modes.machine import data, verdicts
from coordinator.modes.machine.definition import State, Status
from coordinator.modes.machine.expressions import ExpressionError
from coordinator.modes.machine.instance import instance_of
from coordinator.modes.machine.journal import notes_of
from coordinator.modes.machine.templates import Rendering
from coordinator.modes.machine.trace import Context, Task
from coordinator.modes.record import Transaction
from tcc import exact_json
from tcc.protocol import COMPENSATE, Outcome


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


def judged(event: Replied, undoing: State | None) -> Replied:
    """A reply that the compensation's own `Status` calls a failure counts as a refusal, and so is retried."""
    reply = event.reply
    if event.operation != COMPENSATE or undoing is None or not undoing.statuses or not reply.result:
        return event
    try:
        result = exact_json.loads(reply.result)
        status = None if result is None else verdicts.mapped_status(undoing, verdicts.Answer(result))
        if status in (None, Status.SUCCEEDED):
            return event
        problem = f"its result has the status {status}"
    except ExpressionError as error:
        problem = f"Status of {undoing.name}: {error}"
    return structs.replace(event, reply=structs.replace(reply, outcome=Outcome.REFUSED, message=problem))


def state_in_undo(undo: Transaction, name: str) -> State | None:
    """A branch's compensation in the linked transaction that undoes a committed instance, if its rules matter."""
    branch = undo.branches.get(name)
    if branch is None or "judged_by" not in notes_of(branch):
        return None
    machine, state = notes_of(branch)["judged_by"]
    return instance_of(undo).versions[machine].machine.states[state]
