"""Secrets from the environment. Each variable has a `_FILE` form, for secrets that are mounted as files."""

import os
from pathlib import Path

MAX_SECRET_BYTES = 64 * 1024


def read_secret(variable: str) -> str | None:
    """Returns the variable's value, or the text of the file that `VARIABLE_FILE` names. Raises `ValueError`."""
    value, path = os.environ.get(variable), os.environ.get(f"{variable}_FILE", "").strip()
    if not path:
        return value or None
    if value:
        raise ValueError(f"{variable} and {variable}_FILE are both set; keep one")
    return read_secret_file(f"{variable}_FILE", path)


def read_secret_file(setting: str, path: str | Path) -> str:
    """Returns the file's one line. Raises `ValueError`, whose message holds nothing of the file's text."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_SECRET_BYTES + 1)
        text = content.decode("utf-8-sig").strip()
    except OSError as error:
        raise ValueError(f"{setting}: cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise ValueError(f"{setting}: {path} is not text in UTF-8") from None
    if not text:
        raise ValueError(f"{setting}: {path} is empty")
    if len(content) > MAX_SECRET_BYTES or not text.isprintable():
        raise ValueError(f"{setting}: {path} must hold one line of text, of at most {MAX_SECRET_BYTES} bytes")
    return text
