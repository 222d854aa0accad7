"""What a mode defines."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import ClassVar

from msgspec import Raw

from coordinator.core import calls, operations
from coordinator.core.commands import Command
from coordinator.core.events import Reply
from coordinator.core.model import Branch, Plan, Reason, Transaction
from coordinator.core.record import Record
from tcc.protocol import ACTION, COMPENSATE


class Mode(ABC):
    """Decides what to call and when to commit or abort. Whatever it keeps beside the record is derived from that."""

    forward: ClassVar[str] = ACTION
    backward: ClassVar[str] = COMPENSATE
    has_more_work = False  # `advance` has stopped early, to let other transactions run.
    has_own_undo_body = False  # Whether a compensation's body differs from its action's by design.

    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self.record = Record(transaction, self.forward, self.backward)

    @abstractmethod
    def advance(self) -> None:
        """Begins the calls that can begin, and decides or finishes if it is time."""

    @abstractmethod
    def on_reply(self, branch: Branch, reply: Reply) -> None:
        """Handles the reply to the branch's operation under way. A failure has been counted already."""

    def review(self, branch: Branch, operation: str, reply: Reply) -> Reply:
        """Returns the reply, perhaps with another outcome. It is called first for each reply, even a late one."""
        return reply

    def deadline(self) -> float | None:
        """Returns when `on_timeout` is due, while the transaction is undecided."""
        return None

    def on_timeout(self) -> None:  # noqa: B027
        """Aborts, or shows what keeps the transaction from aborting."""

    def abort(self, reason: Reason) -> None:
        self.record.abort(reason, partial(calls.must_hear, self.record))

    def adopt_commit(self, results: Mapping[str, Raw]) -> None:  # noqa: B027
        """Commits, because a participant has confirmed a branch. The results are those of the tries."""

    def adopt_branch(self, plan: Plan, started_at: float, result: Raw) -> None:  # noqa: B027
        """Adds a branch that was tried in the time that the store has lost."""

    def on_command(self, command: Command) -> None:
        """Obeys a command, or raises `RequestError` and changes nothing."""
        operations.obey(self, command)

    # What others may ask about the transaction.

    def undo_plan(self, branch: Branch) -> Plan:
        """Returns the plan by which a linked transaction compensates this branch after the commit."""
        return branch.plan

    def future_urls(self) -> list[str]:
        """Returns the addresses that may be called although no branch names them yet."""
        return []

    def signal_names(self) -> set[str]:
        """Returns the signals that some step can wait for."""
        return set()

    def describe(self, detailed: bool) -> dict[str, object]:
        """Returns the mode's own additions to the transaction's view."""
        return {}
