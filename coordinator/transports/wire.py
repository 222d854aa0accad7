"""The participant protocol for every transport: builds requests, and turns responses into replies."""

import html
import re
from base64 import b64encode
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib import import_module
from typing import Protocol
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from msgspec import Raw

from coordinator.core import views
from coordinator.core.events import ErrorKind, Reply, untrusted
from coordinator.core.model import ABSENT, RESULT_DROPPED, Branch, Operation, Plan
from coordinator.core.record import Call
from coordinator.core.rules import Rules
from coordinator.core.transitions import NOTIFY
from coordinator.transports import Request, Response, answers, foreign, forms, placeholders
from tcc import exact_json, protocol, refusals
from tcc.http.retry_after import parse_retry_after
from tcc.protocol import MAX_REPLY_BYTES, Outcome
from tcc.questions import QUESTIONS
from tcc.redact import without_secrets

EXCERPT_LENGTH = 300
_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
_CODE = re.compile(r"[A-Za-z0-9_.:$-]{1,200}")
_HTML_PAGE = re.compile(r"[\s\ufeff]*<(!doctype html|html|head|title|body|h1)\b", re.IGNORECASE)
# An unclosed tag matches to the end of the text, so that the search takes linear time.
_MARKUP = re.compile(r"<(script|style|title)\b.*?(?:</\1\s*>|\Z)|<!--.*?(?:-->|\Z)|<[^>]*>?", re.IGNORECASE | re.DOTALL)
_TITLE = re.compile(r"<title>([^<]*)", re.IGNORECASE)
_NO_BODY = ("GET", "DELETE")
_KEEPS_RESULT = (protocol.TRY, protocol.ACTION, protocol.COMPENSATE)
_CHILDREN, _RECEIPT = protocol.CHILDREN_HEADER.lower(), protocol.RECEIPT_HEADER.lower()
_format_time = lru_cache(maxsize=64)(protocol.format_time)


class Dialect(Protocol):
    """Another coordinator's protocol: the module `compat/NAME/dialect`, named by a branch's `dialect`."""

    def rewrite(self, request: Request) -> None: ...

    def classify(self, response: Response) -> Outcome: ...


@cache
def _dialect(name: str) -> Dialect:
    return import_module(f"coordinator.compat.{name}.dialect")


def build_request(rules: Rules, call: Call, secret: str | None) -> Request:
    """Builds and signs a call. Raises `MissingValue` or `FormError` if it cannot be built."""
    transaction = rules.transaction
    branch = transaction.branches[call.branch]
    plan, progress = branch.plan, branch.progress
    id, run = transaction.undo_of or (transaction.id, transaction.run)
    headers = protocol.call_headers(id, run, plan.name, call.operation, _format_time(progress.started_at or 0.0))
    if call.operation in QUESTIONS:  # A participant that serves every path must not take it for a call.
        del headers[protocol.TRANSACTION_HEADER]
        if not plan.url_of(call.operation).startswith(
            "queue:"
        ):  # There a reply is signed only if its call names a branch.
            del headers[protocol.BRANCH_HEADER]
    elif call.operation == rules.mode.backward:
        if progress.outcome is Outcome.DONE:
            headers[protocol.HEARD_HEADER] = "done"
        if rules.mode.has_own_undo_body:
            headers[protocol.BODY_HEADER] = "own"
    if transaction.traceparent:
        headers["traceparent"] = transaction.traceparent
        if transaction.tracestate:
            headers["tracestate"] = transaction.tracestate
    if plan.headers:
        replaced = {name.lower() for name in plan.headers}
        headers = {name: value for name, value in headers.items() if name.lower() not in replaced} | plan.headers
    own = plan.operations.get(call.operation)
    if own and own.credentials and "authorization" not in map(str.lower, headers):
        headers["Authorization"] = _basic_authorization(own.credentials)
    if call.operation == NOTIFY and own is not None:
        url, body = own.url, exact_json.dumps(views.brief(rules))
    elif own is not None:
        url, body = own.url, bytes(own.body or (b"" if own.method in _NO_BODY else progress.body or plan.payload))
    else:
        url, body = plan.url_of(call.operation), bytes(progress.body or plan.payload)
    method, timeout = own.method if own else "POST", plan.call_timeout or transaction.call_timeout
    request = Request(url, method, headers, body, timeout, transaction, branch, call.operation, call.attempt)
    if plan.operations:
        _fill(request, own)
    if plan.dialect:
        _dialect(plan.dialect).rewrite(request)
    elif secret and not plan.is_foreign(call.operation):  # A foreign API could replay it at our participants.
        request.headers[protocol.SIGNATURE_HEADER] = protocol.sign(secret, request.headers, request.body)
    return request


