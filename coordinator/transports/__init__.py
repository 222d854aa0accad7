"""The ways of reaching a participant. An address's scheme picks the transport."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from msgspec import Struct

from coordinator.core.events import ErrorKind, Reply
from coordinator.core.model import Branch, Transaction
from tcc.protocol import Outcome


class Request(Struct):
    url: str
    method: str
    headers: dict[str, str]
    body: bytes
    timeout: float
    transaction: Transaction  # To be read only, and only on the engine's loop.
    branch: Branch
    operation: str
    attempt: int
    query: str = ""  # Added to the URL's own. Kept apart, so that what is known about the URL can be cached.
    follows_redirects: bool = False
    secret: str | None = None  # Set if the participant has one of its own.
    hide: Callable[[int, bytes], bytes] | None = None  # Takes the coordinator's own headers out of a reply's body.


class Response(Struct):
    """An answer in the participant protocol, which `wire` turns into a `Reply`. The engine never sees one."""

    status: int
    body: bytes = b""  # At most one byte more than a kept reply.
    retry_after: str | None = None
    children: str | None = None
    receipt: str | None = None
    content_type: str | None = None
    lost: bool = False  # It is not the participant's own answer.


class UrlError(NamedTuple):
    """Why a submission may not use an address."""

    code: str
    message: str


class Transport(ABC):
    """Made, used and closed on the engine's loop."""

    has_circuit_breaker = False  # Whether a run of unanswered calls marks the address's host as down.

    @abstractmethod
    def check(self, url: str) -> UrlError | None:
        """Checks an address in a submission. Does no I/O."""

    def serves(self, url: str) -> bool:
        """Whether this process can call a stored address, which may be cut short after its host."""
        return True

    @abstractmethod
    def send(self, request: Request) -> Awaitable[Reply | None]:
        """Makes the call once. A failure is a `Reply` too. None: a broker has the call, and the reply comes later."""

    async def close(self) -> None:  # noqa: B027
        """Releases its connections and threads."""


BAD_URL = UrlError("invalid_url", "The URL must look like http://host:port/path, with no spaces and no #fragment.")
NO_BROKER = UrlError("no_broker", "A queue: address needs a broker; set TCC_BROKER.")
NOT_REGISTERED = UrlError("unknown_function", "This process has nothing registered at that address.")
_WITHOUT_TRANSPORT = {"queue": NO_BROKER, "local": NOT_REGISTERED}


def store_failure(error: Exception) -> Reply:
    """The trouble is our own, so the call is put off and uses up no attempt."""
    return Reply(Outcome.UNKNOWN, label="database error", message=str(error), error=ErrorKind.SHORTAGE)


def scheme_of(url: str) -> str:
    return url.partition(":")[0]


def url_error(transports: Mapping[str, Transport], url: str) -> UrlError | None:
    """Checks an address with its transport, or says why this process has none for it."""
    transport = transports.get(scheme_of(url))
    return transport.check(url) if transport else _WITHOUT_TRANSPORT.get(scheme_of(url), BAD_URL)
