"""Loads a definition from JSON or YAML, and converts it to the standard form."""

import json
import re
from decimal import Decimal
from typing import Any

from coordinator.modes.machine import designer
from coordinator.modes.machine.faults import Fault, InvalidMachine
from tcc import exact_json
from tcc.protocol import MAX_NESTING, MAX_REQUEST_BYTES

Document = dict[str, Any]

# Seata's JSON parser allows comments and trailing commas. Strings are matched too, so that they are skipped.
_STRING = r'("(?:[^"\\]++|\\.)*+"?)'
_COMMENT = r"//[^\n]*+|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?"
_STARTS_AS_JSON = re.compile(rf"(?:\s|{_COMMENT})*+\{{")
_NOT_JSON = (re.compile(f"{_STRING}|{_COMMENT}"), re.compile(rf"{_STRING}|,(?=\s*+[\]}}])"))


def load(source: bytes | str | Document) -> Document:
    """Parse a definition, or raise `InvalidMachine`. Its content is checked later, by `compile_machine`."""
    try:
        value = source if isinstance(source, dict) else read(source)
        document = exact_json.loads(exact_json.dumps(value))
    except ValueError as error:
        raise InvalidMachine([Fault(None, None, str(error))]) from None
    if not isinstance(document, dict):
        raise InvalidMachine([Fault(None, None, "a definition is a map with StartState and States")])
    return designer.convert(document) if "nodes" in document and "States" not in document else document


def take_services(document: Document) -> dict[str, str]:
    """Remove and return the addresses that the designer exports with a definition. Raises `InvalidMachine`."""
    services = document.pop("Services", None) or {}
    if not isinstance(services, dict) or not all(isinstance(address, str) for address in services.values()):
        raise InvalidMachine([Fault(None, "Services", "must be a map from a service's name to its address")])
    return services


def read(source: bytes | str) -> Any:
    """Parse JSON or YAML with exact numbers. Raises `ValueError`."""
    if len(source) > MAX_REQUEST_BYTES:
        raise ValueError(f"the text is longer than {MAX_REQUEST_BYTES} bytes")
    try:
        text = source.decode("utf-8-sig") if isinstance(source, bytes) else source.removeprefix("\ufeff")
        if _STARTS_AS_JSON.match(text):
            for pattern in _NOT_JSON:
                text = pattern.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text)
            return json.loads(text, parse_float=Decimal, object_pairs_hook=_without_repeats)
        from coordinator.modes.machine.yaml_text import read_yaml  # ruamel.yaml is slow to import.

        return read_yaml(text)
    except UnicodeDecodeError as error:
        raise ValueError(f"the text is not UTF-8 at byte {error.start}; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"bad JSON at line {error.lineno}, column {error.colno}: {error.msg}") from None
    except RecursionError:
        raise ValueError(f"the text is nested more than {MAX_NESTING} levels deep") from None
    except ArithmeticError:
        raise ValueError("a number's exponent is out of range") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Document:
    document: Document = {}
    for key, value in pairs:
        if key in document and document[key] != value:
            raise ValueError(f"the key {key!r} appears twice in one map")
        document[key] = value
    return document
