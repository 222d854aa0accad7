"""A saga's definition: its name, and its steps in order."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, update_wrapper
from typing import Any, TypedDict, TypeVar, Unpack, overload

import msgspec

from coordinator.local import values
from coordinator.local.context import Context
from tcc import arguments
from tcc.callables import takes_arguments
from tcc.client import Step
from tcc.client.plans import Expression, SagaPart, given
from tcc.participant import Participant
from tcc.protocol import check_name

Function = Callable[[Context], Any]
ErrorTypes = type[Exception] | tuple[type[Exception], ...]
F = TypeVar("F", bound=Function)


class StepOptions(TypedDict, total=False):
    """As for `tcc.Step`. A function reads its context instead of `payload` and `inputs`."""

    after: Sequence[str]
    pivot: bool
    timeout: float
    retry: Mapping[str, float]
    harmless: bool
    undo_unfinished: bool
    refuses: ErrorTypes | Sequence[ErrorTypes]
    payload: Any
    inputs: Mapping[str, str]
    when: Expression
    for_each: Expression
    parallel: int


@dataclass
class Definition:
    step: SagaPart
    function: Function | None = None
    undo: Function | None = None
    participant: Participant | None = None
    refuses: tuple[type[Exception], ...] = ()  # Exceptions that mean, like `Refused`, that nothing was done.
    is_expression: bool = False  # The function is the `when` or the `for_each` of the step that follows.


class Saga:
    """A named list of steps. The names are stored with each run, to find the functions after a restart.

    To change the steps, give the saga a new `version`, and keep the old one registered until its runs have ended.
    """

    def __init__(self, name: str, version: int = 1) -> None:
        self.name = check_name("a saga's name", name)
        if type(version) is not int or version < 1:
            raise arguments.wrong_type("version", version, "a whole number from 1")
        self.version = version
        self.steps: dict[str, Definition] = {}

    def __repr__(self) -> str:
        return f"Saga({self.address!r}: {', '.join(self.steps)})"

    @property
    def address(self) -> str:
        """What its steps' `local:` addresses start with."""
        return self.name if self.version == 1 else f"{self.name}@{self.version}"

    @property
    def has_functions(self) -> bool:
        return any(definition.function for definition in self.steps.values())

    @overload
    def step(
        self, work: object, /, undo: Function | None = None, *, name: str | None = None, **options: Unpack[StepOptions]
    ) -> "AddedStep": ...

    @overload
    def step(
        self, *, undo: Function | None = None, name: str | None = None, **options: Unpack[StepOptions]
    ) -> Callable[[Function], "AddedStep"]: ...

    def step(self, *work: Any, **options: Any) -> Any:
        """Add a function, an object with `execute` and `compensate`, a `Participant`, a `Step`, a `Wait` or a `Sleep`.

        Chain the calls, or use it as a decorator, with or without options.
        """
        return self._add(*work, **options) if work else partial(self._add, **options)

    def plan(self, input: object, retry: Mapping[str, float] | None) -> list[SagaPart]:
        """Returns the steps of one run, as a client submits them."""
        input = values.plain(input, "input")
        if not isinstance(input, Mapping | None):
            raise TypeError(f"the input of saga {self.name} must be a dict or a model, not {type(input).__name__}")
        payload: msgspec.Raw | None = msgspec.Raw(values.dump(dict(input or {}), "input"))
        # Only a step's own policy repeats a function that raised, so a number given for the whole saga is handed on.
        attempts = {"attempts": retry["attempts"]} if retry and "attempts" in retry else None
        steps = []
        for definition in self.steps.values():
            step = definition.step
            if definition.function is not None and isinstance(step, Step):
                changes = given(payload=payload, retry=None if step.retry else attempts)
                changes |= {} if definition.undo else {"compensate": None}
                step, payload = replace(step, **changes) if changes else step, None
            steps.append(step)
        return steps

    def _add(self, work: Any, undo: Function | None = None, *, name: str | None = None, **options: Any) -> "AddedStep":
        if isinstance(work, SagaPart | Participant):
            if undo is not None:
                raise TypeError(f"step {name or work.name} has a compensation of its own, so it takes no undo")
            definition = _called_step(work, name or work.name, options)
        else:
            definition = self._function_step(work, undo, name, options)
        step = definition.step
        if step.name in self.steps:
            raise ValueError(f"saga {self.name} already has a step {step.name!r}; tell them apart with name=")
        for earlier in step.after or ():
            if earlier not in self.steps:
                raise ValueError(f"step {step.name!r} comes after {earlier!r}, which is not an earlier step")
        self.steps.update(self._expression_steps(definition))
        self.steps[step.name] = definition
        return AddedStep(self, definition)

    def _expression_steps(self, definition: Definition) -> dict[str, Definition]:
        """Turns a `when` or `for_each` function into a step that comes first, so that its value is stored."""
        added: dict[str, Definition] = {}
        for option in ("when", "for_each"):
            step = definition.step
            if not callable(function := getattr(step, option, None)):
                continue
            name, after = f"{step.name}:{option}", list(self.steps)[-1:] if step.after is None else list(step.after)
            when = step.when if option == "for_each" else None
            added[name] = self._function_step(function, None, name, {"after": after, "harmless": True, "when": when})
            added[name].is_expression = True
            changes: dict[str, Any] = {"after": [*after, name], option: f'"{name}"'}
            definition.step = replace(step, **changes)
        return added

    def _function_step(self, work: Any, undo: Function | None, name: str | None, options: dict[str, Any]) -> Definition:
        if isinstance(work, AddedStep):  # A decorated function, used in a second saga.
            known = work.definition
            if undo is None and isinstance(known.step, Step):
                options = {"undo_unfinished": known.step.undo_unfinished, "harmless": known.step.harmless} | options
            work, undo, options = known.function, undo or known.undo, {"refuses": known.refuses} | options
        if inspect.isclass(work):
            raise TypeError(f"a step is a function or an object, but {work.__name__} is a class")
        name = name or getattr(work, "__name__", type(work).__name__).lstrip("_")
        check_name("a step's name (give one with name=)", name)
        if hasattr(work, "execute"):
            work, undo = work.execute, undo or getattr(work, "compensate", None)
        if "payload" in options or "inputs" in options:
            raise TypeError(f"step {name!r} is a function: it reads its context, and takes no payload or inputs")
        refuses = _error_types(options.pop("refuses", ()), name)
        step = Step(name, f"local:{self.address}/{name}", **options)
        return Definition(step, _callable(work, name), None if undo is None else _callable(undo, name), None, refuses)


