"""Comparing what callers were told with the services' own databases. The coordinator is not asked."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from coordinator.cli.demo.catalogue import RESOURCES, SERVICES, Basket
from coordinator.cli.demo.ledger import balances, movements, open_ledger

# The handlers that may have run for one branch, by whether it is a saga's step and whether it committed.
_HISTORIES: dict[tuple[bool, bool], list[list[str]]] = {
    (False, True): [["try", "confirm"]],
    (False, False): [[], ["try", "cancel"]],
    (True, True): [["action"]],
    (True, False): [[], ["action", "compensate"]],
}


@dataclass(frozen=True)
class Promise:
    """An outcome that a caller was told."""

    id: str
    basket: Basket
    committed: bool


@dataclass(frozen=True)
class Balance:
    resource: str
    item: str
    opening: int
    available: int
    held: int
    used: int
    promised: int  # The sum over committed transactions.


@dataclass(frozen=True)
class Audit:
    balances: list[Balance]
    violations: dict[str, list[str]]  # By rule. Every rule is listed.

    @property
    def holds(self) -> bool:
        return not any(self.violations.values())


def audit(directory: Path, promises: Sequence[Promise]) -> Audit:
    counts, histories = _read(directory)
    found = [
        Balance(name, item, opening, *counts.get(item, (0, 0, 0)), _promised(promises, name, item))
        for name, resource in RESOURCES.items()
        for item, opening in resource.opening.items()
    ]
    violations = {
        "Nothing was created or lost": [
            f"{balance.item} adds up to {total}, not {balance.opening}"
            for balance in found
            if (total := balance.available + balance.held + balance.used) != balance.opening
        ],
        "Nothing is still held": [f"{balance.item} has {balance.held} held" for balance in found if balance.held],
        "What was used is what committed": [
            f"{balance.item} has {balance.used} used, not {balance.promised}"
            for balance in found
            if balance.used != balance.promised
        ],
        "Every branch followed its transaction's outcome, once": [
            f"{name} ran {', '.join(history) or 'nothing'} for {promise.id}"
            for promise in promises
            for name in promise.basket
            if (history := histories.get((promise.id, name), []))
            not in _HISTORIES[RESOURCES[name].is_saga_step, promise.committed]
        ],
    }
    return Audit(found, violations)


def _promised(promises: Sequence[Promise], name: str, item: str) -> int:
    asked = (promise.basket[name] for promise in promises if promise.committed and name in promise.basket)
    return sum(amount for asked_item, amount in asked if asked_item == item)


def _read(directory: Path) -> tuple[dict[str, tuple[int, int, int]], dict[tuple[str, str], list[str]]]:
    counts: dict[str, tuple[int, int, int]] = {}
    histories: dict[tuple[str, str], list[str]] = {}
    for service in SERVICES:
        engine = open_ledger(directory, service)
        with engine.connect() as connection:
            counts |= {row.item: (row.available, row.held, row.used) for row in connection.execute(select(balances))}
            for row in connection.execute(select(movements).order_by(movements.c.number)):
                histories.setdefault((row.transaction_id, row.resource), []).append(row.operation)
        engine.dispose()
    return counts, histories
