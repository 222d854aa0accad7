"""What stuck transactions are waiting for, and what usually mends it."""

from typing import NamedTuple

from coordinator.modes import addresses
from coordinator.modes.record import LOCKS_BRANCH, Progress, Transaction
from coordinator.service.overview import Cause
from coordinator.store import listing, reads
from coordinator.store.alerts import COORDINATOR
from coordinator.store.database import Database

CAUSES_EXPLAINED = 5

# error: (the action that usually helps, why)
_ADVICE = {
    ("HTTP 404", "HTTP 405"): ("address", "Nothing is served there. The address is probably wrong."),
    ("HTTP 401", "HTTP 403"): ("header", "The participant does not accept the credentials or the signature."),
    ("HTTP 400", "HTTP 409", "HTTP 422"): ("resolve", "The participant refuses. Mend it, or settle by hand."),
    ("cannot be sent",): ("resolve", "It needs a result that never came. Give it a full address, or settle by hand."),
    ("not allowed", "bad address"): ("address", "The coordinator will not call this address."),
    ("no running coordinator can call it",): (
        "retry",
        "Start the program or the broker link that serves this address.",
    ),
}
_HELD_ADVICE = ("resolve", "Nothing more is sent until a person acts. See what took effect, and settle by hand.")
_USUAL_ADVICE = ("retry", "Calls go on by themselves, and these finish once the participant answers.")


class Trouble(NamedTuple):
    """One call that has not succeeded."""

    branch: str
    operation: str
    participant: str
    url: str
    prefix: str  # The part of the URL that the caller wrote.
    progress: Progress

    @property
    def is_held(self) -> bool:
        """Whether it waits for a person, and not for a reply or its next attempt."""
        return not self.progress.sender and self.progress.next_at is None


class Explained(NamedTuple):
    cause: Cause
    example: Trouble | None
    remedy: str
    advice: str


def troubles(transaction: Transaction, participant: str | None = None) -> list[Trouble]:
    """The calls under way, the stuck ones first."""
    found = []
    for branch in transaction.branches.values():
        plan, progress = branch.plan, branch.progress
        if (operation := progress.operation) is None or branch.name == LOCKS_BRANCH:
            continue
        url = addresses.url_of(plan, operation)
        written = url if plan.operations.get(operation) else plan.url or url
        host, prefix = addresses.host_of(url) or COORDINATOR, written.partition("?")[0]
        found.append(Trouble(branch.name, operation, host, addresses.public_url(url), prefix, progress))
    wanted = (one for one in found if participant in (None, one.participant))
    return sorted(wanted, key=lambda one: (not one.progress.stuck, not one.progress.last_error))


def first_troubles(database: Database, ids: list[str], participant: str | None) -> list[Trouble]:
    """The worst call of each of these transactions that has one."""
    loaded = (one for one in reads.load(database, ids) if isinstance(one, reads.Loaded))
    return [trouble for one in loaded for trouble in troubles(one.transaction, participant)[:1]]


def explain(database: Database, causes: list[Cause]) -> list[Explained]:
    explained = []
    for cause in causes[:CAUSES_EXPLAINED]:
        newest, _ = listing.page(database, listing.Filter(cause=cause.text), None, 1)
        examples = first_troubles(database, [one.head.id for one in newest], cause.participant)
        example = next(iter(examples), None)
        advice = advice_for(cause.participant, cause.error, example is not None and example.is_held)
        explained.append(Explained(cause, example, *advice))
    return explained


def advice_for(participant: str, error: str | None, is_held: bool) -> tuple[str, str]:
    if participant == COORDINATOR:
        return "retry", "No participant is at fault, and waiting will not help."
    if is_held:
        return _HELD_ADVICE
    kind = (error or "").partition(":")[0]
    return next((advice for kinds, advice in _ADVICE.items() if kind in kinds), _USUAL_ADVICE)
