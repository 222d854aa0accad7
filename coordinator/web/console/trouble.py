"""What transactions are waiting for, and what an operator can do about it."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from flask import g

from coordinator import addresses
from coordinator.core import record, waiting, waits
from coordinator.core.model import LOCKS_BRANCH, NOTIFY_BRANCH, Branch, Progress, Transaction
from coordinator.monitoring.overview import Cause
from coordinator.service import queries
from coordinator.service.operations.offers import Offers
from coordinator.service.operations.planners import Situation
from coordinator.service.operations.repairs import written_prefix
from coordinator.store import causes, nodes, sizes
from coordinator.store.causes import COORDINATOR
from coordinator.store.values import Loaded
from coordinator.web.console import context
from coordinator.web.console.forms import FORMS

CAUSES_EXPLAINED = 5
TROUBLES_SHOWN = 5
BYTES_PER_ROW = 64 * 1024  # A list does not load a larger transaction to see what can be done to it.

_HELD_ADVICE = ("resolve", "Nothing more is sent until a person acts. See what took effect, and settle by hand.")
_USUAL_ADVICE = ("retry", "Calls go on by themselves, and these finish once the participant answers.")


class Trouble(NamedTuple):
    """One call that has not succeeded, or a step that waits."""

    branch: str
    operation: str
    participant: str
    url: str
    prefix: str  # The part of the URL that the caller wrote.
    progress: Progress
    cause: str | None  # While it is stuck.
    is_pending: bool
    is_paused: bool
    wait: Branch | None  # If it makes no call, and waits for a signal or sleeps.

    @property
    def awaited(self) -> str | None:
        """Returns what it waits for, as one of `waiting.AWAITED`."""
        if self.is_pending or self.progress.needs_operator:
            return waiting.PERSON
        return None if self.wait is None else waiting.SIGNAL if self.wait.plan.signal else waiting.TIMER

    @property
    def is_healthy(self) -> bool:
        return self.awaited is not None and not self.progress.stuck

    @property
    def calls_sent(self) -> int | None:
        """Counts the calls, while the history has all of them. `attempts` also counts those that were put off."""
        history = self.progress.history
        if len(history) >= record.FIRST_ATTEMPTS_KEPT + record.LATEST_ATTEMPTS_KEPT:
            return None
        is_out = bool(self.progress.sender or self.progress.queued) and not self.is_paused
        return len({one.number for one in history} | ({self.progress.attempts} if is_out else set()))

    @property
    def advice(self) -> tuple[str, str]:
        return advice_for(self.participant, self.progress.last_error, self.progress.needs_operator)


class Case:
    """One transaction, as the visitor can act on it."""

    def __init__(self, loaded: Loaded, situation: Situation) -> None:
        self.transaction, self.row = loaded.transaction, loaded.row
        self._offers = Offers(loaded.transaction, situation.of(loaded.row))
        self.troubles = sorted(
            _troubles(loaded.transaction, situation),
            key=lambda one: (not one.progress.stuck, not one.awaited, not one.progress.last_error),
        )

    def offers(self, among: Collection[str] | None = None) -> list[str]:
        """Returns the actions on the whole transaction that would do something."""
        return self._offers.for_transaction(FORMS if among is None else among) if g.can_write else []

    def offers_for(self, trouble: Trouble, among: Collection[str] | None = None) -> list[str]:
        if not g.can_write:
            return []
        if among is not None and "approve" in among:
            among = {*among, "complete"}
        if trouble.is_healthy:  # Nothing is wrong with its address.
            among = {"complete", "refuse", "retry"}.intersection(FORMS if among is None else among)
        found = self._offers.for_branch(self.transaction.branches[trouble.branch], among)
        # The same action, in the words that fit.
        return ["approve" if name == "complete" and trouble.is_healthy else name for name in found]


class Explained(NamedTuple):
    cause: Cause
    example: Trouble | None
    offers: list[str]
    remedy: str
    advice: str


def situation() -> Situation:
    return Situation(context.now(), nodes.paused_hosts(context.store()))


def cases(ids: list[str]) -> Iterator[Case]:
    now = situation()
    return (Case(one, now) for one in sizes.load_each(context.store(), ids) if isinstance(one, Loaded))


def offers_for_rows(ids: list[str], may_be_undone: set[str]) -> list[str]:
    """Returns the actions that would do something to at least one of these transactions."""
    now, missing = situation(), set(FORMS)
    for id, loaded in zip(ids, sizes.load_within(context.store(), [(id, BYTES_PER_ROW) for id in ids]), strict=True):
        among = missing if id in may_be_undone else missing - {"undo"}
        if isinstance(loaded, Loaded):
            case = Case(loaded, now)
            found = [name for one in case.troubles[:TROUBLES_SHOWN] for name in case.offers_for(one, among)]
            missing = missing - {*found, *case.offers(among)}
        elif isinstance(loaded, sizes.Oversized):  # The preview will tell. Only unfinished work has a lane.
            missing = missing - (among if loaded.lane else among & {"undo"})
    return [name for name in FORMS if name not in missing]


def worst_trouble(case: Case, participant: str | None, cause: str | None) -> Trouble | None:
    """Returns the call with this cause, or else the worst one at the participant."""
    found = [one for one in case.troubles if participant in (None, one.participant, one.participant.rpartition(":")[0])]
    return next((one for one in found if cause and one.cause == cause), found[0] if found else None)


def explain(found: list[Cause]) -> list[Explained]:
    """Explains each cause by its newest transaction."""
    return [_explain(cause) for cause in islice(found, CAUSES_EXPLAINED)]


def advice_for(participant: str, error: str | None, needs_operator: bool) -> tuple[str, str]:
    known = causes.advice_for((error or "").partition(":")[0])
    if participant == COORDINATOR:
        return known or ("retry", "No participant is at fault, and waiting will not help.")
    return _HELD_ADVICE if needs_operator else known or _USUAL_ADVICE


def _explain(cause: Cause) -> Explained:
    newest = queries.list_page(context.store(), queries.ListQuery(cause=cause.text, limit=1)).transactions
    case = next(cases([one.id for one in newest]), None)
    example = worst_trouble(case, cause.participant, cause.text) if case else None
    offers = case.offers_for(example) if case and example else []
    if case and (example is None or example.progress.needs_operator):
        offers += case.offers({"input", "abort"} if example else {"retry"})
    is_held = example is not None and example.progress.needs_operator
    return Explained(cause, example, offers, *advice_for(cause.participant, cause.error, is_held))


def _troubles(transaction: Transaction, situation: Situation) -> Iterator[Trouble]:
    for branch in transaction.branches.values():
        progress = branch.progress
        if progress.operation is not None and branch.name != LOCKS_BRANCH:
            one = _trouble(branch, progress.operation, situation)
            if progress.last_error or progress.stuck or one.is_paused or one.awaited:
                yield one


def _trouble(branch: Branch, operation: str, situation: Situation) -> Trouble:
    progress, host = branch.progress, causes.participant_of(branch)
    url = branch.plan.url_of(operation)
    shown = addresses.public_origin(url) if branch.name == NOTIFY_BRANCH else addresses.public_url(url)
    cause, is_pending = causes.cause_of(branch) if progress.stuck else None, waiting.is_pending(branch)
    is_paused, wait = host in situation.paused, branch if waits.is_open(branch) else None
    return Trouble(
        branch.name, operation, host, shown, written_prefix(branch), progress, cause, is_pending, is_paused, wait
    )
