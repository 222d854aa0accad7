"""What the coordinator reports. Fields that a newer coordinator adds are kept in `Transaction.raw`."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec

from tcc.errors import Aborted, AlreadyRan, OutcomeError, Undone
from tcc.protocol import ALREADY_RAN

UNDONE = "undone"  # The problem code for a repeat of a transaction that was undone.

if TYPE_CHECKING:
    State = Literal["queued", "running", "committing", "committed", "aborting", "aborted"]
    BranchState = (
        Literal["waiting", "refused", "unknown", "resolved", "skipped"]
        | Literal["trying", "tried", "confirming", "confirmed", "cancelling", "cancelled"]
        | Literal["running", "done", "compensating", "compensated"]
    )
else:  # A state that a newer coordinator adds must still be read.
    State = BranchState = str


@dataclass(frozen=True)
class Reason:
    """Why a transaction aborted."""

    code: str
    message: str | None = None
    branch: str | None = None
    details: Any = field(default=None, repr=False, hash=False)  # From `Refused(details=...)`. Kept out of logs.

    def __str__(self) -> str:
        text = self.message or self.code
        return f"{self.branch}: {text}" if self.branch else text


@dataclass(frozen=True)
class BranchView:
    """A branch or step as it stood at the reply. Fractions in `result` are `Decimal`."""

    name: str
    state: BranchState
    result: Any = None
    attempts: int = 0
    last_error: str | None = None
    next_attempt_at: datetime | None = None
    parent: str | None = None
    needs_operator: bool = False
    signal: str | None = None  # That it waits for.
    until: datetime | None = None  # The end of its sleep or wait.

    @classmethod
    def from_json(cls, view: Any) -> Self:
        return msgspec.convert(view, cls)


@dataclass(frozen=True)
class Transaction:
    """A transaction as it stood at the reply."""

    id: str
    mode: str
    state: State
    stuck: bool = False
    reason: Reason | None = None
    branches: dict[str, BranchView] = field(default_factory=dict)
    machine: Any = None
    created_at: datetime | None = None
    finished_at: datetime | None = None
    raw: Any = field(default=None, repr=False, compare=False)
    undo_of: str | None = None
    undone_by: str | None = None
    name: str | None = None  # Of its saga or machine.
    version: int | None = None
    labels: dict[str, str] = field(default_factory=dict, repr=False)
    erased_at: datetime | None = None
    undo_state: str | None = None  # Of `undone_by`: "running", "stuck" or "done".

    @classmethod
    def from_json(cls, view: Any) -> Self:
        branches = {branch["name"]: branch for branch in view.get("branches", ())}
        return msgspec.convert({**view, "branches": branches, "raw": view}, cls)

    @property
    def committed(self) -> bool:
        """The decision is commit. Confirms may still be under way."""
        return self.state in ("committing", "committed")

    @property
    def aborted(self) -> bool:
        """The decision is abort. Cancels may still be under way."""
        return self.state in ("aborting", "aborted")

    @property
    def finished(self) -> bool:
        return self.state in ("committed", "aborted")

    @property
    def already_ran(self) -> bool:
        """This run aborted because an earlier run of its id took effect."""
        return self.reason is not None and self.reason.code == ALREADY_RAN


def error_for(transaction: Transaction) -> OutcomeError:
    """Returns the error for a transaction that aborted or was undone."""
    if transaction.undone_by:
        return Undone(transaction)
    return AlreadyRan(transaction) if transaction.already_ran else Aborted(transaction)
