"""The participants that can be asked what their barriers hold, and the branches that carry those questions."""

import msgspec
from msgspec import Raw

from coordinator import addresses
from coordinator.core.mode import Mode
from coordinator.core.model import DEFAULT_CALL_TIMEOUT, Operation, Plan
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
    body = Raw(msgspec.json.encode(RowsQuestion([Run(transaction.id, transaction.run)], results=True)))
    timeout = min(transaction.call_timeout, DEFAULT_CALL_TIMEOUT)
    for branch in transaction.user_branches():
        if (url := address_of(branch.plan, mode.forward)) and url not in plans:
            plan = plans[url] = Plan(QUESTION_PREFIX + branch.name, url, body, headers=branch.plan.headers)
            plan.call_timeout = min(branch.plan.call_timeout or timeout, DEFAULT_CALL_TIMEOUT)
            if (own := branch.plan.operations.get(mode.forward)) and own.credentials:
                plan.operations = {ROWS: Operation(plan.url_of(ROWS), credentials=own.credentials)}
    for number, service in enumerate(mode.future_urls()):
        url = service.rstrip("/")
        plans.setdefault(url, Plan(f"{QUESTION_PREFIX}@{number}", url, body, call_timeout=timeout))
    return list(plans.values())
