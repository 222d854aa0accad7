"""Labels: a caller's own keys and values, by which it finds its transactions again."""

import re
from typing import Any

from marshmallow import ValidationError, fields

MAX_LABELS = 16
_KEY = re.compile(r"[A-Za-z0-9_./-]{1,64}")
_VALUE = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,256}")


class Labels(fields.Dict):
    """Its errors never repeat a value, which may be personal data."""

    def __init__(self, **options: Any) -> None:
        super().__init__(keys=fields.String(), values=fields.String(), **options)

    def _deserialize(self, value: Any, attr: str | None, data: Any, **kwargs: Any) -> dict[str, str]:
        if not isinstance(value, dict) or len(value) > MAX_LABELS:
            raise ValidationError(f"Must be an object of at most {MAX_LABELS} labels.")
        for label in value.items():
            _check(*label)
        return value


class WantedLabels(fields.List[Any]):
    """One `key:value` or a list of them. Loads as pairs."""

    def __init__(self) -> None:
        super().__init__(fields.String(), metadata={"description": "`key:value`. With several, all must match."})

    def _deserialize(self, value: Any, attr: str | None, data: Any, **kwargs: Any) -> list[Any]:
        texts = [value] if isinstance(value, str) else value
        is_list = isinstance(texts, list) and 0 < len(texts) <= MAX_LABELS
        if not is_list or not all(isinstance(text, str) and ":" in text for text in texts):
            raise ValidationError(f"Must be key:value, like customer:42, or a list of up to {MAX_LABELS} of those.")
        return [_check(*text.split(":", 1)) for text in texts]


def _check(key: str, value: object) -> tuple[str, str]:
    if not _KEY.fullmatch(key):
        raise ValidationError("A label's key must be 1 to 64 letters, digits and _ . / -")
    if not (isinstance(value, str) and _VALUE.fullmatch(value)):
        raise ValidationError(f"The label {key} must be a string of 1 to 256 printable characters.")
    return key, value
