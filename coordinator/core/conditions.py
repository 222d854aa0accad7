"""An operation's `done_when`, `pending_when` and `refused_when`: true-or-false expressions over a reply's body."""

from functools import lru_cache
from itertools import pairwise
from typing import Any

from jmespath.lexer import Lexer

from coordinator.core import expressions
from coordinator.core.expressions import ExpressionError, Missing, Node
from coordinator.core.work import TooMuchWork, Work

_NEVER_BOOLEAN = {"multi_select_list", "multi_select_dict", "projection", "filter_projection", "value_projection"}


@lru_cache(maxsize=1024)
def compile(condition: str) -> Node:
    """Prepares a condition. Raises `ExpressionError` if it is malformed, or has a mistake that keeps it false."""
    tree = expressions.parse(condition)
    if tree["type"] in _NEVER_BOOLEAN or (tree["type"] == "literal" and not isinstance(tree["value"], bool)):
        raise ExpressionError("a condition must give true or false, as in status == 'succeeded'")
    if _reads_field_of_negation(tree):
        raise ExpressionError("! applies only to the first name of a path; write !(a.b), with the parentheses")
    for before, token in pairwise(Lexer().tokenize(condition)):
        kind, name = token["type"], token["value"]
        if before["type"] in ("eq", "ne", "lbracket", "comma") and kind == "quoted_identifier":
            raise ExpressionError(f'"{name}" names a field; write \'{name}\' for text, or @."{name}" for the field')
        if before["type"] in ("eq", "ne") and kind == "unquoted_identifier" and name in ("true", "false", "null"):
            raise ExpressionError(f"{name} names a field; write `{name}`, with the backticks, for the value")
    return expressions.prepare(tree, is_condition=True)


def _reads_field_of_negation(node: Node) -> bool:
    """JMESPath reads `!a.b` as `(!a).b`, which never has a value."""
    children = [child for child in node["children"] if isinstance(child, dict)]
    if node["type"] == "subexpression" and children[0]["type"] == "not_expression":
        return True
    return any(map(_reads_field_of_negation, children))


def holds(condition: str, body: Any) -> bool:
    """Whether the condition gives true. One that needs a value which the body lacks does not."""
    if isinstance(body, Missing):  # Even `!error` must not match a body that could not be read.
        return condition.strip() == "`true`"
    try:
        return expressions.evaluate(compile(condition), body, Work(), is_condition=True) is True
    except (ExpressionError, TooMuchWork):
        return False
