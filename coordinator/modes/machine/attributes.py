"""Reads typed attributes from a definition. A bad one is recorded and skipped, so all faults are found at once."""

from collections.abc import Collection
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from difflib import get_close_matches
from typing import Any

from coordinator.modes.machine.expressions import Expression, ExpressionError, parse
from coordinator.modes.machine.faults import Fault
from coordinator.modes.machine.templates import Template, compile_template, without_java_type

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LAYOUT_KEYS = ("style", "edge", "catch")
_BLANKS: tuple[Any, ...] = (None, "", [], {})


def suggestion(word: str, known: Collection[str]) -> str:
    close = get_close_matches(word[:200], known, n=1) if len(known) <= 100 else []
    return f"; did you mean {close[0]!r}?" if close else ""


@dataclass(slots=True)
class ReadContext:
    """How one definition is read, and what has been found in it."""

    strict: bool
    faults: list[Fault] = field(default_factory=list)
    ignored: list[Fault] = field(default_factory=list)


class Attributes:
    def __init__(self, values: dict[str, Any], reading: ReadContext, state: str | None = None, path: str = "") -> None:
        self._values = values
        self._reading = reading
        self._state = state
        self._path = path
        self._asked: set[str] = set()

    @property
    def strict(self) -> bool:
        return self._reading.strict

    def fault(self, key: str, message: str) -> None:
        self._reading.faults.append(Fault(self._state, self._path + key, message))

    def value(self, key: str, required: bool = False) -> Any:
        """Return the attribute, or None. Designers export an unset attribute as an empty string."""
        self._asked.add(key)
        value = self._values.get(key)
        if value is None or (isinstance(value, str) and not value.strip()):
            if required:
                self.fault(key, "is required")
            return None
        return without_java_type(value)

    def text(self, key: str, required: bool = False) -> str | None:
        value = self.value(key, required)
        if isinstance(value, bool | list | dict):
            self.fault(key, "must be text")
            return None
        return None if value is None else str(value)

    def flag(self, key: str) -> bool:
        value = self.value(key)
        if value is not None and str(value).lower() not in _FLAGS:
            self.fault(key, "must be true or false")
        return _FLAGS.get(str(value).lower(), False)

    def number(self, key: str, least: float, most: int, default: int | None = None, whole: bool = False) -> float:
        value = self.value(key, required=default is None)
        if value is None:
            return default or least
        try:
            number = Decimal(str(value))
            if Decimal(str(least)) <= number <= most and (not whole or number == int(number)):
                return float(number)
        except InvalidOperation:
            pass
        self.fault(key, f"must be a {'whole ' if whole else ''}number from {least} to {most}")
        return least

    def mapping(self, key: str, required: bool = False) -> dict[str, Any]:
        value = self.value(key, required)
        if isinstance(value, dict):
            return {name: item for name, item in value.items() if name != "@type"}
        if value is not None:
            self.fault(key, "must be a map")
        return {}

    def items(self, key: str) -> list[Any]:
        """Return a list attribute. A single item may be written without brackets."""
        value = self.value(key)
        return value if isinstance(value, list) else [] if value is None else [value]

    def names(self, key: str, required: bool = False) -> tuple[str, ...]:
        names = self.items(key)
        if (required and not names) or not all(isinstance(name, str) for name in names):
            self.fault(key, "must be a list of exception names, such as java.lang.Throwable")
        return tuple(str(name).strip() for name in names)

    def within(self, key: str, values: dict[str, Any]) -> "Attributes":
        return Attributes(values, self._reading, self._state, f"{self._path}{key}.")

    def entries(self, key: str) -> list["Attributes"]:
        items = self.items(key)
        if not all(isinstance(item, dict) for item in items):
            self.fault(key, "must be a list of maps")
        return [self.within(f"{key}.{index}", item) for index, item in enumerate(items) if isinstance(item, dict)]

    def expression(self, key: str, text: str) -> Expression | None:
        try:
            return parse(text.removeprefix("$."), self._reading.strict)
        except ExpressionError as error:
            self.fault(key, str(error))
            return None

    def condition(self, key: str, required: bool = False) -> Expression | None:
        value = self.value(key, required)
        if isinstance(value, list | dict):
            self.fault(key, "must be text; in YAML, put quotes around an expression that starts with [")
            return None
        return None if value is None else self.expression(key, str(value))

    def template(self, key: str, value: Any) -> Template:
        return compile_template(value, lambda message: self.fault(key, message), self._reading.strict)

    def ignore(self, key: str, message: str) -> None:
        self._reading.ignored.append(Fault(self._state, self._path + key, message))

    def note_unread(self, known: Collection[str] = ()) -> None:
        """Warn of each key that has a value, has not been read, and is not among the `known`."""
        missing = [key for key in self._asked if key not in self._values]
        for key, value in self._values.items():
            is_layout = key in _LAYOUT_KEYS and isinstance(value, dict)
            if not (key in self._asked or key in known or key == "@type" or is_layout or value in _BLANKS):
                self.ignore(key, f"is not an attribute here, and would do nothing{suggestion(key, missing)}")

    def refuse_misspellings(self) -> None:
        """Report a fault for each key that is very close to an attribute's name."""
        missing = {key.lower(): key for key in self._asked if key not in self._values}
        for key in self._values:
            if key not in self._asked and not (key in _LAYOUT_KEYS and isinstance(self._values[key], dict)):
                for close in get_close_matches(key.strip().lower()[:50], missing, n=1, cutoff=0.88):
                    self.fault(key, f"is not an attribute; did you mean {missing[close]!r}?")
