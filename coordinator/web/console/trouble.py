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
    ("no running coordinator can call it",): (
        "retry",
        "Start the program or the broker link that serves this address.",
    ),
}
_USUAL_ADVICE = ("retry", "Calls go on by themselves, and these finish once the participant answers.")


class Trouble(NamedTuple):
    """One call that has not succeeded."""

    branch: str
    operation: str
    participant: str
    url: str
    prefix: str  # The part of the URL that the caller wrote.
    progress: Progress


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
        explained.append(Explained(cause, next(iter(examples), None), *advice_for(cause.participant, cause.error)))
    return explained


def advice_for(participant: str, error: str | None) -> tuple[str, str]:
    if participant == COORDINATOR:
        return "retry", "No participant is at fault, and waiting will not help."
    kind = (error or "").partition(":")[0]
    return next((advice for kinds, advice in _ADVICE.items() if kind in kinds), _USUAL_ADVICE)
