"""Reads the response to a question: an answer, a participant that lacks the question, or one that cannot answer now."""

import msgspec

from coordinator.core.events import Reply
from coordinator.core.model import Progress
from coordinator.core.testimony import decode_answer
from coordinator.transports import Response
from tcc import protocol
from tcc.protocol import Outcome

_NO_SUCH_ROUTE = (400, 404, 405, 409, 410, 415, 422, 501)
_TRY_LATER = (408, 425, 429)
_SERVER_ERRORS_TOLERATED = 2  # After a database's outage, a service's first requests often fail in its middleware.


def lacks_question(status: int | None = None) -> Reply:
    return Reply(Outcome.REFUSED, status, label="no such question", message="the participant does not take questions")


def read_answer(response: Response, asked: Progress) -> Reply | None:
    """Returns None if the response is a failure, after which the question is asked again."""
    status = response.status
    if status == 200 and _is_answer(response.body):
        return Reply(Outcome.DONE, status, msgspec.Raw(response.body), has_receipt=response.receipt is not None)
    if response.lost:
        return None
    if status in _NO_SUCH_ROUTE or (200 <= status < 300 and response.receipt):
        return lacks_question(status)
    # A participant that predates receipts may do anything with a route that it does not know.
    is_outage = status > 500 or status in _TRY_LATER or (status < 300 and _is_web_page(response))
    may_pass = status == 500 and asked.failures < _SERVER_ERRORS_TOLERATED
    return None if is_outage or may_pass or asked.gives_receipts or response.receipt else lacks_question(status)


def _is_answer(body: bytes) -> bool:
    try:
        body.decode()
        decode_answer(body)
    except (ValueError, RecursionError):
        return False
    return True


def _is_web_page(response: Response) -> bool:
    return protocol.is_web_page(response.content_type, response.body)
