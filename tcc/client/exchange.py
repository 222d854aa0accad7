"""The line between the clients' logic and their I/O. The logic is generators that yield these effects."""

from collections.abc import Generator, Mapping
from typing import Any, NamedTuple, TypeVar

from tcc.errors import RequestError, TCCError

T = TypeVar("T")


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class NoAnswer(TCCError):
    """The coordinator did not answer. `sent` is false only if the request certainly never reached it."""

    def __init__(self, cause: str, sent: bool = True) -> None:
        super().__init__(cause)
        self.sent = sent


class Untrusted(NoAnswer):
    """The server's certificate was rejected, so a retry cannot help."""


# What came of a request. A coordinator in this process gives a view's JSON, or its `RequestError`.
Answer = Reply | bytes | NoAnswer | RequestError


class UseCase(NamedTuple):
    """What a request asks for, so that a coordinator in this process need not read its URL."""

    name: str
    id: str = ""
    branch: str = ""
    query: Mapping[str, str | list[str]] = {}


class Send(NamedTuple):
    """Answered with an `Answer`."""

    method: str
    path: str
    body: bytes | None
    use_case: UseCase | None = None
    timeout: float = 0.0


class Sleep(NamedTuple):
    seconds: float


class Enqueue(NamedTuple):
    """Write a submission to the outbox, in the caller's own database transaction."""

    session: Any
    transaction_id: str
    body: bytes


Flow = Generator[Send | Sleep | Enqueue, Any, T]
