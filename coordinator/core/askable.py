"""The participants that can be asked what their barriers hold, and the branches that carry those questions."""

import msgspec
from msgspec import Raw

from coordinator import addresses
from coordinator.core.mode import Mode
from coordinator.core.model import DEFAULT_CALL_TIMEOUT, Operation, Plan, Transaction
from tcc.questions import ROWS, RowsQuestion, Run

QUESTION_PREFIX = "@ask:"


def address_of(plan: Plan, forward: str) -> str | None:
    """Returns the base address of the branch's participant, or None if no barrier of ours can stand behind it."""
    if plan.dialect or plan.is_function or plan.is_foreign(forward) or not plan.has_call(forward):
        return None
    return addresses.base_of(plan.url_of(forward))


def question_plans(mode: Mode) -> list[Plan]:
    """Returns one question for each participant of the transaction, named after its first branch there."""
    transaction, plans = mode.transaction, dict[str, Plan]()
    for branch in transaction.user_branches():
        if (url := address_of(branch.plan, mode.forward)) and url not in plans:
            plan = plans[url] = question_to(transaction, QUESTION_PREFIX + branch.name, url, branch.plan.call_timeout)
            plan.headers = branch.plan.headers
            if (own := branch.plan.operations.get(mode.forward)) and own.credentials:
                plan.operations = {ROWS: Operation(plan.url_of(ROWS), credentials=own.credentials)}
    for number, service in enumerate(mode.future_urls()):
        url = service.rstrip("/")
        plans.setdefault(url, question_to(transaction, f"{QUESTION_PREFIX}@{number}", url))
    return list(plans.values())


def question_to(transaction: Transaction, name: str, url: str, timeout: float | None = None) -> Plan:
    body = Raw(msgspec.json.encode(RowsQuestion([Run(transaction.id, transaction.run)], results=True)))
    return Plan(name, url, body, call_timeout=min(timeout or transaction.call_timeout, DEFAULT_CALL_TIMEOUT))
