"""The participants that a record does not name, and that may hold a branch which it gained in the lost time.

One call lists them. Each is then asked like the record's own participants, but is not waited for.
"""

from coordinator import addresses
from coordinator.core.askable import QUESTION_PREFIX, question_to
from coordinator.core.mode import Mode
from coordinator.core.model import Operation, Plan, Transaction
from tcc.questions import ROWS

LISTING_BRANCH = f"{QUESTION_PREFIX}@others"
MOST = 50  # A longer listing is cut, and so is not whole.
ATTEMPTS = 2
TIMEOUT_SECONDS = 2.0
_PREFIX = f"{QUESTION_PREFIX}@other-"


def are_needed(transaction: Transaction) -> bool:
    """Whether its caller could add branches, or it is known to lack one. DTM's branches could not be asked about."""
    return (transaction.open and transaction.variant is None) or transaction.awaits_proof


def listing_plan() -> Plan:
    return Plan(LISTING_BRANCH, operations={ROWS: Operation(addresses.WITNESSES)})


def plans_for(mode: Mode, urls: list[str], own: list[Plan]) -> list[Plan]:
    """The names are numbers, so that asking again and again adds no branches to the record."""
    named = {plan.url for plan in own}
    others = (url for url in dict.fromkeys(urls) if url not in named)
    return [question_to(mode.transaction, f"{_PREFIX}{at}", url, TIMEOUT_SECONDS) for at, url in enumerate(others)]


def is_witness(name: str) -> bool:
    return name.startswith(_PREFIX)
