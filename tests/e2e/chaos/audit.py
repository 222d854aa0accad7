"""Judges a run by the banks' own books. Pure: it takes the evidence and names each thing that is wrong."""

from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from tests.e2e.chaos.bank import OPENING_BALANCE, movement
from tests.e2e.chaos.transfers import NEVER_COMMITTED


class Account(NamedTuple):
    bank: int
    id: int
    balance: Decimal
    held: Decimal
    incoming: Decimal


class Entry(NamedTuple):
    bank: int
    number: int
    transfer: str
    branch: str
    operation: str
    account: int
    amount: Decimal
    at: float


@dataclass
class Evidence:
    transfers: list
    answers: list
    states: dict[str, str]  # What the coordinators say of each transaction, undos included.
    undone: set[str]  # The transfers that have an undo.
    locks: list[str]  # Still held or awaited.
    accounts: list[Account]
    journal: list[Entry]


def audit(evidence):
    entries, answers = _by_transfer(sorted(evidence.journal, key=_time)), _by_transfer(evidence.answers)
    findings = [*books(evidence), *_leftovers(evidence), *_overlapping_locks(evidence, entries)]
    for transfer in evidence.transfers:
        outcome = "undone" if transfer.id in evidence.undone else evidence.states.get(transfer.id, "never stored")
        own = entries.pop(transfer.id, [])
        wrong = [*_effects(transfer, outcome, own), *_order(transfer, own)]
        wrong += [text for answer in answers[transfer.id] for text in _untruths(answer, outcome, own)]
        wrong += [] if answers[transfer.id] else ["its caller has no answer"]
        findings += [f"{transfer.id} ({transfer.kind}, {outcome}): {text}" for text in wrong]
    return findings + [f"{id} has effects, but nobody asked for it" for id in entries]


def books(evidence):
    difference = sum(account.balance + account.held - OPENING_BALANCE for account in evidence.accounts)
    if difference:
        yield f"money is not conserved: the banks are off by {difference}"
    journalled = defaultdict(lambda: OPENING_BALANCE)
    for entry in evidence.journal:
        journalled[entry.bank, entry.account] += movement(entry.operation, entry.amount)[0]
    for account in evidence.accounts:
        if account.held or account.incoming:
            yield f"money stays held in {account}"
        if account.balance != journalled[account.bank, account.id]:
            yield f"the journal does not explain {account}"


def _leftovers(evidence):
    yield from (f"the lock {name} was not released" for name in evidence.locks)
    for id, state in evidence.states.items():
        if state not in ("committed", "aborted"):
            yield f"{id} did not finish: it is {state}"


def _effects(transfer, outcome, entries):
    """Each leg took effect exactly as the outcome demands, once, on the right account and for the right amount."""
    if transfer.is_saga:
        kept, reverted = ["action"], ["action", "compensate"]
    else:
        kept, reverted = ["try", "confirm"], ["try", "cancel"]
    allowed = {"committed": [kept], "undone": [reverted], "aborted": [[], reverted]}.get(outcome, [[]])
    if outcome == "committed" and transfer.kind in NEVER_COMMITTED:
        yield "nobody committed it"
    if outcome == "undone" and not transfer.undo:
        yield "nobody undid it"
    for leg in transfer.legs:
        operations = [entry.operation for entry in entries if entry.branch == leg.name]
        if operations not in allowed:
            yield f"{leg.name} had the effects {operations}"
        if leg.pivot and operations and outcome == "aborted":
            yield "it aborted after its pivot"
    asked = {(leg.name, leg.bank, leg.account, leg.amount) for leg in transfer.legs}
    for entry in entries:
        if (entry.branch, entry.bank, entry.account, entry.amount) not in asked:
            yield f"no leg asked for {entry}"


def _order(transfer, entries):
    """A step acts after those it depends on, and a dependant is reverted first."""
    position = {(entry.branch, entry.operation): at for at, entry in enumerate(entries)}
    for leg in transfer.legs:
        for earlier in leg.after:
            if position.get((leg.name, "action"), len(entries)) < position.get((earlier, "action"), len(entries)):
                yield f"{leg.name} acted before {earlier}"
            for reverting in ("compensate", "cancel"):
                if position.get((leg.name, reverting), -1) > position.get((earlier, reverting), len(entries)):
                    yield f"{earlier} was reverted before {leg.name}"


def _untruths(answer, outcome, entries):
    true_of = {"committed": ("committed", "undone"), "aborted": ("aborted",), "undone": ("undone",)}
    if answer.outcome != "unknown" and outcome not in true_of.get(answer.outcome, ()):
        yield f"its caller was told: {answer.outcome}"
    meant = _without_undo(entries, outcome) if answer.outcome == "committed" else entries
    if answer.finished_at and any(entry.at > answer.finished_at for entry in meant):
        yield "it had effects after its caller was told that it had finished"
    numbers = {entry.branch: entry.number for entry in entries if entry.operation in ("try", "action")}
    if not answer.entries.items() <= numbers.items():
        yield f"its caller was given the results {answer.entries}, and the journal has {numbers}"


def _overlapping_locks(evidence, entries):
    spans = defaultdict(list)
    for transfer in evidence.transfers:
        own = entries.get(transfer.id, [])
        first = _without_undo(own, "undone" if transfer.id in evidence.undone else None)
        for holding in filter(None, (first, [entry for entry in own if entry not in first])):
            for lock in transfer.locks:
                spans[lock].append((holding[0].at, holding[-1].at, transfer.id))
    for lock, held in spans.items():
        for (_, end, one), (start, _, other) in pairwise(sorted(held)):
            if start < end:
                yield f"{one} and {other} both worked under the lock {lock}"


def _without_undo(entries, outcome):
    return [entry for entry in entries if outcome != "undone" or entry.operation != "compensate"]


def _by_transfer(items):
    grouped = defaultdict(list)
    for item in items:
        grouped[item.transfer].append(item)
    return grouped


def _time(entry):
    return entry.at
