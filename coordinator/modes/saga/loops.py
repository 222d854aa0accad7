"""A step with `for_each`. Each element is a branch of its own, and the step itself is done when they all are."""

from collections import deque
from typing import Any

import msgspec
from msgspec import Raw, structs

from coordinator.core import sizes, transitions
from coordinator.core.events import Reply
from coordinator.core.expressions import ExpressionError
from coordinator.core.model import ABSENT, EMPTY_OBJECT, RESULT_DROPPED, Branch, Plan, Transaction
from coordinator.core.record import Record
from coordinator.core.transitions import BranchState
from coordinator.modes.saga.inputs import INDEX, ITEM, LINK, Scope, steps_named, type_name
from tcc import exact_json
from tcc.protocol import ACTION, COMPENSATE, MAX_BRANCHES, MAX_TOTAL_BYTES, Outcome, child_name

MAX_ELEMENTS = MAX_BRANCHES
MAX_BRANCHES_IN_ALL = 10_000
DEFAULT_PARALLEL = 10


def width(plan: Plan) -> int:
    """Returns how many elements run at once. Functions share a context, so by default they take turns."""
    return plan.parallel or (1 if plan.is_function else DEFAULT_PARALLEL)


def index_of(element: Plan) -> int:
    return int(element.name.rpartition(".")[2])


def expand(record: Record, step: Branch, scope: Scope) -> list[Branch]:
    """Adds the step's elements, with their bodies. Raises `ExpressionError` before it changes anything."""
    plan, items = step.plan, _items(step.plan, scope)
    if len(record.transaction.branches) + len(items) > MAX_BRANCHES_IN_ALL:
        raise ExpressionError(f"with these elements the saga would pass {MAX_BRANCHES_IN_ALL} steps")
    # A function's payload is the saga's input, which is stored once. Any other is a part of each element's body.
    payload = EMPTY_OBJECT if plan.is_function or plan.inputs else plan.payload
    model = structs.replace(plan, payload=payload, parent=plan.name, inputs={}, when=None, for_each=None, parallel=None)
    model_bytes, total, made = len(msgspec.json.encode(model)), 0, []
    for index, item in enumerate(items):
        element = structs.replace(model, name=child_name(plan.name, str(index)))
        body = _body(plan, element, item, scope)
        if not record.has_room_for(total := total + model_bytes + len(body)):
            raise ExpressionError(f"the saga's payloads and inputs would pass {MAX_TOTAL_BYTES} bytes in all")
        made.append((element, body))
    elements = [record.add(element) for element, _ in made]
    for element_branch, (_, body) in zip(elements, made, strict=True):
        element_branch.progress.body = body
        record.payload_bytes += len(body)
    record.replan(step, after=[*plan.after, *(element.name for element in elements)])
    record.end(step, ACTION)
    return elements


def queues(transaction: Transaction) -> dict[str, deque[Branch]]:
    """Returns, for each loop, the elements that wait for their turn. One that has had it comes after a sibling."""
    branches = transaction.branches
    found: dict[str, deque[Branch]] = {}
    for branch in branches.values():
        plan = branch.plan
        if not plan.parent or index_of(plan) < width(branches[plan.parent].plan):
            continue
        if not (plan.after and branches[plan.after[0]].plan.parent):
            found.setdefault(plan.parent, deque()).append(branch)
    return found


def joined(record: Record, step: Branch) -> Reply:
    """Returns the loop's own reply, whose result is the list of its elements' results."""
    progresses = [element.progress for element in _elements(record, step)]
    if any(progress.error_code == RESULT_DROPPED for progress in progresses):
        return Reply(Outcome.DONE, code=RESULT_DROPPED)
    result = b"[%b]" % b",".join(bytes(progress.result) or b"null" for progress in progresses)
    return sizes.within_total(Reply(Outcome.DONE, result=Raw(result)), record.result_bytes)


def note_abort(record: Record) -> None:
    """Gives each loop of a saga that has aborted the state that sums up its elements."""
    for step in record.transaction.user_branches():
        if step.plan.for_each and step.progress.state in (BranchState.RUNNING, BranchState.DONE):
            states = {element.progress.state for element in _elements(record, step)}
            if BranchState.COMPENSATED in states:
                record.end(step, transitions.UNWOUND)
            elif step.progress.state is BranchState.RUNNING:
                record.end(step, Outcome.REFUSED if BranchState.REFUSED in states else Outcome.UNKNOWN)


def without_compensation(plan: Plan) -> Plan:
    return structs.replace(plan, operations=plan.operations | {COMPENSATE: None})


def _elements(record: Record, step: Branch) -> list[Branch]:
    earlier = (record.transaction.branches[name] for name in step.plan.after)
    return [branch for branch in earlier if branch.plan.parent == step.name]


def _items(plan: Plan, scope: Scope) -> list[Any]:
    expression = plan.for_each or ""
    items = scope.value(expression, "for_each")
    if not isinstance(items, list):
        raise ExpressionError(f"for_each must give a list, not {type_name(items)}")
    if len(items) > MAX_ELEMENTS:
        raise ExpressionError(f"for_each gives {len(items)} elements, and the limit is {MAX_ELEMENTS}")
    source = scope.branches.get(expression.strip('"')) if len(steps_named(expression)) == 1 else None
    if plan.is_function and source is not None:  # As they were written, so that a Python float stays a float.
        return list(msgspec.json.decode(source.progress.result, type=list[Raw]))
    return items


def _body(loop: Plan, element: Plan, item: Any, scope: Scope) -> Raw:
    """Returns what an element is called with. For a function, that is its item."""
    if loop.is_function:
        return Raw(exact_json.dumps(item))
    if not loop.inputs:
        return ABSENT
    scope.plan = element
    scope.values |= {ITEM: item, INDEX: index_of(element)}
    if LINK not in scope.branches:
        scope.values.pop(LINK, None)
    return scope.body(loop)
