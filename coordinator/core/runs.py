"""What a run's name says about its transaction.

Barriers store the run, so this is known even after the coordinator has lost the transaction, and costs a call nothing.
The name is 32 hex digits: the store's origin, the number of branches, and the random rest.
"""

import re
from typing import NamedTuple

from coordinator.core.model import Transaction

ORIGIN_DIGITS = 7
_NAME = re.compile(r"([0-9a-f]{7})([0-9a-f]{3})[0-9a-f]{22}")


class RunFacts(NamedTuple):
    origin: str | None  # Names the store. None if an older version, or something else, made the run.
    size: int | None  # The rows that a commit leaves, children apart. None if that was not known at the start.


def name_run(origin: str, transaction: Transaction, random_digits: str) -> str:
    return f"{origin}{_size(transaction):03x}{random_digits[:22]}"


def _size(transaction: Transaction) -> int:
    """Returns how many barrier rows a commit leaves, or 0 if those rows would not show the whole transaction."""
    size = 0
    for name, branch in transaction.branches.items():
        plan = branch.plan
        if "." in name or plan.when or plan.for_each or plan.signal:  # A dot would make it pass for a child.
            return 0
        if plan.operations and transaction.mode == "tcc":  # With no confirm, its row would not show a commit.
            return 0
        size += plan.sleep is None
    return 0 if transaction.open else size


def read_run(run: str) -> RunFacts:
    match = _NAME.fullmatch(run)
    return RunFacts(match[1], int(match[2], 16) or None) if match else RunFacts(None, None)