def _basic_authorization(credentials: str) -> str:
    user, _, password = credentials.partition(":")
    return f"Basic {b64encode(unquote_to_bytes(f'{user}:{password}')).decode()}"


def _secrets(plan: Plan) -> list[str]:
    found = list(plan.headers.values())
    for own in plan.operations.values():
        if own and own.credentials:
            found += [
                _basic_authorization(own.credentials),
                *map(unquote, [own.credentials, *own.credentials.split(":", 1)]),
            ]
    return found


def _fill(request: Request, own: Operation | None) -> None:
    """Fills in the placeholders and encodes the body, or turns the request into a poll."""
    branch, result = request.branch, request.branch.progress.result or b"null"
    if poll := branch.poll_url(request.operation):
        url = placeholders.fill_poll(poll, exact_json.loads(branch.pending_reply(request.operation)))
        request.method, request.url, request.body = "GET", placeholders.fill_url(url, exact_json.loads(result)), b""
        del request.headers[protocol.IDEMPOTENCY_HEADER]  # With it, the API might replay its first reply.
        return
    if own is not None and own.needs_result:
        request.url = placeholders.fill_url(own.url, exact_json.loads(result))
    is_form = forms.is_form(branch.plan, request.operation)
    decode = forms.decode_json if is_form else exact_json.loads
    if own is not None and own.body_needs_result:
        request.body = exact_json.dumps(placeholders.fill_body(decode(request.body), decode(result)))
    if is_form:
        form = forms.encode(decode(request.body or b"{}"))
        request.query, request.body = (form, b"") if request.method in _NO_BODY else ("", form.encode())
    if own is not None and own.encoding:
        request.headers = {name: value for name, value in request.headers.items() if name.lower() != "content-type"}
        request.headers["Content-Type"] = forms.CONTENT_TYPE if is_form else "application/json"


def response_from(status: int, headers: Mapping[str, str], body: bytes) -> Response:
    """Picks the headers that the protocol uses. Their names must be in lower case."""
    get = headers.get
    return Response(status, body, get("retry-after"), get(_CHILDREN), get(_RECEIPT), get("content-type"))


def reply_to(request: Request, response: Response, now: float) -> Reply:
    if request.hide is not None:
        response.body = request.hide(response.status, response.body)
    return read_reply(request.branch, request.operation, call_key(request), response, now)


def read_reply(branch: Branch, operation: str, key: str | None, response: Response, now: float) -> Reply:
    """Reads the response to the call with this idempotency key, and checks that the participant itself gave it."""
    plan, receipt = branch.plan, response.receipt
    if receipt is not None and receipt != key:
        return untrusted(response.status, "the reply belongs to another call")
    if operation in QUESTIONS and (answer := answers.read_answer(response, branch.progress)):
        return answer
    if plan.is_foreign(operation):
        return _read_foreign(branch, operation, response, now)
    reply = read_response(plan, operation, response, now)
    reply.has_receipt, reply.lacks_receipt = receipt is not None, receipt is None and 200 <= response.status < 300
    return reply.as_believed(branch.progress)  # The rules check again, but metrics and traces see this reply first.


def _read_foreign(branch: Branch, operation: str, response: Response, now: float) -> Reply:
    outcome, why = foreign.judge(branch, operation, response)
    is_success = 200 <= response.status < 300
    if why and is_success and protocol.is_web_page(response.content_type, response.body):
        return untrusted(response.status, "the reply is a web page")
    reply = read_response(branch.plan, operation, response, now, outcome)
    if why and outcome is not Outcome.DONE and (is_success or outcome is not Outcome.REFUSED):
        reply.message, reply.accepted = why, is_success  # Not the body's own text, which may hold a client's secret.
        reply.permanent = outcome is Outcome.UNKNOWN
    if outcome is Outcome.PENDING and why:  # The body of a plain 202 may describe a job, and not the work itself.
        body = done(response.body).result
        reply.result = body if body and foreign.is_worth_keeping(branch, operation, bytes(body)) else ABSENT
    return reply


def call_key(request: Request) -> str | None:
    """Returns the call's idempotency key. A branch's own header may have replaced ours, in any spelling."""
    headers, name = request.headers, protocol.IDEMPOTENCY_HEADER
    return headers.get(name) or next((value for key, value in headers.items() if key.lower() == name.lower()), None)


