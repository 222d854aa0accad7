"""A saga step's expressions: `inputs`, `when` and `for_each`, over the saga's input and earlier steps' results."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from coordinator.core import expressions
from coordinator.core.expressions import ExpressionError, Missing, Node
from coordinator.core.model import RESULT_DROPPED, Branch, Plan
from coordinator.core.transitions import BranchState
from coordinator.core.work import TooMuchWork, Work
from coordinator.modes.saga.functions import CONTEXT, as_json, context_after, lineage
from tcc import exact_json
from tcc.protocol import MAX_REQUEST_BYTES

# What an expression can read besides results and the context. A step of the same name hides it.
INPUT, LINK, LINKS, ITEM, INDEX = "input", "link", "links", "item", "index"
_TYPE_NAMES = {dict: "an object", list: "a list", str: "text", bool: "true or false", type(None): "null"}


@lru_cache(maxsize=4096)
def _compile(expression: str) -> tuple[Node, frozenset[str]]:
    tree = expressions.parse(expression)
    return expressions.prepare(tree), frozenset(expressions.root_names(tree))


def steps_named(expression: str) -> frozenset[str]:
    """The steps whose results the expression reads. Raises `ExpressionError` if it is malformed."""
    return _compile(expression)[1]


def type_name(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "a number")


def body_for(plan: Plan, branches: dict[str, Branch], work: Work | None = None) -> msgspec.Raw:
    """The step's payload with its inputs added. Raises `ExpressionError`."""
    return Scope(plan, branches, work or Work()).body(plan)


class Scope:
    """Evaluates one step's expressions, and decodes what they read once. Its methods raise `ExpressionError`."""

    def __init__(
        self, plan: Plan, branches: dict[str, Branch], work: Work, given: Callable[[str, Plan], bytes] | None = None
    ) -> None:
        self.plan = plan
        self.branches = branches
        self.values: dict[str, Any] = {}
        self._work = work
        self._given = given
        self._compiled: set[str] = set()
        self._context_of = plan.name

    def body(self, plan: Plan) -> msgspec.Raw:
        self._spend(len(plan.payload) // 128)
        fields = msgspec.json.decode(plan.payload, type=dict[str, msgspec.Raw])
        for field, expression in plan.inputs.items():
            try:
                fields[field] = msgspec.Raw(exact_json.dumps(self.value(expression, f"input {field!r}")))
            except exact_json.JSONError as error:
                raise ExpressionError(f"input {field!r} could not be evaluated: {error}") from None
            self._spend(len(fields[field]) // 256)
            if len(fields[field]) > MAX_REQUEST_BYTES:
                break
        body = exact_json.dumps(fields)
        if len(body) > MAX_REQUEST_BYTES:
            raise ExpressionError(f"with its inputs the body exceeds {MAX_REQUEST_BYTES} bytes")
        return msgspec.Raw(body)

    def holds(self, condition: str) -> bool:
        value = self.value(condition, "when")
        if not isinstance(value, bool):
            raise ExpressionError(f"when must give true or false, not {type_name(value)}")
        return value

    def value(self, expression: str, label: str) -> Any:
        """Returns the expression's value. `label` names it in errors."""
        if expression not in self._compiled:
            self._spend(20 + 3 * len(expression))  # It may have to be compiled again.
            self._compiled.add(expression)
        tree, names = _compile(expression)
        for name in names - self.values.keys():
            self.values[name] = self._read(name, label)
        try:
            return expressions.evaluate(tree, self.values, self._work)
        except ExpressionError as error:
            raise ExpressionError(f"{label} could not be evaluated: {error}") from None
        except TooMuchWork as error:
            raise ExpressionError(str(error)) from None

    def _read(self, name: str, label: str) -> Any:
        text: bytes | msgspec.Raw
        if (step := self.branches.get(name)) is not None:
            if step.progress.error_code == RESULT_DROPPED:
                raise ExpressionError(f"{label} reads step {name!r}, whose reply was too large or not JSON")
            if not (text := step.progress.result):
                is_skipped = step.progress.state is BranchState.SKIPPED
                return Missing(f"step {name!r} {'was skipped' if is_skipped else 'has no result'}")
        elif self._given is not None and name != CONTEXT:
            text = self._given(name, self.plan)
        else:
            text = exact_json.dumps(as_json(context_after(self.branches, lineage(self.branches, self._context_of))))
        self._spend(len(text) // 64)
        try:
            return exact_json.loads(text)
        except exact_json.JSONError as error:  # A loop or a wait adds a level to what was at the limit.
            raise ExpressionError(f"{label} reads {name!r}: {error}") from None

    def _spend(self, steps: int) -> None:
        try:
            self._work.spend(steps)
        except TooMuchWork as error:
            raise ExpressionError(str(error)) from None
