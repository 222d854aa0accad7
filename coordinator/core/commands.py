"""What callers and operators can ask of a transaction. Obeying a command twice does no harm."""

from typing import Any

from msgspec import Raw, Struct

from coordinator.core.events import Reply
from coordinator.core.model import ABSENT, Plan, Transaction
from tcc.errors import RequestError


class Command(Struct):
    def wrong_mode(self, transaction: Transaction) -> RequestError:
        """Returns the error for a transaction whose mode does not know this command."""
        return RequestError(409, "wrong_mode", f"a {transaction.mode} transaction does not take this request")


class AddBranch(Command):
    plan: Plan
    run: str | None = None
    retry: dict[str, Any] = {}  # How the branch's policy differs from the transaction's.

    def wrong_mode(self, transaction: Transaction) -> RequestError:
        return RequestError(409, "wrong_mode", f"a {transaction.mode} transaction takes no further branches")


class Commit(Command):
    tried: int = 0  # How many branches the caller has tried. A record with fewer has lost some.


class ShortCount(RequestError):
    """The record has fewer branches than a commit has counted. The engine then asks the participants."""

    def __init__(self, tried: int) -> None:
        super().__init__(409, "short_count", f"the transaction has fewer than {tried} branches", "tried")
        self.tried = tried


class Abort(Command):
    message: str = "aborted by request"


class Complete(Command):
    branch: str
    reply: Reply


class Signal(Command):
    name: str
    data: Raw = Raw(b"null")
    refused: str | None = None
    id: str | None = None  # Tells two signals of the same content apart, for a machine that waits more than once.

    def wrong_mode(self, transaction: Transaction) -> RequestError:
        return RequestError(404, "unknown_signal", f"this {transaction.mode} transaction takes no signals", "name")


class SetLinkKey(Command):
    """Gives the transaction a key for its links, unless it has one."""

    key: str
    target: str = ""  # The signal or step that a link is being made for.


class Repair(Struct):
    branch: str
    url: str | None = None
    operations: dict[str, str] = {}
    headers: dict[str, str] = {}


class RetryNow(Command):
    repairs: list[Repair] = []
    input: Raw = ABSENT  # Replacement input, for a mode that takes it.
    force: str | None = None  # A branch that waits for a person, whose call is to be sent all the same.
    branches: list[str] | None = None  # The only ones to retry. None: every waiting call.


class Resolve(Command):
    branch: str
    note: str
    call: tuple[str, str] | None = None  # The operation and address that a preview showed. Any other is refused.


class AskAlso(Command):
    """Names participants that have branches of a record which waits for proof."""

    urls: list[str]


class NoteCopy(Command):
    """Says that a linked transaction is about to be stored with this one's data."""

    id: str


class Erase(Command):
    copies: frozenset[str] = frozenset()  # The linked transactions that were found, and are erased with it.
