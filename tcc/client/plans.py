"""What a caller asks for. Only types are checked here: the coordinator validates the values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from enum import Enum
from typing import Any, Literal, TypedDict

from tcc import arguments

Operation = str | Mapping[str, Any]
"""A full URL, or an object that describes a foreign API's call: `url`, `method`, `body`, `done_when` and so on."""

Expression = str | Callable[[Any], Any]
"""JMESPath. In a `coordinator.Saga` it may also be a function of the context."""


class _Default(Enum):
    UNDER_URL = "under url"


_FIELD_TYPES: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("name", "url", "signal", "on_timeout"), (str, "a string")),
    **dict.fromkeys(("headers", "retry", "inputs"), (Mapping, "a dict")),
    **dict.fromkeys(("idempotent", "harmless", "undo_unfinished", "pivot"), (bool, "True or False")),
    **dict.fromkeys(("call_timeout", "timeout", "seconds"), (int | float | Decimal, "a number of seconds")),
    **dict.fromkeys(
        ("try_", "confirm", "cancel", "action", "compensate"), (str | _Default | Mapping, "a URL or a dict")
    ),
    **dict.fromkeys(("when", "for_each"), (str | Callable, "an expression or a function")),
    "parallel": (int, "a whole number"),
    "after": (list | tuple | set | frozenset, "a list of names"),
}


@dataclass(frozen=True)
class _Part:
    name: str

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and (check := _FIELD_TYPES.get(name)) and not isinstance(value, check[0]):
                raise arguments.wrong_type(f"{type(self).__name__} {self.name!r:.80}: {name}", value, check[1])
        if self.name is None:
            raise arguments.wrong_type("name", None, "a string")
        if isinstance(payload := vars(self).get("payload"), type):
            raise arguments.wrong_type("payload", payload, "a JSON value or a model's instance")

    def to_json(self) -> dict[str, Any]:
        return {name.removesuffix("_"): value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class _Call(_Part):
    url: str | None = None
    payload: Any = None
    _: KW_ONLY
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    idempotent: bool | None = None
    harmless: bool | None = None
    undo_unfinished: bool | None = None
    call_timeout: float | None = None
    retry: Mapping[str, float] | None = None


@dataclass(frozen=True, kw_only=True)
class SagaPart(_Part):
    """What every step of a saga has."""

    after: Sequence[str] | None = None
    when: Expression | None = None

    def to_json(self) -> dict[str, Any]:
        fields = super().to_json()
        if callable(fields.get("when")) or callable(fields.get("for_each")):
            raise TypeError(f"step {self.name!r}: only in a coordinator.Saga can when or for_each be a function")
        return fields


@dataclass(frozen=True, kw_only=True)
class Branch(_Call):
    """One participant of a TCC transaction, called at `url` plus `/try`, `/confirm` and `/cancel`."""

    try_: Operation | None = None
    confirm: Operation | None = None
    cancel: Operation | None = None


@dataclass(frozen=True, kw_only=True)
class Step(SagaPart, _Call):
    """One step of a saga, called at `url` plus `/action` and `/compensate`. `compensate=None` has nothing to undo."""

    action: Operation | None = None
    compensate: Operation | _Default | None = _Default.UNDER_URL
    inputs: Mapping[str, str] | None = None
    pivot: bool | None = None
    timeout: float | None = None
    for_each: Expression | None = None
    parallel: int | None = None

    def to_json(self) -> dict[str, Any]:
        fields = super().to_json() | {"compensate": self.compensate}
        if self.compensate is _Default.UNDER_URL:
            del fields["compensate"]
        return fields


@dataclass(frozen=True)
class Wait(SagaPart):
    """A step that waits for a signal, by default the one of its own name. Its result is `{"timed_out", "data"}`."""

    signal: str | None = None
    _: KW_ONLY
    timeout: float | None = None
    on_timeout: Literal["abort", "continue"] | None = None

    def to_json(self) -> dict[str, Any]:
        return {"signal": self.name} | super().to_json()


@dataclass(frozen=True)
class Sleep(SagaPart):
    """A step that only lets time pass."""

    seconds: float

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_json().items() if name != "seconds"} | {"sleep": self.seconds}


Part = Branch | SagaPart | Mapping[str, Any]


class BranchOptions(TypedDict, total=False):
    headers: Mapping[str, str] | None
    idempotent: bool | None
    undo_unfinished: bool | None
    call_timeout: float | None
    retry: Mapping[str, float] | None
    try_: Operation | None
    confirm: Operation | None
    cancel: Operation | None


class Options(TypedDict, total=False):
    """Settings of one transaction. Times are seconds."""

    timeout: float | None
    call_timeout: float | None
    retry: Mapping[str, float] | None
    notify: str | None
    locks: Sequence[str] | None
    recovery: str | None
    version: int | None  # Of a named saga, or the published version at which a machine starts.
    labels: Mapping[str, str] | None


class Repair(TypedDict, total=False):
    """A branch's corrected address, and whether to send a call that waits for a person."""

    force: bool | None
    url: str | None
    confirm: Operation | None
    cancel: Operation | None
    compensate: Operation | None
    headers: Mapping[str, str] | None


def part_to_json(part: Part) -> Mapping[str, Any]:
    return part.to_json() if isinstance(part, _Part) else part


def given(**fields: Any) -> dict[str, Any]:
    """Drops the fields that are None, so that the coordinator's defaults apply."""
    return {name: value for name, value in fields.items() if value is not None}