def read_response(plan: Plan, operation: str, response: Response, now: float, outcome: Outcome | None = None) -> Reply:
    """Reads a response without checking its receipt. With no outcome given, the plan's protocol decides."""
    if outcome is None:
        outcome = _dialect(plan.dialect).classify(response) if plan.dialect else protocol.classify(response.status)
    is_decided_by_body = plan.dialect and outcome is not Outcome.UNKNOWN and response.status not in (409, 425)
    needs_trust = (outcome is Outcome.DONE or is_decided_by_body) and operation != NOTIFY
    if needs_trust and protocol.is_web_page(response.content_type, response.body):
        return untrusted(response.status, "the reply is a web page")
    reply = Reply(outcome, response.status)
    if outcome is not Outcome.DONE:
        status = response.status
        reply.label, reply.permanent = f"HTTP {status}", status in (404, 405)
        reply.lost = response.lost or status in (502, 504)
        reply.error = _error_kind(status) if outcome is Outcome.UNKNOWN else None
        reply.message, reply.code = _explanation(response.body)
        if outcome is Outcome.REFUSED and not plan.is_foreign(operation):
            reply.details = _details(response.body, plan)
        reply.retry_after = parse_retry_after(response.retry_after, now)
        reply.message = without_secrets(reply.message, _secrets(plan), plan.urls)
        if operation == NOTIFY and (path := urlsplit(plan.url_of(NOTIFY)).path.strip("/")):
            reply.message = reply.message.replace(path, "[hidden]")  # A webhook's path is often its secret.
        reply.message = excerpt(reply.message)
    elif operation in _KEEPS_RESULT:
        reply = done(response.body, response.status)
        if response.children:
            reply.children = tuple(excerpt(name) for name in response.children.split(",") if name.strip())
    return reply


def done(result: bytes, status: int | None = None) -> Reply:
    """Returns a success, with its result if that can be kept."""
    reply = Reply(Outcome.DONE, status)
    if len(result) > MAX_REPLY_BYTES:
        reply.message, reply.code = f"result not kept: over {MAX_REPLY_BYTES} bytes", RESULT_DROPPED
    elif result := result.strip():
        try:
            exact_json.loads(result)
            reply.result = Raw(result)
        except exact_json.JSONError as error:
            reply.message, reply.code = excerpt(f"result not kept: {error}"), RESULT_DROPPED
    return reply


def excerpt(text: str) -> str:
    """Returns one short line that is safe to store, log and show."""
    line = _UNPRINTABLE.sub(" ", text[: EXCERPT_LENGTH * 8]).strip().encode(errors="replace").decode()
    return line if len(line) <= EXCERPT_LENGTH else line[: EXCERPT_LENGTH - 1] + "…"


def _error_kind(status: int) -> ErrorKind:
    if status in (502, 503, 504):
        return ErrorKind.NETWORK
    if status in (401, 403, 404, 405, 429):
        return ErrorKind.DENIED
    return ErrorKind.SERVER if status >= 500 else ErrorKind.UNEXPECTED


def _details(body: bytes, plan: Plan) -> Raw:
    """Returns a refusal's details, unless they are too large or repeat one of the call's secrets."""
    try:
        document = exact_json.loads(body)
        if not isinstance(document, dict) or document.get("details") is None:
            return ABSENT
        details = refusals.encode_details(document["details"])
    except exact_json.JSONError:
        return ABSENT
    text = bytes(details).decode()
    return details if without_secrets(text, _secrets(plan), plan.urls) == text else ABSENT


def _explanation(body: bytes) -> tuple[str, str | None]:
    """Returns the message and code of an error reply. They never change the outcome."""
    text = body[:16384].decode(errors="replace")
    if _HTML_PAGE.match(text):
        page = text if len(body) <= 16384 else text.rpartition(" ")[0]  # Half of a secret would not be hidden.
        words = _MARKUP.sub(" ", page).strip("\ufeff").split() or _TITLE.findall(page)[:1]
        return html.unescape(" ".join(words)), None
    try:
        document = exact_json.loads(body)
    except exact_json.JSONError:
        return text, None
    if not isinstance(document, dict):
        return document if isinstance(document, str) else text, None
    if "code" in document and "details" in document:  # They stay out of the message, which may reach a log.
        text = exact_json.dumps({key: value for key, value in document.items() if key != "details"}).decode()
    if isinstance(document.get("error"), dict):
        document = document["error"]
    messages = (document.get(key) for key in ("message", "detail", "reason", "error"))
    code = document.get("code")
    is_code = isinstance(code, str) and _CODE.fullmatch(code)
    return next((message for message in messages if isinstance(message, str)), text), code if is_code else None
