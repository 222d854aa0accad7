"""What an action would do to one transaction. It is tried on a copy, by the rules that will make the real change."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from msgspec import Raw

from coordinator.core import waiting
from coordinator.core.adoption import UNREACHED_BRANCH
from coordinator.core.askable import QUESTION_PREFIX
from coordinator.core.commands import Abort, Command, Erase, Resolve, RetryNow
from coordinator.core.model import ABSENT, AuditEntry, Branch, Transaction
from coordinator.core.rules import Rules
from coordinator.core.transitions import ABORT_DECIDED
from coordinator.modes import undo
from coordinator.service import parsing, submissions
from coordinator.service.operations import repairs
from coordinator.service.operations.commands import (
    BulkAbort,
    BulkComplete,
    BulkErase,
    BulkResolve,
    BulkRetry,
    BulkUndo,
    Selection,
)
from coordinator.service.operations.scope import Scope
from coordinator.store import causes
from coordinator.store.values import Row
from coordinator.transports import wire
from tcc import exact_json

NOT_SENT = "not_sent"  # The code of a repair after which no call can go out yet.


class Situation(NamedTuple):
    """What the planners need to know besides the record."""

    now: float
    paused: Collection[str] = ()
    is_flagged: bool = False  # A sweep has marked the row as stuck, and the record does not show why.

    def of(self, row: Row) -> "Situation":
        return self._replace(is_flagged=(row.cause or "").split(" ")[1:2] == [causes.RESUME])


class Change(NamedTuple):
    """One request to the engine."""

    id: str
    detail: str
    event: Command | None = None
    create: Transaction | None = None
    code: str | None = None


class Skip(NamedTuple):
    """Why there is nothing to do."""

    code: str
    detail: str


def plan(copy: Rules, command: Selection, situation: Situation) -> Change | Skip:
    """Changes the copy as the action would. Raises `RequestError`, and changes nothing, if the rules refuse it."""
    return _PLANNERS[type(command)](copy, command, situation)


def _dry_run(rules: Rules, event: Command, now: float) -> list[AuditEntry]:
    """Applies the event, and returns its audit entries. An event that changes nothing has none."""
    earlier = rules.transaction.audit
    rules.apply(event, now)
    known = set(map(id, earlier))  # Not by position: a full trail drops an old entry for each new one.
    return [entry for entry in rules.transaction.audit if id(entry) not in known]


def _retry(rules: Rules, command: BulkRetry, situation: Situation) -> Change | Skip:
    if rules.record.is_settled:
        return Skip("finished", "it has finished")
    is_repair = bool(command.replace_url or command.headers)
    # A repair's own `branch` and `participant` say only what to change.
    scope = Scope.of(command) if is_repair else Scope.of(command, command.branch, command.participant)
    calls = [branch for branch in rules.record.under_way() if scope.has_call(branch)]
    event = RetryNow(list(repairs.repairs_for(rules, command)), force=command.branch if command.force else None)
    event.branches = [branch.name for branch in calls] if scope.is_narrow else None
    event.input = ABSENT if command.input is None else Raw(exact_json.dumps(command.input))
    if is_repair and not event.repairs:
        return Skip("no_match", "it has no unfinished branch that the repair applies to")
    if scope.is_narrow and not (calls or event.repairs or situation.is_flagged):
        return Skip("no_match", "it has no such call under way")
    if command.force and not any(branch.progress.needs_operator for branch in calls):
        return Skip("not_held", "the call does not wait for a person")
    entries, id = _dry_run(rules, event, situation.now), rules.transaction.id
    if event.input:
        return Change(id, f"go on with the new input{_consequence(rules, situation.now)}", event)
    obstacles = [why for branch in calls if (why := _obstacle(branch, situation))]
    if event.repairs:
        detail = "; ".join(f"{entry.branch}: {entry.note}" for entry in entries if entry.action == "repair")
        is_blocked = calls and sum(why.code != "in_flight" for why in obstacles) == len(calls)
        return (
            Change(id, f"{detail}; {obstacles[0].detail}", event, code=NOT_SENT)
            if is_blocked
            else Change(id, detail, event)
        )
    verb = "force" if command.force else "retry"
    free = {one.name: f"{one.name}: {verb} {_call_of(one)}" for one in calls if not _obstacle(one, situation)}
    sent = [free[call.branch] for call in rules.plan_calls(situation.now, "preview") if call.branch in free]
    if sent or situation.is_flagged:
        return Change(id, "; ".join(sent) if sent and scope.is_narrow else "retry now", event)
    return obstacles[0] if obstacles else Skip("no_call", "it has no call to send")


def _obstacle(branch: Branch, situation: Situation) -> Skip | None:
    """Says why the branch's call does not go out, now that a retry has been applied."""
    progress = branch.progress
    if progress.needs_operator:
        return Skip("held", "it waits for a person, so nothing is sent")
    if (host := causes.participant_of(branch)) in situation.paused:
        return Skip("paused", f"calls to {host} are paused, so nothing is sent")
    return Skip("in_flight", "its call is in flight") if progress.sender or progress.queued else None


