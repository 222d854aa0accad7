"""Compares a run's stored steps with those of the registered saga. Only code that agrees with a run may work on it."""

from typing import NamedTuple

from coordinator.core.model import Transaction
from coordinator.local.saga import Saga
from tcc.client import Sleep, Wait
from tcc.protocol import COMPENSATE


class _Shape(NamedTuple):
    """What a step's functions, and those of later steps, may rely on. Addresses, times and expressions are stored."""

    kind: str
    after: frozenset[str]
    undo: bool
    when: bool
    for_each: bool


def difference(saga: Saga, run: Transaction) -> str | None:
    """Says how the saga differs from the run's steps, if it does."""
    stored, registered = _stored(run), _registered(saga)
    if stored == registered:
        return None
    found = [f"step {name!r} was added" for name in registered if name not in stored]
    found += [f"step {name!r} was removed" for name in stored if name not in registered]
    found = found or [_change(name, stored[name], new) for name, new in registered.items() if stored[name] != new]
    return ", ".join(found[:5])


def _change(name: str, old: _Shape, new: _Shape) -> str:
    if old.kind != new.kind:
        return f"step {name!r} was {old.kind} and is now {new.kind}"
    if old.after != new.after:
        return f"step {name!r} came after {sorted(old.after)} and now comes after {sorted(new.after)}"
    option = next(option for option in ("undo", "when", "for_each") if getattr(old, option) != getattr(new, option))
    return f"step {name!r} has {'gained' if getattr(new, option) else 'lost'} its {option}"


def _stored(run: Transaction) -> dict[str, _Shape]:
    plans = {step.name: step.plan for step in run.user_branches() if not step.plan.parent}
    return {
        name: _Shape(
            _kind(plan.is_function, plan.signal, plan.sleep is not None),
            frozenset(earlier for earlier in plan.after if earlier in plans),
            plan.is_function and plan.has_call(COMPENSATE),
            plan.when is not None,
            plan.for_each is not None,
        )
        for name, plan in plans.items()
    }


def _registered(saga: Saga) -> dict[str, _Shape]:
    shapes: dict[str, _Shape] = {}
    previous: list[str] = []
    for name, definition in list(saga.steps.items()):
        step = definition.step
        signal = step.signal or name if isinstance(step, Wait) else None
        shapes[name] = _Shape(
            _kind(definition.function is not None, signal, isinstance(step, Sleep)),
            frozenset(previous if step.after is None else step.after),
            definition.undo is not None,
            step.when is not None,
            getattr(step, "for_each", None) is not None,
        )
        previous = [name]
    return shapes


def _kind(is_function: bool, signal: str | None, is_sleep: bool) -> str:
    return "a function" if is_function else f"a wait for {signal!r}" if signal else "a sleep" if is_sleep else "a call"
