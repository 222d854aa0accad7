"""Strict marshmallow fields, and loading that ends in data or in one `RequestError`."""

import re
from datetime import UTC
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, TypeVar

import marshmallow
import msgspec
from marshmallow import ValidationError, fields, validate

from tcc import exact_json
from tcc.errors import RequestError
from tcc.protocol import NAME_PATTERN, NAME_RULE

T = TypeVar("T")

MAX_HEADERS = 32
MAX_HEADER_LENGTH = 8192
LONGEST_SECONDS = 10 * 365 * 86400
_CACHED_BYTES = 1024
_encode = msgspec.json.Encoder(decimal_format="number").encode
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,128}")
_HEADER_VALUE = re.compile(r"[ -~]*")
_RESERVED_HEADERS = {
    *("host", "content-length", "content-encoding", "transfer-encoding", "connection", "upgrade", "expect", "te"),
    *("trailer", "keep-alive", "accept-encoding", "idempotency-key"),
}


class _NameRule(validate.Regexp):
    def __call__(self, value: Any) -> Any:
        if self.regex.fullmatch(value) is None:  # `$` alone would let a trailing newline through.
            raise ValidationError(f"Must be {NAME_RULE}.")
        return value


def name(**options: Any) -> fields.String:
    return fields.String(validate=_NameRule(f"^{NAME_PATTERN}$"), **options)


def text(longest: int, **options: Any) -> fields.String:
    return fields.String(validate=validate.Length(1, longest), **options)


def whole(least: int, most: int, **options: Any) -> fields.Integer:
    return fields.Integer(strict=True, validate=validate.Range(least, most), **options)


class Seconds(fields.Float):
    def __init__(self, least: float = 0.001, most: float = LONGEST_SECONDS, **options: Any) -> None:
        super().__init__(validate=validate.Range(least, most), **options)

    def _deserialize(self, value: Any, attr: str | None, data: Any, **kwargs: Any) -> float:
        if type(value) not in (int, Decimal):
            raise ValidationError("Must be a number of seconds.")
        return super()._deserialize(value, attr, data, **kwargs)


class Moment(fields.DateTime):
    """Loads as seconds since the epoch. A time with no zone is in UTC."""

    def _deserialize(self, value: Any, attr: str | None, data: Any, **kwargs: Any) -> Any:
        moment = super()._deserialize(value, attr, data, **kwargs)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


class Verbatim:
    """A user's own JSON: the bytes that were sent, and their value."""

    __slots__ = ("text", "value")

    def __init__(self, text: msgspec.Raw, value: Any) -> None:
        self.text, self.value = text, value


class Json(fields.Raw):
    """Any JSON, which is passed on exactly as it was sent."""


class JsonObject(Json, fields.Dict):
    def _deserialize(self, value: Any, attr: str | None, data: Any, **kwargs: Any) -> Any:
        if not isinstance(value.value if isinstance(value, Verbatim) else value, dict):
            raise self.make_error("invalid")
        return value


class Flag(fields.Boolean):
    def _deserialize(self, value: Any, attr: str | None, data: Any, **kwargs: Any) -> bool:
        if not isinstance(value, bool):
            raise ValidationError("Must be true or false.")
        return value


class Headers(fields.Dict):
    """Its errors never repeat a value, which may be a secret."""

    def __init__(self, **options: Any) -> None:
        super().__init__(keys=fields.String(), values=fields.String(), **options)

    def _deserialize(self, value: Any, attr: str | None, data: Any, **kwargs: Any) -> dict[str, str]:
        if not isinstance(value, dict) or len(value) > MAX_HEADERS:
            raise ValidationError(f"Must be an object of at most {MAX_HEADERS} headers.")
        for header, content in value.items():
            if not _HEADER_NAME.fullmatch(header):
                raise ValidationError("Holds a malformed header name.")
            if header.lower().startswith("tcc-") or header.lower() in _RESERVED_HEADERS:
                raise ValidationError(f"The header {header} is set by the coordinator.")
            if not isinstance(content, str) or len(content) > MAX_HEADER_LENGTH or not _HEADER_VALUE.fullmatch(content):
                raise ValidationError(f"The header {header} must be printable ASCII, at most {MAX_HEADER_LENGTH} long.")
        return {header: content.strip() for header, content in value.items()}


