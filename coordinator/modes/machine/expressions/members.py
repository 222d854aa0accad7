"""Indexing, properties, and the Java methods that definitions call on strings, numbers, lists and maps."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from coordinator.modes.machine.expressions.values import (
    OPERATORS,
    Budget,
    ExpressionError,
    as_text,
    bounded,
    compare,
    equal,
    is_number,
    kind,
)

Method = Callable[..., Any]  # (budget, target, *arguments)

_TEXT, _LIST, _MAP, _INTEGER = (str,), (list,), (dict,), (int,)
_NUMBER = (int, Decimal)
_SIZED = (str, list, dict)
_ANY = (*_SIZED, *_NUMBER, bool, type(None))
_GETTER = re.compile(r"(?:get|is)([A-Z])(\w*)")


def item(target: Any, key: Any) -> Any:
    if type(target) is dict:
        if type(key) is not str and not is_number(key):
            raise ExpressionError(f"{kind(key)} cannot be a key")
        return target.get(str(key))
    if type(target) not in (list, str):
        raise ExpressionError(f"cannot take [{key if type(key) in _TEXT + _INTEGER else '...'}] of {kind(target)}")
    if not is_number(key) or not 0 <= key < len(target) or key != int(key):
        raise ExpressionError(f"the index must be a whole number below the length, {len(target)}")
    return target[int(key)]


def member(target: Any, name: str) -> Any:
    if type(target) is dict:
        return target.get(name)  # JSON often leaves out the fields that are null in a Java object.
    if type(target) in (list, str) and name in ("length", "size", "empty"):
        return not target if name == "empty" else len(target)
    raise ExpressionError(f"{kind(target)} has no property {name!r}")


def _position(budget: Budget, target: Any, sought: Any) -> int:
    if type(target) is str:
        return budget.read(target).find(as_text(sought, budget))
    return next((index for index, value in enumerate(target) if equal(value, sought, budget)), -1)


def _substring(budget: Budget, text: str, start: int, end: int | None = None) -> str:
    if not 0 <= start <= (len(text) if end is None else end) <= len(text):
        raise ExpressionError(f"substring() reaches outside a string of {len(text)} characters")
    return budget.read(text[start:end])


def _listed(budget: Budget, values: Any) -> list[Any]:
    budget.spend(len(values))
    return list(values)


def _operator(symbol: str) -> Method:
    return lambda budget, left, right: OPERATORS[symbol](left, right, budget)


# (name, number of arguments): (method, types of the target and of each argument)
_METHODS: dict[tuple[str, int], tuple[Method, *tuple[tuple[type, ...], ...]]] = {
    ("size", 0): (lambda _, target: len(target), _SIZED),
    ("length", 0): (lambda _, target: len(target), _SIZED),
    ("isEmpty", 0): (lambda _, target: not target, _SIZED),
    ("isBlank", 0): (lambda budget, text: not budget.read(text).strip(), _TEXT),
    ("get", 1): (lambda _, target, key: item(target, key), _MAP + _LIST, _ANY),
    ("getOrDefault", 2): (lambda _, target, key, default: target.get(key, default), _MAP, _TEXT, _ANY),
    ("containsKey", 1): (lambda _, target, key: key in target, _MAP, _TEXT),
    ("containsValue", 1): (lambda budget, target, value: _position(budget, target.values(), value) >= 0, _MAP, _ANY),
    ("keySet", 0): (_listed, _MAP),
    ("values", 0): (lambda budget, target: _listed(budget, target.values()), _MAP),
    ("contains", 1): (lambda budget, target, value: _position(budget, target, value) >= 0, _TEXT + _LIST, _ANY),
    ("indexOf", 1): (_position, _TEXT + _LIST, _ANY),
    ("equals", 1): (_operator("=="), _ANY, _ANY),
    ("compareTo", 1): (lambda budget, left, right: compare(left, right, budget), _ANY, _ANY),
    ("toString", 0): (lambda budget, target: as_text(target, budget), _ANY),
    ("equalsIgnoreCase", 1): (
        lambda budget, text, other: type(other) is str and budget.read(text).lower() == budget.read(other).lower(),
        _TEXT,
        _ANY,
    ),
    ("startsWith", 1): (lambda budget, text, start: text.startswith(budget.read(start)), _TEXT, _TEXT),
    ("endsWith", 1): (lambda budget, text, end: text.endswith(budget.read(end)), _TEXT, _TEXT),
    ("toUpperCase", 0): (lambda budget, text: budget.read(text).upper(), _TEXT),
    ("toLowerCase", 0): (lambda budget, text: budget.read(text).lower(), _TEXT),
    ("trim", 0): (lambda budget, text: budget.read(text).strip(), _TEXT),
    ("concat", 1): (_operator("+"), _TEXT, _TEXT),
    ("substring", 1): (_substring, _TEXT, _INTEGER),
    ("substring", 2): (_substring, _TEXT, _INTEGER, _INTEGER),
    ("add", 1): (_operator("+"), _NUMBER, _NUMBER),
    ("subtract", 1): (_operator("-"), _NUMBER, _NUMBER),
    ("multiply", 1): (_operator("*"), _NUMBER, _NUMBER),
    ("negate", 0): (lambda budget, number: OPERATORS["-"](0, number, budget), _NUMBER),
    ("abs", 0): (lambda _, number: abs(number) if type(number) is int else number.copy_abs(), _NUMBER),
    ("intValue", 0): (lambda _, number: int(bounded(number)), _NUMBER),
    ("longValue", 0): (lambda _, number: int(bounded(number)), _NUMBER),
    ("doubleValue", 0): (lambda _, number: bounded(number), _NUMBER),
}


def method(name: str, count: int) -> Method:
    """The method of this name that takes `count` arguments. `getCode()` and `isPaid()` read a map's key."""
    if (name, count) not in _METHODS:
        if count == 0 and (getter := _GETTER.fullmatch(name)):
            key = getter[1].lower() + getter[2]
            return lambda _, target: member(target, key)
        raise ExpressionError(f"there is no method {name}() of {count} arguments: expressions see JSON data only")
    function, *types = _METHODS[name, count]

    def checked(budget: Budget, *values: Any) -> Any:
        if values[0] is None or any(type(value) not in allowed for value, allowed in zip(values, types, strict=True)):
            raise ExpressionError(f"cannot call {name}({', '.join(map(kind, values[1:]))}) on {kind(values[0])}")
        return function(budget, *values)

    return checked