def _abort(rules: Rules, command: BulkAbort, situation: Situation) -> Change | Skip:
    event = Abort(wire.excerpt(command.message)) if command.message else Abort()
    if not _dry_run(rules, event, situation.now):
        return Skip("done_already", "it was decided as an abort already")
    return Change(rules.transaction.id, f"abort, and {rules.mode.backward} every started branch", event)


def _resolve(rules: Rules, command: BulkResolve, situation: Situation) -> Change | Skip:
    event = Resolve(command.branch, command.note)
    branch = rules.transaction.branches.get(event.branch)
    if other := _other_call(branch, Scope.of(command, command.branch)):
        return other
    call = branch and _call_of(branch)
    if branch and (operation := branch.progress.operation):
        event.call = (operation, branch.plan.url_of(operation))
    if not _dry_run(rules, event, situation.now):
        return Skip("done_already", "it was resolved already")
    if rules.transaction.awaits_proof and event.branch == UNREACHED_BRANCH:
        return Change(rules.transaction.id, f"{event.branch}: go on, on your word that it never committed", event)
    if event.branch.startswith(QUESTION_PREFIX):
        return Change(rules.transaction.id, f"{event.branch}: go on with no answer to this question", event)
    return Change(rules.transaction.id, f"{event.branch}: record {call} as done, and stop calling", event)


def _complete(rules: Rules, command: BulkComplete, situation: Situation) -> Change | Skip:
    answer = {"refused": command.refused} if command.refused else {"result": command.result}
    event = parsing.completion(command.branch, exact_json.dumps(answer))
    branch = rules.transaction.branches.get(event.branch)
    if other := _other_call(branch, Scope.of(command, command.branch)):
        return other
    if branch and branch.progress.operation and not _may_be_answered_by_hand(branch):
        return Skip("not_pending", f"{branch.name}: it is under way, and waits for nobody")
    if not _dry_run(rules, event, situation.now):
        return Skip("done_already", "it has this answer already")
    what = f"its wait for {branch.plan.signal!r}" if branch and branch.plan.signal else f"its {rules.mode.forward}"
    detail = f"{event.branch}: record {what} as {event.reply.outcome}"
    return Change(rules.transaction.id, detail + _consequence(rules, situation.now), event)


def _may_be_answered_by_hand(branch: Branch) -> bool:
    return branch.progress.stuck or waiting.is_pending(branch) or waiting.waits_for_signal(branch)


def _undo(rules: Rules, command: BulkUndo, situation: Situation) -> Change | Skip:
    linked = undo.undo_of(rules.mode, submissions.new_run(), situation.now)
    return Change(linked.id, "compensate its steps, in a new linked transaction", create=linked)


def _erase(rules: Rules, command: BulkErase, situation: Situation) -> Change | Skip:
    event = Erase(command.copies)
    if not _dry_run(rules, event, situation.now):
        return Skip("done_already", "it was erased already")
    return Change(rules.transaction.id, "erase all but its outcome", event)


def _consequence(rules: Rules, now: float) -> str:
    """Says what the transaction does next, after an action that lets it go on."""
    rules.plan_calls(now, None)
    transaction = rules.transaction
    if transaction.state in ABORT_DECIDED and transaction.reason:
        return f"; the transaction aborts ({transaction.reason.code})"
    if rules.record.needs_operator:
        return "; the transaction then waits for a person again"
    return "; the transaction goes on" if rules.record.is_undecided else "; the transaction commits"


def _other_call(branch: Branch | None, scope: Scope) -> Skip | None:
    """Says why the branch's call under way is not one that the operator chose."""
    if branch is None or branch.progress.operation is None:
        return None
    if not scope.has_call(branch):
        return Skip("no_match", f"{branch.name}: {_call_of(branch)} is not among the chosen calls")
    if scope.stuck not in (None, branch.progress.stuck):
        return Skip("no_match", f"{branch.name}: {_call_of(branch)} is {'not ' if scope.stuck else ''}stuck")
    return None


def _call_of(branch: Branch) -> str:
    return f"its {branch.progress.operation} at {causes.participant_of(branch)}"


_PLANNERS: dict[type[Selection], Callable[[Rules, Any, Situation], Change | Skip]] = {
    BulkRetry: _retry,
    BulkAbort: _abort,
    BulkResolve: _resolve,
    BulkComplete: _complete,
    BulkUndo: _undo,
    BulkErase: _erase,
}
