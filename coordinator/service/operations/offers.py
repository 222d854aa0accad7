"""The actions that would do something to a transaction. Each is found by planning it, as its preview will."""

import copy
from collections.abc import Collection

from msgspec import structs

from coordinator import addresses
from coordinator.core.model import ABSENT, Branch, Transaction
from coordinator.core.rules import Rules
from coordinator.modes import rules_for
from coordinator.service.operations import planners, repairs
from coordinator.service.operations.commands import (
    BulkAbort,
    BulkComplete,
    BulkResolve,
    BulkRetry,
    BulkUndo,
    Replacement,
    Selection,
)
from coordinator.service.operations.planners import Change, Situation
from tcc.errors import RequestError

# An example of each action. The values that an operator types do not change whether it applies.
_FOR_TRANSACTION: dict[str, Selection] = {
    "retry": BulkRetry(),
    "input": BulkRetry(input={}),
    "abort": BulkAbort(),
    "undo": BulkUndo(),
}


def examples_for(branch: Branch) -> dict[str, Selection]:
    name, url = branch.name, repairs.written_prefix(branch)
    examples: dict[str, Selection] = {
        "complete": BulkComplete(branch=name),
        "refuse": BulkComplete(branch=name, refused="example"),
        "retry": BulkRetry(branch=name),
    }
    if url and not addresses.is_local(url):
        examples["address"] = BulkRetry(branch=name, replace_url=Replacement(url, f"{url.rstrip('/')}/moved"))
        examples["header"] = BulkRetry(branch=name, headers={"Authorization": "example"})
    return examples | {"resolve": BulkResolve(branch=name, note="example"), "force": BulkRetry(branch=name, force=True)}


class Offers:
    """Answers for one transaction, which it never changes."""

    def __init__(self, transaction: Transaction, situation: Situation) -> None:
        self._transaction, self._situation = transaction, situation
        self._copy: Rules | None = None

    def for_transaction(self, among: Collection[str] = _FOR_TRANSACTION) -> list[str]:
        return [name for name, example in _FOR_TRANSACTION.items() if name in among and self._changes(example)]

    def for_branch(self, branch: Branch, among: Collection[str] | None = None) -> list[str]:
        examples = examples_for(branch)
        if branch.progress.needs_operator and not self._changes(examples["force"], paused=()):
            # The call will never be sent, so a repair would do nothing.
            examples = {name: one for name, one in examples.items() if not isinstance(one, BulkRetry)}
        return [name for name, one in examples.items() if (among is None or name in among) and self._changes(one)]

    def _changes(self, example: Selection, paused: Collection[str] | None = None) -> bool:
        situation = self._situation if paused is None else self._situation._replace(paused=paused)
        # A machine's rules are slow to build, so a copy is used again for as long as nothing has changed it.
        rules, self._copy = self._copy, None
        try:
            rules = rules or rules_for(_copy_of(self._transaction))
            changes = isinstance(planners.plan(rules, example, situation), Change)
        except RequestError:
            changes = False
        except Exception:  # The engine quarantines such a record. The pages that list it must still open.
            return False
        self._copy = rules if rules and not rules.record.unsaved else None
        return changes


def _copy_of(transaction: Transaction) -> Transaction:
    """Copies what the rules change in place. Plans and payloads are only ever replaced, so they are shared."""
    branches = {}
    for name, branch in transaction.branches.items():
        old = branch.progress
        branches[name] = Branch(branch.plan, structs.replace(old, history=old.history[:], data=copy.deepcopy(old.data)))
    head = copy.deepcopy(structs.replace(transaction, input=ABSENT, audit=[], branches={}))
    return structs.replace(head, input=transaction.input, audit=transaction.audit, branches=branches)