class AddedStep(Saga):
    """What `step` returns. It is the same saga, so calls can be chained, and it calls a decorated function."""

    def __init__(self, saga: Saga, definition: Definition) -> None:
        self.name, self.version, self.steps, self.definition = saga.name, saga.version, saga.steps, definition
        if definition.function is not None:
            update_wrapper(self, definition.function, updated=())

    def __call__(self, context: Any) -> Any:
        return self._function()(context)

    def compensate(self, undo: F) -> F:
        """A decorator for the function that undoes this step."""
        self._function()
        if self.definition.undo is not None:
            raise ValueError(f"step {self.definition.step.name!r} already has a compensation")
        self.definition.undo = _callable(undo, self.definition.step.name)
        return undo

    def _function(self) -> Function:
        if self.definition.function is None:
            raise TypeError(f"step {self.definition.step.name!r} is not a function")
        return self.definition.function


def _called_step(work: SagaPart | Participant, name: str, options: dict[str, Any]) -> Definition:
    if isinstance(work, SagaPart):
        return Definition(replace(work, name=name, **options))
    return Definition(Step(name, f"local:{work.name}", **options), participant=work)


def _error_types(given: Any, step: str) -> tuple[type[Exception], ...]:
    types = tuple(given) if isinstance(given, list | tuple | set) else (given,)
    if not all(isinstance(one, type) and issubclass(one, Exception) for one in types):
        raise TypeError(f"step {step!r}: refuses must be an exception class or a list of them, not {given!r}")
    return types


def _callable(function: Any, step: str) -> Function:
    """Checks that the function can be called, so that a bad compensation fails now and not during an abort."""
    if not callable(function):
        raise TypeError(f"step {step!r}: {function!r} is not a function")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"step {step!r}: {function!r} is a generator, so calling it would do nothing")
    if not takes_arguments(function, 1):
        raise TypeError(f"step {step!r}: {function!r} must take one argument, the context")
    checked: Function = function
    return checked
