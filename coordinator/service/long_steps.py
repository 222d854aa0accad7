"""Reads and checks what only a long saga has: waits, conditions, loops and links."""

import secrets
from contextlib import suppress
from typing import Any

from coordinator.core import waits
from coordinator.core.expressions import ExpressionError
from coordinator.core.model import Plan, Transaction
from coordinator.core.work import Work
from coordinator.modes import LONG_SAGA
from coordinator.modes.saga import functions, graph, inputs, loops
from coordinator.settings import Settings
from tcc.errors import RequestError

FIELDS = frozenset({"signal", "sleep", "on_timeout", "when", "for_each", "parallel"})
_OF_A_SLEEP = {"name", "sleep", "after", "when"}
_OF_A_WAIT = {"name", "signal", "after", "when", "timeout", "on_timeout"}
_NEEDS = {"on_timeout": ("signal", "timeout"), "parallel": ("for_each",)}


def read_options(data: dict[str, Any], path: str) -> dict[str, Any]:
    """Returns the plan's fields for a step that has some of `FIELDS`. Raises `RequestError` if they do not agree."""
    is_wait = "signal" in data or "sleep" in data
    if is_wait and (extra := data.keys() - (_OF_A_WAIT if "signal" in data else _OF_A_SLEEP)):
        kind = "waits for a signal" if "signal" in data else "sleeps"
        raise RequestError(400, "invalid", f"A step that {kind} takes no {min(extra)}.", path + min(extra))
    for field, needed in _NEEDS.items():
        if field in data and not all(name in data for name in needed):
            raise RequestError(400, "invalid", f"Is only for a step with {' and '.join(needed)}.", path + field)
    if "for_each" in data and data.get("pivot"):
        detail = "A step with for_each cannot be the pivot, since some of its elements may fail."
        raise RequestError(400, "invalid", detail, f"{path}pivot")
    options = {name: data[name] for name in FIELDS & data.keys() - {"on_timeout"}}
    if is_wait:
        continues = data.get("on_timeout") == "continue"
        options |= {"operations": dict(waits.NO_CALLS), "continues": continues, "harmless": "sleep" in data}
    return options


def check(new: Transaction, settings: Settings, host: str | None) -> None:
    """Checks a saga's steps as a whole, and gives it what its expressions read. Raises `RequestError`."""
    steps = [branch.plan for branch in new.branches.values()]
    read = graph.check_steps(steps, bool(new.input))
    if not read <= {functions.CONTEXT}:
        new.variant = LONG_SAGA
    if read & {inputs.LINK, inputs.LINKS}:
        new.link_key, new.link_origin = new_link_key(), link_origin(settings, host)
    if inputs.INPUT in read:
        _check_loop_sizes(new, steps)


def new_link_key() -> str:
    return secrets.token_hex(32)


def link_origin(settings: Settings, host: str | None) -> str:
    """Returns the address under which others reach the coordinator. By default it is the one that the caller used."""
    if settings.public_url:
        return settings.public_url.rstrip("/")
    if not host:
        detail = "a link needs the address of a server on this store; set public_url (TCC_PUBLIC_URL)"
        raise RequestError(400, "no_public_url", detail)
    return f"{'https' if settings.tls_cert else 'http'}://{host}"


def _check_loop_sizes(new: Transaction, steps: list[Plan]) -> None:
    """Refuses a list in the input that is too long for its loop, so that the saga need not abort half way."""
    text = bytes(new.input or functions.input_of(new.branches))
    scope, total = inputs.Scope(steps[0], new.branches, Work(), lambda *_: text), len(steps)
    for position, step in enumerate(steps):
        if not step.for_each or step.when or inputs.steps_named(step.for_each) != {inputs.INPUT}:
            continue
        with suppress(ExpressionError):  # The step reports it as `bad_input`.
            items = scope.value(step.for_each, "for_each")
            total += (size := len(items) if isinstance(items, list) else 0)
            if size > loops.MAX_ELEMENTS or total > loops.MAX_BRANCHES_IN_ALL:
                limits = f"a loop takes at most {loops.MAX_ELEMENTS}, and a saga {loops.MAX_BRANCHES_IN_ALL} in all"
                raise RequestError(
                    400, "too_large", f"Gives {size} elements; {limits}.", f"branches.{position}.for_each"
                )
