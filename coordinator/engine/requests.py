"""A caller's request to one transaction: change it, wait for it, and answer from its durable state."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from coordinator.core.commands import Command
from coordinator.core.erasure import is_repeat
from coordinator.core.events import Event
from coordinator.core.inquiry import InquiryRules, StillAsking
from coordinator.core.model import Transaction
from coordinator.core.rules import Rules
from coordinator.engine import errors
from coordinator.identity import ANYONE, Identity
from tcc.errors import RequestError


class Caller:
    """Whoever waits for the reply to an API request. A hang-up ends the wait, and never undoes or skips a change."""

    __slots__ = ("end_wait", "has_hung_up")

    def __init__(self) -> None:
        self.has_hung_up = False
        self.end_wait: Callable[[], None] | None = None

    def hang_up(self) -> None:
        self.has_hung_up = True
        if self.end_wait is not None:
            self.end_wait()


current_caller: ContextVar[Caller | None] = ContextVar("current_caller", default=None)


@dataclass(slots=True, eq=False)
class PendingRequest:
    create: Transaction | None
    event: Event | Command | None
    until: Callable[[Rules], bool] | None  # None: the caller does not wait, or has waited long enough.
    answer: Callable[[Rules], Any]
    future: "asyncio.Future[Any]"
    expires_at: float
    by: Identity = ANYONE
    timer: asyncio.TimerHandle | None = None
    caller: Caller | None = None
    error: RequestError | None = None
    verified: bool = False  # The transaction has been read since this arrived, so a refusal is up to date.

    @property
    def is_early(self) -> bool:
        """Whether the command came while the participants were being asked. It is then applied after their answers."""
        return isinstance(self.error, StillAsking)

    def apply(self, rules: Rules, now: float) -> None:
        self.error, transaction = None, rules.transaction
        try:
            if self.by is not ANYONE and not self.by.owns(transaction.team):
                raise (errors.taken if self.create else errors.not_found)(transaction.id)
            if self.create is not None and not is_repeat(transaction.fingerprint, self.create.fingerprint):
                raise RequestError(422, "id_reused", f"transaction {self.create.id!r} exists with other content", "id")
            if self.event is not None:
                rules.record.by = self.by.name
                rules.apply(self.event, now)
                rules.record.by = None
        except RequestError as error:
            self.error, rules.record.by = error, None

    def is_ready(self, rules: Rules) -> bool:
        if self.error is not None and self.is_early:
            return not (isinstance(rules, InquiryRules) and rules.expects_answers)
        return self.error is not None or self.until is None or self.until(rules)

    def can_be_repeated(self, rules: Rules) -> bool:
        """Whether the answers have come, or have become overdue. In that case a signal is kept, and others hear why."""
        if not (isinstance(self.error, StillAsking) and isinstance(rules, InquiryRules)) or self.future.done():
            return False
        return not (rules.is_asking and self.error.is_overdue)

    def reply(self, rules: Rules) -> None:
        if self.error is not None:
            self.fail(self.error)
        elif self._close():
            try:
                self.future.set_result(self.answer(rules))
            except Exception as error:
                self.future.set_exception(error)

    def fail(self, error: Exception) -> None:
        if self._close():
            self.future.set_exception(error)

    def _close(self) -> bool:
        if self.timer is not None:
            self.timer.cancel()
        if self.caller is not None:
            # Timers and connections keep the caller in their context. It must not keep the transaction in memory.
            self.caller.end_wait = None
        return not self.future.done()