class Branches(fields.List[Any]):
    """A list of branches. Its length is checked first, and it stops at the first fault."""

    def __init__(self, schema: type[marshmallow.Schema], most: int, **options: Any) -> None:
        super().__init__(fields.Nested(schema), validate=validate.Length(max=most), **options)
        self.schema = schema
        self._most = most

    def _deserialize(self, value: Any, attr: str | None, data: Any, **kwargs: Any) -> list[Any]:
        if not isinstance(value, list) or len(value) > self._most:
            raise ValidationError(f"Must be a list of at most {self._most} objects.")
        loaded = []
        for position, item in enumerate(value):
            try:
                loaded.append(_load_branch(self.schema, item))
            except ValidationError as error:
                raise ValidationError({str(position): error.messages}) from None
        return loaded


def load_as(command: type[T], schema: type[marshmallow.Schema], document: Any) -> T:
    return msgspec.convert(load(schema, document), command)


def load(schema: type[marshmallow.Schema], document: Any) -> dict[str, Any]:
    try:
        return _load(schema, document)
    except ValidationError as error:
        path: list[str] = []
        messages: Any = error.messages
        while isinstance(messages, dict):
            key, messages = next(iter(messages.items()))
            path += [] if key == "_schema" else [str(key)[:128]]
        code = "unknown_field" if messages[0] == "Unknown field." else "invalid"
        raise RequestError(400, code, messages[0], ".".join(path) or None) from None


def _load(schema: type[marshmallow.Schema], document: Any) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise ValidationError("Must be an object.")
    return _loader(schema).load(document)


def _load_branch(schema: type[marshmallow.Schema], document: Any) -> dict[str, Any]:
    """Loads a branch. Most differ from an earlier one only in their payload, so the check of the rest is cached."""
    if type(document) is not dict or "headers" in document:  # Headers may be secrets.
        return _load(schema, document)
    rest = document.copy()
    payload = {"payload": rest.pop("payload")} if "payload" in rest else {}
    try:
        text = _encode(rest)
    except TypeError:  # An operation has a body of its own.
        return _load(schema, document)
    return (_load_text(schema, text) if len(text) < _CACHED_BYTES else _load(schema, rest)) | payload


@lru_cache(maxsize=4096)
def _load_text(schema: type[marshmallow.Schema], text: bytes) -> dict[str, Any]:
    return _load(schema, exact_json.loads(text))


class _Loader:
    """Loads a valid document field by field. `Schema.load` costs several times more, even for absent fields."""

    def __init__(self, schema: type[marshmallow.Schema]) -> None:
        self._schema = schema()
        by_key = {field.data_key or name: (name, field) for name, field in self._schema.load_fields.items()}
        self._names = {key: field.attribute or name for key, (name, field) in by_key.items()}
        self._fields = {key: field for key, (_, field) in by_key.items()}
        self._needed = {
            key
            for key, field in self._fields.items()
            if field.required or field.load_default is not marshmallow.missing
        }
        self._has_hooks = any(schema.resolve_hooks().values())

    def load(self, document: dict[str, Any]) -> dict[str, Any]:
        names, by_key = self._names, self._fields
        if not self._has_hooks and self._needed <= document.keys() <= names.keys():
            try:
                return {names[key]: by_key[key].deserialize(value) for key, value in document.items()}
            except ValidationError:
                pass  # The schema names the fault.
        loaded: dict[str, Any] = self._schema.load(document)
        return loaded


_loader = cache(_Loader)
