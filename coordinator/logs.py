"""Log lines: JSON for machines, text for a terminal. A record about a transaction carries its id."""

import logging
import sys
from typing import Any

import msgspec

from coordinator.settings import Settings
from tcc.protocol import format_time
from tcc.redact import safe_traceback

_FACTS = ("transaction", "branch")


def _facts(record: logging.LogRecord) -> dict[str, str]:
    return {name: getattr(record, name) for name in _FACTS if hasattr(record, name)}


class _Formatter(logging.Formatter):
    def formatException(self, ei: Any) -> str:
        """Leaves out the exception's message, which may hold a payload, whichever library logs it."""
        return safe_traceback(ei[1]) if ei[1] else ""


class JsonFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": format_time(record.created), "level": record.levelname.lower(), "logger": record.name}
        line |= {"message": record.getMessage()} | _facts(record)
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode({k: v.encode(errors="replace").decode() for k, v in line.items()}).decode()


class TextFormatter(_Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        subject = "/".join(_facts(record).values())
        time = self.formatTime(record, "%H:%M:%S")
        return f"{time} {record.levelname.lower():7} {f'{subject}: ' if subject else ''}{record.message}"


def configure(settings: Settings) -> None:
    """Set up logging in a process that the toolkit owns."""
    logging.basicConfig(level=logging.WARNING, handlers=[_handler(settings)], force=True)
    logging.getLogger("tcc").setLevel(settings.log_level.upper())
    logging.getLogger("_granian").setLevel(logging.ERROR)


def configure_as_guest(settings: Settings) -> None:
    """Set up logging under a WSGI server, if it has none. Python's fallback handler omits the transaction's id."""
    ours = logging.getLogger("tcc")
    if ours.hasHandlers():
        return
    handler = _handler(settings)
    handler.addFilter(lambda _: ours.handlers == [handler] and not logging.root.handlers)  # The app may add its own.
    ours.addHandler(handler)
    ours.setLevel(ours.level or settings.log_level.upper())


def _handler(settings: Settings) -> logging.Handler:
    is_text = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter() if is_text else JsonFormatter())
    return handler
