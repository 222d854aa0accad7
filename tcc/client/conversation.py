"""Retries a request until the coordinator answers, and tracks whether an unanswered one may have taken effect."""

import math
import random
import time
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from tcc import arguments
from tcc.backoff import backoff
from tcc.client.exchange import Answer, Flow, NoAnswer, Reply, Send, Sleep, T, Untrusted
from tcc.client.views import UNDONE, Transaction, error_for
from tcc.errors import OutcomeUnknown, RequestError
from tcc.http.retry_after import parse_retry_after
from tcc.protocol import ALREADY_RAN, MAX_REQUEST_BYTES

LONG_POLL_SECONDS = 10.0
REPLY_GRACE_SECONDS = 10.0
FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 1.0

# These describe the stored transaction, so they hold whatever became of an earlier send.
_FINAL_CODES = frozenset({"id_reused", "branch_reused", UNDONE, ALREADY_RAN})
# So do these, since a signal that had been stored would be answered as a repeat.
LATE_SIGNAL_CODES = ("timed_out", "already_aborted", "already_finished", "already_signalled", "not_awaited")

# Not exact_json.loads: a view wraps payloads that may themselves be nested to the limit.
decode_view = msgspec.json.Decoder(float_hook=Decimal).decode


class Conversation:
    """The requests of one call of a client's method."""

    def __init__(self, now: Callable[[], float], retry_for: float) -> None:
        self._now = now
        self._retry_for = retry_for
        self._deadline = math.inf
        self._may_have_acted = False

    def _limit(self, seconds: float | None, name: str = "wait") -> None:
        if seconds is not None:
            arguments.require(name, seconds, int | float, "a number of seconds")
            self._deadline = self._now() + seconds

    def _time_left(self) -> float:
        return max(0.0, self._deadline - self._now())

    def _poll_seconds(self) -> float:
        """How long the coordinator may hold the next request."""
        return round(min(LONG_POLL_SECONDS, self._time_left()), 3)

    def _ask_about(self, id: str, request: Send, read: Callable[[Any], T], *final_codes: str) -> Flow[T]:
        try:
            return (yield from self.ask(request, read, *final_codes))
        except NoAnswer as failure:
            raise OutcomeUnknown(id, str(failure)) from None
        except RequestError as problem:
            if view := problem.extensions.get("transaction"):
                raise error_for(Transaction.from_json(view)) from None
            raise

    def ask(self, request: Send, read: Callable[[Any], T], *final_codes: str) -> Flow[T]:
        """Repeats a request until it is answered. `final_codes` are errors that hold even after a lost reply."""
        give_up_at = math.inf
        failures = 0
        while True:
            reply = yield request._replace(timeout=self._poll_seconds() + REPLY_GRACE_SECONDS)
            try:
                answer = _interpret(reply, read)
            except RequestError as refusal:
                # "Nothing changed" is true of this send only.
                if self._may_have_acted and refusal.code not in _FINAL_CODES and refusal.code not in final_codes:
                    raise NoAnswer(f"an earlier request may have been accepted, but then: {refusal}") from refusal
                raise
            except NoAnswer as failure:
                self._may_have_acted |= failure.sent and request.method != "GET"
                give_up_at = min(give_up_at, self._now() + self._retry_for, self._deadline)
                time_left = give_up_at - self._now()
                if time_left <= 0 or isinstance(failure, Untrusted):
                    raise
            else:
                self._may_have_acted |= request.method != "GET"
                return answer
            failures += 1
            pause = backoff(failures, FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, jitter=random.uniform(0, 0.5))
            yield Sleep(min(time_left, _retry_after(reply) + pause))

    def _pace(self, asked_at: float) -> Flow[None]:
        """Keeps a loop from spinning when the coordinator answers a long poll at once."""
        pause = min(asked_at + LONGEST_PAUSE_SECONDS / 4 - self._now(), self._time_left())
        if pause > 0:
            yield Sleep(pause)


def within_limit(body: bytes) -> bytes:
    # A server may hang up on an oversized upload, and that would pass for a lost reply.
    if len(body) > MAX_REQUEST_BYTES:
        raise RequestError(413, "too_large", f"the request has {len(body)} bytes; the limit is {MAX_REQUEST_BYTES}")
    return body


def _interpret(reply: Answer, read: Callable[[Any], T]) -> T:
    if isinstance(reply, Exception):
        raise reply
    if isinstance(reply, bytes):
        return read(decode_view(reply))
    status, _, body = reply
    if status >= 500 or status in (408, 429):
        problem = _problem(reply)
        raise NoAnswer(f"status {status}: {problem}" if problem else f"status {status}")
    if status >= 300 and (problem := _problem(reply)):
        raise problem
    if status >= 300 and status != 409:
        raise RequestError(status, "unexpected_reply", f"status {status} from something that is not a coordinator")
    try:
        return read(decode_view(body) if body else None)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise NoAnswer(f"status {status} with a body that does not answer the request") from None


class _Problem(msgspec.Struct):
    code: str
    detail: str
    field: str | None = None
    transaction: msgspec.Raw = msgspec.Raw()


def _problem(reply: Reply) -> RequestError | None:
    status, _, body = reply
    try:
        problem = msgspec.json.decode(body, type=_Problem)
    except (ValueError, RecursionError):
        return None
    extensions = {"transaction": decode_view(problem.transaction)} if problem.transaction else {}
    return RequestError(status, problem.code, problem.detail, problem.field, **extensions)


def _retry_after(reply: Answer) -> float:
    if isinstance(reply, Exception | bytes):
        return 0
    _, headers, _ = reply
    header = next((value for name, value in headers.items() if name.lower() == "retry-after"), "")
    return parse_retry_after(header, time.time()) or 0
