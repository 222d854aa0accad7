"""Turns "this prefix is wrong" or "this header is wrong" into repairs of one transaction's branches."""

from collections.abc import Iterator

from coordinator.core.askable import QUESTION_PREFIX
from coordinator.core.commands import Repair
from coordinator.core.model import NOTIFY_BRANCH, Branch, Plan
from coordinator.core.rules import Rules
from coordinator.core.transitions import BranchState
from coordinator.service.operations.commands import BulkRetry
from coordinator.service.operations.scope import Scope
from tcc.protocol import CONFIRM, TRY

_NEVER_CALLED_AGAIN = (BranchState.CONFIRMED, BranchState.CANCELLED, BranchState.COMPENSATED, BranchState.RESOLVED)


def repairs_for(rules: Rules, command: BulkRetry) -> Iterator[Repair]:
    scope = Scope.of(command, command.branch, command.participant)
    for branch in rules.transaction.branches.values():
        question = rules.transaction.branches.get(QUESTION_PREFIX + branch.name)  # It moves with its branch.
        if _can_be_repaired(branch) and (scope.has_plan(branch) or (question and scope.has_call(question))):
            repair = Repair(branch.name, headers=command.headers)
            if replacement := command.replace_url:
                _move(rules, branch.plan, repair, replacement.old, replacement.new)
            if repair.url or repair.operations or repair.headers:
                yield repair


def written_prefix(branch: Branch) -> str:
    """Returns the part of the current call's address that the caller wrote, without its query."""
    plan, operation = branch.plan, branch.progress.operation or ""
    url = plan.url_of(operation)
    return (url if plan.operations.get(operation) else plan.url or url).partition("?")[0]


def replace_prefix(url: str, old: str, new: str) -> str | None:
    """Returns the new URL, or None if it is not under `old`. Only whole parts match: `:8001` is not under `:800`."""
    old, new = old.rstrip("/"), new.rstrip("/")
    # So that repeating /api → /api/v2 does not lead to /api/v2/v2.
    is_moved_already = len(new) >= len(old) and _is_under(url, new)
    return new + url[len(old) :] if _is_under(url, old) and not is_moved_already else None


def _is_under(url: str, prefix: str) -> bool:
    return url.startswith(prefix) and url[len(prefix) : len(prefix) + 1] in ("", "/", "?")


def _can_be_repaired(branch: Branch) -> bool:
    is_internal = branch.name[0] == "@" and branch.name != NOTIFY_BRANCH
    return not is_internal and branch.progress.state not in _NEVER_CALLED_AGAIN


def _move(rules: Rules, plan: Plan, repair: Repair, old: str, new: str) -> None:
    repair.url = plan.url and replace_prefix(plan.url, old, new)
    operations = list(plan.operations)
    if plan.name != NOTIFY_BRANCH and not repair.url:  # The prefix may be longer than the base: .../stock/confirm.
        operations += [rules.mode.forward, rules.mode.backward, *([CONFIRM] if rules.mode.forward == TRY else ())]
    for operation in operations:
        if plan.has_call(operation) and (url := replace_prefix(plan.url_of(operation), old, new)):
            repair.operations[operation] = url
