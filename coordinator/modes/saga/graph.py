"""Checks a saga's steps as a whole, before anything is stored."""

from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter

from coordinator.core import conditions
from coordinator.core.expressions import ExpressionError
from coordinator.core.model import Plan
from coordinator.modes.saga import functions, inputs
from tcc.errors import RequestError
from tcc.protocol import MAX_BRANCHES, child_name, is_name

Refuse = Callable[[Plan, str, str, str], RequestError]

_HINTS = {
    inputs.INPUT: "; the saga has no input",
    **dict.fromkeys((inputs.ITEM, inputs.INDEX), "; only the inputs of a step with for_each can read that"),
}


def check_steps(steps: list[Plan], has_input: bool = False) -> set[str]:
    """Raises `RequestError`, or returns the names that the expressions read and that are not steps."""
    positions = {step.name: position for position, step in enumerate(steps)}

    def refuse(step: Plan, field: str, code: str, detail: str) -> RequestError:
        return RequestError(400, code, f"step {step.name!r} {detail}", f"branches.{positions[step.name]}.{field}")

    pivots = [step for step in steps if step.pivot]
    if len(pivots) > 1:
        raise refuse(pivots[1], "pivot", "invalid", f"is a second pivot, after {pivots[0].name!r}")
    for step in steps:
        for name in step.after:
            if name not in positions:
                raise refuse(step, "after", "unknown_step", f"comes after {name!r}, which is not a step")
        if (step.inputs or step.is_function) and not bytes(step.payload).startswith(b"{"):
            raise refuse(step, "payload", "invalid", "has inputs or a context, so its payload must be an object")
    order = steps
    if any(positions[name] >= positions[step.name] for step in steps for name in step.after):
        try:
            names = TopologicalSorter({step.name: step.after for step in steps}).static_order()
            order = [steps[positions[name]] for name in names]
        except CycleError as error:
            cycle = error.args[1]
            raise refuse(steps[positions[cycle[0]]], "after", "cycle", f"is in a cycle: {' → '.join(cycle)}") from None
    if not any(step.inputs or step.when or step.for_each for step in steps):
        return set()
    _check_loops(steps, positions, refuse)
    return _check_expressions(order, positions, has_input, refuse)


def _check_loops(steps: list[Plan], positions: dict[str, int], refuse: Refuse) -> None:
    for step in steps:
        if step.for_each and not is_name(child_name(step.name, str(MAX_BRANCHES))):
            raise refuse(step, "name", "invalid", "has a name that is too long to add its elements' numbers to")
        loop, _, number = step.name.rpartition(".")
        if number.isdecimal() and loop in positions and steps[positions[loop]].for_each:
            raise refuse(step, "name", "duplicate_branch", f"has the name of an element of {loop!r}")


def _check_expressions(order: list[Plan], positions: dict[str, int], has_input: bool, refuse: Refuse) -> set[str]:
    given = {inputs.INPUT} if has_input else set()
    if any(step.is_function for step in order):
        given = {functions.CONTEXT, inputs.INPUT}
    found: set[str] = set()
    ancestors: dict[str, int] = {}  # For each step, a bit set of its ancestors' positions.
    for step in order:
        ancestors[step.name] = 0
        for name in step.after:
            ancestors[step.name] |= ancestors[name] | 1 << positions[name]
        of_element = {inputs.ITEM, inputs.INDEX} if step.for_each else set()
        for field, expression in expressions_of(step).items():
            is_input = field.startswith("inputs.")
            try:
                read = inputs.steps_named(expression)
                if field == "when":
                    conditions.compile(expression)
            except ExpressionError as error:
                detail = f"has a bad {'input' if is_input else field}: {error}"
                raise refuse(step, field, "bad_expression", detail) from None
            if is_input and (both := read & of_element & positions.keys()):
                raise refuse(step, field, "invalid", f"reads {min(both)!r}, which is also a step; rename that step")
            known = (given | of_element | {inputs.LINK, inputs.LINKS} if is_input else given) - positions.keys()
            found |= read & known
            for name in sorted(read - known):
                if name not in positions or not ancestors[step.name] >> positions[name] & 1:
                    detail = f"takes an input from {name!r}, which is not a step that it comes after"
                    raise refuse(step, field, "not_an_ancestor", detail + _HINTS.get(name, ""))
    return found


def expressions_of(step: Plan) -> dict[str, str]:
    """Returns the step's expressions by the paths of their fields."""
    own = {field: text for field, text in (("when", step.when), ("for_each", step.for_each)) if text}
    return own | {f"inputs.{field}": text for field, text in step.inputs.items()}
