"""What a caller asks for. Only types are checked here: the coordinator validates the values."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from enum import Enum
from typing import Any, TypedDict

from tcc import arguments

Operation = str | Mapping[str, Any]
"""A full URL, or an object that describes a foreign API's call: `url`, `method`, `body`, `done_when` and so on."""


class _Default(Enum):
    UNDER_URL = "under url"


_FIELD_TYPES: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("name", "url"), (str, "a string")),
    **dict.fromkeys(("headers", "retry", "inputs"), (Mapping, "a dict")),
    **dict.fromkeys(("idempotent", "harmless", "undo_unfinished", "pivot"), (bool, "True or False")),
    **dict.fromkeys(("call_timeout", "timeout"), (int | float | Decimal, "a number of seconds")),
    **dict.fromkeys(
        ("try_", "confirm", "cancel", "action", "compensate"), (str | _Default | Mapping, "a URL or a dict")
    ),
    "after": (list | tuple | set | frozenset, "a list of names"),
}


@dataclass(frozen=True)
class _Part:
    name: str
    url: str | None = None
    payload: Any = None
    _: KW_ONLY
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    idempotent: bool | None = None
    harmless: bool | None = None
    undo_unfinished: bool | None = None
    call_timeout: float | None = None
    retry: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and (check := _FIELD_TYPES.get(name)) and not isinstance(value, check[0]):
                raise arguments.wrong_type(f"{type(self).__name__} {self.name!r:.80}: {name}", value, check[1])
        if self.name is None:
            raise arguments.wrong_type("name", None, "a string")
        if isinstance(self.payload, type):
            raise arguments.wrong_type("payload", self.payload, "a JSON value or a model's instance")

    def to_json(self) -> dict[str, Any]:
        return {name.removesuffix("_"): value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class Branch(_Part):
    """One participant of a TCC transaction, called at `url` plus `/try`, `/confirm` and `/cancel`."""

    try_: Operation | None = None
    confirm: Operation | None = None
    cancel: Operation | None = None


@dataclass(frozen=True, kw_only=True)
class Step(_Part):
    """One step of a saga, called at `url` plus `/action` and `/compensate`. `compensate=None` has nothing to undo."""

    action: Operation | None = None
    compensate: Operation | _Default | None = _Default.UNDER_URL
    after: Sequence[str] | None = None
    inputs: Mapping[str, str] | None = None
    pivot: bool | None = None
    timeout: float | None = None

    def to_json(self) -> dict[str, Any]:
        fields = super().to_json() | {"compensate": self.compensate}
        if self.compensate is _Default.UNDER_URL:
            del fields["compensate"]
        return fields


Part = Branch | Step | Mapping[str, Any]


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
