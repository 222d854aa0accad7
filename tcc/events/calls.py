"""How a coordinator's calls and their replies travel through a broker."""

import re
from typing import NamedTuple

from tcc.events.brokers import Message
from tcc.events.topics import check_name
from tcc.protocol import NAME_PATTERN, STATUS_HEADER, new_id

REPLY_QUEUE = "tcc.replies"
METHOD_HEADER = "TCC-Method"  # A state machine's ServiceMethod, which over HTTP is the end of the path.

_RESERVED_PREFIXES = ("tcc.", "amq.")
_CORRELATION = re.compile(rf"({NAME_PATTERN})/([0-9a-f]{{32}})(?:/([0-9]{{1,9}}))?")


def check_queue_name(name: str) -> str:
    if check_name("a queue's name", name).startswith(_RESERVED_PREFIXES):
        raise ValueError(f"queue names that start with {' or '.join(_RESERVED_PREFIXES)} are reserved")
    return name


def parse_address(url: str) -> tuple[str, str | None]:
    """The queue and the method of `queue:NAME` or `queue:NAME/METHOD`. Raises `ValueError`."""
    name, slash, method = url.removeprefix("queue:").partition("/")
    return check_queue_name(name), check_name("a method's name", method) if slash else None


class Correlation(NamedTuple):
    """Names a call to any coordinator. The key stands for run, branch and operation, which would not fit 255 bytes."""

    transaction_id: str
    idempotency_key: str
    attempt: int | None = None

    def __str__(self) -> str:
        return "/".join(str(part) for part in self if part is not None)

    @classmethod
    def parse(cls, text: str | None) -> "Correlation | None":
        match = _CORRELATION.fullmatch(text or "")
        return cls(match[1], match[2], int(match[3]) if match[3] else None) if match else None


def reply_message(queue: str, correlation_id: str | None, status: int, headers: dict[str, str], body: bytes) -> Message:
    headers = {**headers, STATUS_HEADER: str(status)}
    return Message(new_id(), queue, body, headers, direct=True, correlation_id=correlation_id)
