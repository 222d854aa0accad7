"""What the store says about the runs of this process."""

import logging
from dataclasses import dataclass, field
from typing import Any

from coordinator import addresses
from coordinator.core.model import Branch
from coordinator.core.model import Transaction as StoredTransaction
from coordinator.core.rules import Rules
from coordinator.core.transitions import FINISHED, LOCK
from coordinator.local import values
from coordinator.local.registry import Registry
from coordinator.modes.saga import functions
from coordinator.service import queries
from coordinator.store.interface import Store
from tcc.client import Transaction
from tcc.protocol import Outcome

log = logging.getLogger("tcc.local")


@dataclass(frozen=True)
class SagaRun(Transaction):
    """A transaction, with its steps' results by name and the context as they left it."""

    context: dict[str, Any] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)


def with_values(transaction: Transaction, stored: StoredTransaction) -> SagaRun:
    """Adds the context and results. They come from the record, because a view turns floats into Decimals."""
    steps = [step for step in functions.in_order(stored.branches) if step.name[0] != "@"]
    context = functions.context_after(stored.branches, steps) if "machine" not in (stored.mode, stored.data) else {}
    done = [step for step in steps if step.progress.outcome is Outcome.DONE and not _is_part_of_step(step, stored)]
    return SagaRun(
        **vars(transaction),
        context={key: values.load(text) for key, text in context.items()},
        results={step.name: values.result_of(step) for step in done},
    )


def _is_part_of_step(branch: Branch, run: StoredTransaction) -> bool:
    """Whether it is an element of a step's loop, or the function that a step has as its `when` or `for_each`."""
    is_element = branch.plan.parent is not None and run.mode != "tcc"
    return is_element or (branch.plan.is_function and branch.name.endswith((":when", ":for_each")))


def is_served(store: Store, id: str, registry: Registry) -> bool:
    """Whether this process has all the functions that the transaction needs. Warns if not."""
    rules = queries.read(store, id)
    named = [url for branch in rules.transaction.user_branches() for url in branch.plan.urls]
    for url in (*rules.mode.future_urls(), *named):
        if addresses.is_local(url) and not registry.serves(url):
            log.warning("transaction %s is left unfinished: nothing is registered at %s", id, url)
            return False
    return True


def are_all_idle(store: Store, ids: list[str], now: float) -> bool:
    """Whether none of them can make progress by itself. Removes the finished ones from the list."""
    for _ in range(2):  # One that ends during the first look may free the lock of one that was looked at before.
        for position in reversed(range(len(ids))):
            rules = queries.read(store, ids[position])
            if rules.transaction.state in FINISHED:
                del ids[position]
            elif _can_progress(store, rules, now):
                return False
    return True


def _can_progress(store: Store, rules: Rules, now: float) -> bool:
    """Whether it can make progress: not if it is stuck, or waits for a pending step, a signal, a timer or a lock."""
    transaction, calls = rules.transaction, rules.record
    if transaction.stuck:
        return False
    if calls.in_flight or not calls.waiting:
        return True
    for branch in calls.waiting.values():
        progress = branch.progress
        if progress.operation == LOCK:
            return all(one.transaction_id == transaction.id for one in store.first_in_line(transaction.locks).values())
        if branch.plan.is_wait:
            if progress.next_at is not None and progress.next_at <= now:
                return True
            continue
        last = progress.history[-1] if progress.history else None
        if not last or (last.operation, last.outcome) != (progress.operation, Outcome.PENDING):
            return True
    return False
