"""Reading a coordinator's call and writing the reply."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from tcc import exact_json, protocol, refusals
from tcc.barrier.rules import PHASES, BarrierCall, hash_payload
from tcc.errors import Refused, RequestError


class CallReply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class IncomingCall(NamedTuple):
    call: BarrierCall
    payload: Any
    traceparent: str | None
    tracestate: str | None
    must_roll_back: bool
    body: bytes


def read_request(
    participant: str, operation: str, headers: Mapping[str, str], body: bytes, *, same_payload: bool
) -> IncomingCall:
    """Check a call that reached the route of `operation`. The headers' names are lower-case. Raises `RequestError`."""
    require_operation(operation, headers)
    source = headers.get(protocol.BODY_HEADER.lower())
    is_kept = source == "kept" and PHASES[operation] != protocol.TRY
    try:
        payload = exact_json.loads(body or b"null")
    except exact_json.JSONError as error:
        raise RequestError(400, "invalid_json", str(error), "body") from None
    call = BarrierCall(
        participant,
        _name(headers, protocol.TRANSACTION_HEADER),
        _name(headers, protocol.RUN_HEADER),
        _name(headers, protocol.BRANCH_HEADER),
        operation,
        _started_ms(headers),
        hash_payload(payload),
        heard_done=PHASES[operation] == protocol.CANCEL and headers.get(protocol.HEARD_HEADER.lower()) == "done",
        same_payload=same_payload and not is_kept and not (source == "own" and operation == protocol.COMPENSATE),
        uses_kept_payload=is_kept,
    )
    must_roll_back = protocol.ROLLBACK_HEADER.lower() in headers
    return IncomingCall(call, payload, headers.get("traceparent"), headers.get("tracestate"), must_roll_back, body)


def require_operation(operation: str, headers: Mapping[str, str]) -> None:
    """The signature covers the header, and not the route."""
    if headers.get(protocol.OPERATION_HEADER.lower()) != operation:
        raise RequestError(400, "wrong_operation", f"must be {operation} on this route", protocol.OPERATION_HEADER)


def with_receipt(reply: CallReply, headers: Mapping[str, str]) -> CallReply:
    """The reply, marked with the key of the call that it answers. The headers' names are lower-case."""
    key = headers.get(protocol.IDEMPOTENCY_HEADER.lower(), "").strip()
    if key and key.isascii() and key.isprintable():
        reply.headers[protocol.RECEIPT_HEADER] = key
    return reply


def not_post() -> CallReply:
    return error(405, "method_not_allowed", "a participant is called with POST", {"Allow": "POST"})


def too_large() -> RequestError:
    return RequestError(413, "too_large", f"is over {protocol.MAX_REQUEST_BYTES} bytes", "body")


def done(result: bytes | None, children: Sequence[str]) -> CallReply:
    headers = {protocol.CHILDREN_HEADER: ",".join(children)} if children else {}
    return _reply(200, result or b"null", headers)


def pending(retry_after: float | None) -> CallReply:
    headers = {} if retry_after is None else {"Retry-After": str(max(0, math.ceil(retry_after)))}
    return error(202, "pending", "the work is under way", headers)


def refused(refusal: Refused) -> CallReply:
    is_named_by_class = refusal.code == "refused" and type(refusal) is not Refused
    message, details = refusals.message_and_details(refusal)
    return error(409, type(refusal).__name__ if is_named_by_class else refusal.code, message, details=details)


def rejected(problem: RequestError) -> CallReply:
    return error(problem.status, problem.code, str(problem))


def error(
    status: int, code: str, message: object, headers: dict[str, str] | None = None, details: object = None
) -> CallReply:
    text = str(message)[:2000].encode(errors="replace").decode()
    body = {"code": str(code), "message": text} | ({} if details is None else {"details": details})
    return _reply(status, exact_json.dumps(body), headers or {})


def _reply(status: int, body: bytes, headers: dict[str, str]) -> CallReply:
    return CallReply(status, {"Content-Type": "application/json", **headers}, body)


def _name(headers: Mapping[str, str], header: str) -> str:
    value = headers.get(header.lower(), "")
    if not protocol.is_name(value):
        raise RequestError(400, "bad_header", f"must be {protocol.NAME_RULE}", header)
    return value


def _started_ms(headers: Mapping[str, str]) -> int:
    try:
        started = datetime.fromisoformat(headers.get(protocol.STARTED_HEADER.lower(), "").upper())
    except ValueError:
        started = None
    if started is None or started.tzinfo is None:
        raise RequestError(400, "bad_header", "must be a time such as 2030-01-31T12:00:00Z", protocol.STARTED_HEADER)
    return round(started.timestamp() * 1000)
