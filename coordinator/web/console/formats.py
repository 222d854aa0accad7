"""Jinja filters: numbers, times and JSON as people read them."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec
from markupsafe import Markup, escape

from coordinator.web.console import context
from tcc import exact_json

JSON_BYTES_SHOWN = 20_000
_UNITS = ((2 * 86400, 86400, "d"), (2 * 3600, 3600, "h"), (120, 60, "min"), (10, 1, "s"))
_TONES = {
    "good": ("committed", "confirmed", "done", "tried", "healthy", "changed"),
    "busy": ("running", "committing", "trying", "confirming", "held"),
    "warn": (
        *("aborting", "aborted", "cancelling", "compensating", "unknown", "pending", "refused"),
        *("paused", "failing", "awaited", "undoing", "undone"),
    ),
    "bad": ("stuck", "overdue", "undo stuck"),
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words}


def seconds_of(moment: str | float) -> float:
    return datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.{3 if value >= 1 else 2}g}"


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    for least, unit, name in _UNITS:
        if seconds >= least:
            return f"{seconds / unit:.0f} {name}"
    if seconds >= 1:
        return f"{seconds:.2g} s"
    return f"{round(seconds * 1000, 0 if seconds >= 0.01 else 1):g} ms"


def clock(moment: str | float) -> str:
    return f"{datetime.fromtimestamp(seconds_of(moment), UTC):%H:%M:%S.%f}"[:-3]


def timestamp(moment: str | float) -> str:
    return f"{datetime.fromtimestamp(seconds_of(moment), UTC):%Y-%m-%d %H:%M:%S} UTC"


def ago(moment: str | float) -> Markup:
    passed = context.now() - seconds_of(moment)
    length = duration(round(abs(passed)))
    text = "now" if abs(passed) < 1 else f"{length} ago" if passed > 0 else f"in {length}"
    return Markup('<time title="{}">{}</time>').format(timestamp(moment), text)


def pretty_json(value: Any) -> str:
    """Indents JSON without parsing it, so numbers keep their digits."""
    text = exact_json.dumps(value)
    if len(text) > JSON_BYTES_SHOWN:
        return f"{text[:JSON_BYTES_SHOWN].decode(errors='ignore')}\n… the rest is in the transaction's JSON"
    return msgspec.json.format(text).decode(errors="replace")


def tone(word: str) -> str:
    return _TONE_OF.get(word, "plain")


def sentence(text: object) -> str:
    words = str(text).rstrip(".")
    return f"{words[:1].upper()}{words[1:]}."


def with_code(text: str) -> Markup:
    """Shows the words between backticks as code."""
    return Markup(re.sub(r"`([\w=: ]{1,40})`", r"<code>\1</code>", str(escape(text))))


FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        seconds_of,
        number,
        counted,
        duration,
        clock,
        timestamp,
        ago,
        pretty_json,
        tone,
        sentence,
        with_code,
    )
}
