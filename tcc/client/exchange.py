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
    """The coordinator was not heard. `sent` is false only if the request certainly never reached it."""

    def __init__(self, cause: str, sent: bool = True) -> None:
        super().__init__(cause)
        self.sent = sent


class Untrusted(NoAnswer):
    """The server's certificate was turned down. Asking again would only put off the news."""


# What an exchange returned or raised. One in this process raises `RequestError` once its coordinator is closed.
Answer = Reply | NoAnswer | RequestError


class Send(NamedTuple):
    """Answered with an `Answer`."""

    method: str
    path: str
    body: bytes | None
    timeout: float


class Sleep(NamedTuple):
    seconds: float


class Enqueue(NamedTuple):
    """Write a submission to the outbox, in the caller's own database transaction."""

    session: Any
    transaction_id: str
    body: bytes


Flow = Generator[Send | Sleep | Enqueue, Any, T]
