"""The wire protocol between a coordinator and a participant: names, headers, statuses and the signature."""

import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache

TRY, CONFIRM, CANCEL = "try", "confirm", "cancel"
ACTION, COMPENSATE = "action", "compensate"

TRANSACTION_HEADER = "TCC-Transaction"
BRANCH_HEADER = "TCC-Branch"
OPERATION_HEADER = "TCC-Operation"
RUN_HEADER = "TCC-Run"
STARTED_HEADER = "TCC-Started"
SIGNATURE_HEADER = "TCC-Signature"
CHILDREN_HEADER = "TCC-Children"  # On a try's reply: the full names of its child branches, comma-separated.
STATUS_HEADER = "TCC-Status"  # On a queue reply, which has no status line.
HEARD_HEADER = "TCC-Heard"  # On a cancel or compensation: "done" if the try or action was answered as done.
RECEIPT_HEADER = "TCC-Receipt"  # On a reply: the `Idempotency-Key` of the call that it answers.
# "own" on a compensation whose body is not the action's, as in a state machine. "kept": use the try's payload.
BODY_HEADER = "TCC-Body"
ROLLBACK_HEADER = "TCC-Rollback"  # From `tcc check` only: run the handler, then roll back as a crash would.
IDEMPOTENCY_HEADER = "Idempotency-Key"

# Refusal codes of the barrier that the coordinator treats specially.
LOST_TRY = "lost_try"  # The try was answered as done, but this barrier has no row for it.
ALREADY_RAN = "already_ran"  # An earlier run of this id took effect here.
ROLLED_BACK = "rolled_back"  # The code of the 500 that answers a call with `TCC-Rollback`.

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,127}"
NAME_RULE = "1 to 128 letters, digits and _ . : -, starting with a letter or digit"

MAX_REQUEST_BYTES = 1024 * 1024
MAX_REPLY_BYTES = 256 * 1024
MAX_TOTAL_BYTES = 16 * 1024 * 1024  # Of one transaction's payloads, and again of its kept replies.
MAX_DETAILS_BYTES = 4096  # Of a refusal's details, as JSON.
MAX_BRANCHES = 1000
MAX_NESTING = 64

DEFAULT_PORT = 8470

_NAME = re.compile(NAME_PATTERN)
_HTML_TAG = re.compile(rb"<(!doctype html|html)\b|\A\s*<(head|title|body|h1|div|p|meta|script)\b", re.IGNORECASE)


class Outcome(StrEnum):
    """What is known about one call."""

    DONE = "done"
    REFUSED = "refused"
    PENDING = "pending"
    UNKNOWN = "unknown"


def classify(status: int) -> Outcome:
    if status in (202, 425):
        return Outcome.PENDING
    if 200 <= status < 300:
        return Outcome.DONE
    if status in (400, 409, 422):
        return Outcome.REFUSED
    return Outcome.UNKNOWN


def is_web_page(content_type: str | None, body: bytes) -> bool:
    """Whether a reply is HTML. The content type alone proves nothing: Flask and Express call a plain "ok" HTML."""
    if body[:1] in (b"{", b"[", b'"') or b"<" not in body:
        return False
    return "html" in (content_type or "").lower() or bool(_HTML_TAG.search(body, 0, 16384))


def check_name(what: str, text: object) -> str:
    """Returns the text if it is a valid name, or raises `ValueError`."""
    if not isinstance(text, str) or not is_name(text):
        raise ValueError(f"{what} must be {NAME_RULE}, not {text!r}")
    return text


def is_name(text: str) -> bool:
    """Whether the text may be a transaction id, a run or a branch name."""
    return _NAME.fullmatch(text) is not None


def new_id() -> str:
    """A unique id. Ids sort by time, which keeps a store's index writes on few pages."""
    return f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(10)}"


def child_name(parent: str, name: str) -> str:
    return f"{parent}.{name}"


def idempotency_key(run: str, branch: str, operation: str) -> str:
    # Hashed, because some APIs take only short keys.
    return hashlib.sha256(f"{run} {branch} {operation}".encode()).hexdigest()[:32]


def format_time(seconds: float) -> str:
    """RFC 3339 in UTC, to the millisecond."""
    whole, milliseconds = divmod(int(seconds * 1000), 1000)
    return f"{_format_second(whole)}.{milliseconds:03}Z"


@lru_cache(maxsize=256)
def _format_second(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()[:-6]


def call_headers(transaction_id: str, run: str, branch: str, operation: str, started: str) -> dict[str, str]:
    """The headers that identify a call. `started` comes from `format_time`."""
    return {
        TRANSACTION_HEADER: transaction_id,
        BRANCH_HEADER: branch,
        OPERATION_HEADER: operation,
        RUN_HEADER: run,
        STARTED_HEADER: started,
        IDEMPOTENCY_HEADER: idempotency_key(run, branch, operation),
        "Content-Type": "application/json",
    }


def sign(secret: str, headers: Mapping[str, str], body: bytes) -> str:
    """The `TCC-Signature` value: an HMAC over sorted `name:value` lines, an empty line and the body."""
    signed = sorted(
        (name.lower(), value)
        for name, value in headers.items()
        if name[:4].lower() == "tcc-" and name.lower() != "tcc-signature"
    )
    lines = "".join(f"{name}:{value}\n" for name, value in signed)
    return "v1=" + hmac.digest(secret.encode(), lines.encode() + b"\n" + body, "sha256").hex()
