"""A saga step's `inputs`: JMESPath over the results of earlier steps, with exact numbers."""

import math
from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal, localcontext
from functools import lru_cache
from typing import Any

import jmespath
import msgspec
from jmespath import functions
from jmespath.exceptions import JMESPathError
from jmespath.parser import ParsedResult

from coordinator.modes.functions import as_json, context_after, lineage
from coordinator.modes.record import RESULT_DROPPED, Branch, Plan
from tcc import exact_json
from tcc.protocol import MAX_REQUEST_BYTES

MAX_EXPRESSION_LENGTH = 1000
MAX_COPIES = 128
DIGITS = 100  # Of sums and averages.

# Nodes that evaluate only their first child against the root, and the others against what that gave.
_CHAINS = {
    *("subexpression", "index_expression", "pipe", "flatten"),
    *("projection", "value_projection", "filter_projection"),
}


class InputError(Exception):
    pass


class _ExactFunctions(functions.Functions):
    """JMESPath's functions, taught that a Decimal is a number."""

    def _get_allowed_pytypes(self, types: list[str]) -> tuple[list[str], list[list[str]]]:
        allowed, allowed_items = super()._get_allowed_pytypes(types)  # type: ignore[misc]
        return _with_decimal(allowed), [_with_decimal(names) for names in allowed_items]

    def _convert_to_jmespath_type(self, pyobject: str) -> str:
        return "number" if pyobject == "Decimal" else functions.TYPES_MAP.get(pyobject, "unknown")

    @functions.signature({"types": []})
    def _func_type(self, arg: Any) -> str:
        return self._convert_to_jmespath_type(type(arg).__name__)

    @functions.signature({"types": ["array-number"]})
    def _func_avg(self, arg: list[int | Decimal]) -> Decimal | None:
        return Decimal(sum(arg)) / len(arg) if arg else None

    @functions.signature({"types": ["number"]})
    def _func_ceil(self, arg: int | Decimal) -> Decimal:
        return Decimal(arg).to_integral_value(ROUND_CEILING)  # As an int, 1e999999999 would take hours.

    @functions.signature({"types": ["number"]})
    def _func_floor(self, arg: int | Decimal) -> Decimal:
        return Decimal(arg).to_integral_value(ROUND_FLOOR)

    @functions.signature({"types": []})
    def _func_to_string(self, arg: Any) -> str:
        return arg if isinstance(arg, str) else exact_json.dumps(arg).decode()

    @functions.signature({"types": []})
    def _func_to_number(self, arg: Any) -> int | Decimal | None:
        try:
            value = exact_json.loads(arg.encode()) if isinstance(arg, str) else arg
        except exact_json.JSONError:
            return None
        return value if type(value) in (int, Decimal) else None


def _with_decimal(names: list[str]) -> list[str]:
    return [*names, "Decimal"] if "float" in names else names


_OPTIONS = jmespath.Options(custom_functions=_ExactFunctions())


@lru_cache(maxsize=4096)
def _compile(expression: str) -> tuple[ParsedResult, frozenset[str]]:
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise InputError(f"an expression has at most {MAX_EXPRESSION_LENGTH} characters")
    try:
        compiled = jmespath.compile(expression)
        tree = _checked(dict(compiled.parsed))
        if _copies(tree) > MAX_COPIES:
            raise InputError(f"an expression can use its data at most {MAX_COPIES} times over")
        return ParsedResult(expression, tree), frozenset(_root_names(tree))
    except (JMESPathError, RecursionError) as error:
        raise InputError(f"{expression!r} is not valid JMESPath: {str(error).splitlines()[0].rstrip(':')}") from None


def _checked(node: Any) -> Any:
    """A copy of the tree with exact literals. Refuses bad function calls, which jmespath finds only at run time."""
    if not isinstance(node, dict):
        return node
    if node["type"] == "function_expression":
        _check_call(node["value"], len(node["children"]))
    if node["type"] == "literal":
        try:
            return node | {"value": exact_json.loads(exact_json.dumps(node["value"]))}
        except exact_json.JSONError as error:
            raise InputError(str(error)) from None
    return node | {"children": [_checked(child) for child in node["children"]]}


def _check_call(name: str, count: int) -> None:
    if name not in _ExactFunctions.FUNCTION_TABLE:
        raise InputError(f"JMESPath has no function {name}()")
    parameters = _ExactFunctions.FUNCTION_TABLE[name]["signature"]
    if count < len(parameters) or (count > len(parameters) and not parameters[-1].get("variadic")):
        raise InputError(f"{name}() takes {len(parameters)} argument(s), not {count}")


def _copies(node: Any) -> int:
    """How many times over the value can hold its input. `[@, @] | [@, @] | ...` doubles it at each step."""
    counts = [_copies(child) for child in node["children"] if isinstance(child, dict)]
    is_chain = node["type"] in _CHAINS or (node["type"] == "function_expression" and node["value"] == "map")
    return max(math.prod(counts) if is_chain else sum(counts), 1)


def _root_names(node: Any) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] in ("current", "identity"):
        raise InputError("an expression must start from the name of a step")
    elif node["type"] != "expref":
        for child in node["children"][:1] if node["type"] in _CHAINS else node["children"]:
            if isinstance(child, dict):
                yield from _root_names(child)


def steps_named(expression: str) -> frozenset[str]:
    """The steps whose results the expression reads. Raises `InputError` if it is malformed."""
    return _compile(expression)[1]


def body_for(plan: Plan, branches: dict[str, Branch]) -> msgspec.Raw:
    fields: dict[str, Any] = msgspec.json.decode(plan.payload, type=dict[str, msgspec.Raw])
    results: dict[str, Any] = {}
    for field, expression in plan.inputs.items():
        compiled, names = _compile(expression)
        for name in names - results.keys():
            if name not in branches:
                context = context_after(branches, lineage(branches, plan.name))
                results[name] = exact_json.loads(exact_json.dumps(as_json(context)))
            elif (progress := branches[name].progress).error_code == RESULT_DROPPED:
                raise InputError(f"input {field!r} reads step {name!r}, whose reply was too large or not JSON")
            else:
                results[name] = exact_json.loads(progress.result) if progress.result else None
        try:
            with localcontext(prec=DIGITS):
                fields[field] = msgspec.Raw(exact_json.dumps(compiled.search(results, _OPTIONS)))
        except (ValueError, TypeError, ArithmeticError) as error:
            raise InputError(f"input {field!r} could not be evaluated: {str(error)[:200]}") from None
        if len(fields[field]) > MAX_REQUEST_BYTES:
            break
    body = exact_json.dumps(fields)
    if len(body) > MAX_REQUEST_BYTES:
        raise InputError(f"with its inputs the body exceeds {MAX_REQUEST_BYTES} bytes")
    return msgspec.Raw(body)
