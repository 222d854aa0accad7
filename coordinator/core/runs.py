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
    size: int | None  # None unless every branch was known at the start, and leaves a row for each of its calls.


def name_run(origin: str, transaction: Transaction, random_digits: str) -> str:
    size = 0 if transaction.open or transaction.variant else len(transaction.branches)
    for name, branch in transaction.branches.items():
        if branch.plan.operations or "." in name:  # A dot would make it pass for a child.
            size = 0
    return f"{origin}{size:03x}{random_digits[:22]}"


def read_run(run: str) -> RunFacts:
    match = _NAME.fullmatch(run)
    return RunFacts(match[1], int(match[2], 16) or None) if match else RunFacts(None, None)
