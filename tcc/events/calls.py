"""How a coordinator's calls and their replies travel through a broker."""

import hmac
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tcc import protocol
from tcc.events.brokers import Message

REPLY_QUEUE = "tcc.replies"
METHOD_HEADER = "TCC-Method"  # A state machine's ServiceMethod, which over HTTP is the end of the path.

_CORRELATION_HEADER = "TCC-Correlation"  # Never sent: a reply's signature covers its correlation id under this name.
_RESERVED_PREFIXES = ("tcc.", "amq.")
_CORRELATION = re.compile(rf"({protocol.NAME_PATTERN})/([0-9a-f]{{32}})(?:/([0-9]{{1,9}}))?")


def check_queue_name(name: str) -> str:
    if protocol.check_name("a queue's name", name).startswith(_RESERVED_PREFIXES):
        raise ValueError(f"queue names that start with {' or '.join(_RESERVED_PREFIXES)} are reserved")
    return name


def parse_address(url: str) -> tuple[str, str | None]:
    """The queue and the method of `queue:NAME` or `queue:NAME/METHOD`. Raises `ValueError`."""
    name, slash, method = url.removeprefix("queue:").partition("/")
    return check_queue_name(name), protocol.check_name("a method's name", method) if slash else None


class Correlation(NamedTuple):
    """Identifies a call to any coordinator. It uses the key, as run, branch and operation may exceed 255 bytes."""

    transaction_id: str
    idempotency_key: str
    attempt: int | None = None

    def __str__(self) -> str:
        return "/".join(str(part) for part in self if part is not None)

    @classmethod
    def parse(cls, text: str | None) -> "Correlation | None":
        match = _CORRELATION.fullmatch(text or "")
        return cls(match[1], match[2], int(match[3]) if match[3] else None) if match else None


def reply_message(
    call: Message, status: int, headers: Mapping[str, str], body: bytes, secrets: Sequence[str]
) -> Message:
    """The reply is signed with the secret that the call was signed with."""
    headers = {**headers, protocol.STATUS_HEADER: str(status)}
    if secret := next((one for one in secrets if _is_genuine_call(call, one)), None):
        covered = {**headers, _CORRELATION_HEADER: call.correlation_id or ""}
        headers[protocol.SIGNATURE_HEADER] = protocol.sign(secret, covered, body)
    route = call.reply_to or ""
    return Message(protocol.new_id(), route, body, headers, direct=True, correlation_id=call.correlation_id)


def is_genuine_reply(reply: Message, secret: str) -> bool:
    return _is_signed(reply, {**reply.headers, _CORRELATION_HEADER: reply.correlation_id or ""}, secret)


def header(message: Message, name: str) -> str:
    """The header's value, whatever the case of its name, or ""."""
    return next((value for known, value in message.headers.items() if known.lower() == name.lower()), "")


def _is_genuine_call(call: Message, secret: str) -> bool:
    """Whether the call is signed and its correlation id is its own.

    Otherwise anybody could get a signed reply for another call, by resending an old call under that correlation id.
    """
    names = (protocol.RUN_HEADER, protocol.BRANCH_HEADER, protocol.OPERATION_HEADER)
    key = protocol.idempotency_key(*(header(call, name) for name in names))
    named = Correlation.parse(call.correlation_id)
    return named is not None and named.idempotency_key == key and _is_signed(call, call.headers, secret)


def _is_signed(message: Message, covered: Mapping[str, str], secret: str) -> bool:
    given = header(message, protocol.SIGNATURE_HEADER)
    return hmac.compare_digest(given.encode(), protocol.sign(secret, covered, message.body).encode())
