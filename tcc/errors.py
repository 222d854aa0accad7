"""What handlers raise, and what callers catch."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tcc.client import Transaction


class TCCError(Exception):
    """Base of every error of this library."""


class Refused(TCCError):
    """Raised by a handler to say no. Its writes are rolled back and the caller sees the message and code."""

    def __init__(self, message: str = "refused", code: str = "refused") -> None:
        super().__init__(message)
        self.message = message
        self.code = code


class Pending(TCCError):
    """Raised by a handler whose work is under way. Its writes are kept and it is called again."""

    def __init__(self, retry_after: float | None = None) -> None:
        super().__init__("pending")
        self.retry_after = retry_after


class Aborted(TCCError):
    """The transaction was decided as an abort."""

    def __init__(self, transaction: "Transaction") -> None:
        super().__init__(transaction)
        self.transaction = transaction
        self.id = transaction.id
        self.reason = transaction.reason

    def __str__(self) -> str:
        return f"transaction {self.id} aborted: {self.reason}"


class OutcomeUnknown(TCCError):
    """No decision was heard. The transaction may still commit: ask again, or repeat it under the same id."""

    def __init__(self, id: str, cause: str) -> None:
        super().__init__(id, cause)
        self.id = id
        self.cause = cause

    def __str__(self) -> str:
        return f"the outcome of transaction {self.id} is unknown ({self.cause}); repeat it under the same id"


class RequestError(TCCError):
    """The coordinator turned a request down and changed nothing. It is sent as `application/problem+json`."""

    def __init__(self, status: int, code: str, detail: str, field: str | None = None) -> None:
        super().__init__(status, code, detail, field)
        self.status = status
        self.code = code
        self.detail = detail
        self.field = field

    def __str__(self) -> str:
        return f"{self.field}: {self.detail}" if self.field else self.detail
