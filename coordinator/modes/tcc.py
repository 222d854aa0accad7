"""TCC: try every branch at once; then confirm them all, or cancel them all.

running     Every branch is tried. A refusal, a try that stays unanswered, or the timeout aborts.
            When all are tried, and the caller of an open transaction has asked for it, it commits.
committing  Every branch is confirmed. A confirm is repeated until it is done.
aborting    Every branch that was started is cancelled, children first. So is one that refused or never answered,
            since its try may still arrive. A cancel is repeated until it is done.
"""

from collections.abc import Mapping

from msgspec import Raw, structs

from coordinator.core import calls, doubt, operations, retry
from coordinator.core.askable import address_of
from coordinator.core.commands import AddBranch, Command
from coordinator.core.erasure import is_repeat
from coordinator.core.events import Reply
from coordinator.core.mode import Mode
from coordinator.core.model import ABSENT, ADOPTED, Branch, Plan, Problem, Reason, Transaction
from coordinator.core.transitions import COMMIT_DECIDED, BranchState, State
from tcc.errors import RequestError
from tcc.protocol import CANCEL, CONFIRM, MAX_BRANCHES, MAX_TOTAL_BYTES, TRY, Outcome


class Tcc(Mode):
    forward = TRY
    backward = CANCEL

    def __init__(self, transaction: Transaction) -> None:
        super().__init__(transaction)
        self._untried: list[Branch] = []
        self._children: dict[str, set[str]] = {}
        for branch in transaction.branches.values():
            if branch.progress.state is BranchState.WAITING and branch.plan.name[0] != "@":
                self._untried.append(branch)
            if branch.plan.parent:
                self._children.setdefault(branch.plan.parent, set()).add(branch.name)

    def advance(self) -> None:
        record, transaction = self.record, self.transaction
        if transaction.state is State.RUNNING:
            for branch in self._untried:
                record.begin(branch, TRY)
            self._untried.clear()
            if record.is_idle and not transaction.open:
                record.commit()
                self._confirm_all()
        if record.is_idle if transaction.state is State.COMMITTING else record.unwind(self._cancel):
            record.finish()

    def on_reply(self, branch: Branch, reply: Reply) -> None:
        record = self.record
        if not record.is_undecided:
            calls.after_decision(record, branch, reply)
        elif reply.outcome is Outcome.DONE:
            record.succeed(branch, reply)
            self._check_children(branch, reply)
        elif reply.outcome is Outcome.REFUSED:
            self.abort(calls.give_up(record, branch, reply))
        elif branch.progress.unanswered and branch.plan.is_irreversible(TRY, CANCEL):
            calls.retry_later(record, branch, reply, advice=doubt.ASKED_AGAIN)
        elif calls.has_no_attempts_left(record, branch, reply) or calls.cannot_repeat(record, branch):
            self.abort(calls.give_up(record, branch, reply))
        else:
            calls.retry_later(record, branch, reply)

    def deadline(self) -> float | None:
        return self.transaction.deadline

    def on_timeout(self) -> None:
        self.abort(calls.timeout_reason(self.record))

    def on_command(self, command: Command) -> None:
        if not isinstance(command, AddBranch):
            super().on_command(command)
        elif self._is_new(command.plan, command.run):
            self.record.begin(self._add(command), TRY)

    def adopt_commit(self, results: Mapping[str, Raw]) -> None:
        record = self.record
        for branch in self.transaction.user_branches():
            if branch.progress.state is BranchState.WAITING:
                record.begin(branch, TRY)
            if branch.progress.operation == TRY:
                branch.progress.started_at = branch.progress.started_at or record.now
                record.succeed(branch, Reply(Outcome.DONE, result=results.get(branch.name, ABSENT)))
        record.update(open=False)
        record.commit()
        self._confirm_all()

    def adopt_branch(self, plan: Plan, started_at: float, result: Raw) -> None:
        record = self.record
        branch = record.add(self._as_child(plan) if plan.parent else plan)
        record.begin(branch, TRY)
        branch.progress.started_at = started_at
        record.succeed(branch, Reply(Outcome.DONE, result=result))

    def _confirm_all(self) -> None:
        for branch in self.transaction.user_branches():
            self._confirm(branch)

    def _confirm(self, branch: Branch) -> None:
        (self.record.begin if branch.plan.has_call(CONFIRM) else self.record.skip)(branch, CONFIRM)

    def _cancel(self, branch: Branch) -> bool:
        return calls.undo(self.record, branch, _left_behind(branch))

    # Branches that are added while the transaction runs.

    def _is_new(self, plan: Plan, run: str | None) -> bool:
        """False for a repeat, and once the transaction has aborted. Raises if the branch cannot be added."""
        transaction = self.transaction
        if run not in (None, transaction.run):
            raise RequestError(409, "other_run", f"the id {transaction.id!r} now belongs to another transaction", "run")
        if known := transaction.branches.get(plan.name):
            if known.plan.fingerprint == ADOPTED and address_of(plan, TRY) == known.plan.url:
                return self.record.is_undecided  # The caller's plan replaces it, and the barrier compares the payloads.
            if not is_repeat(known.plan.fingerprint, plan.fingerprint):
                raise RequestError(422, "branch_reused", f"branch {plan.name!r} exists with other content", "name")
            return False
        if transaction.state in COMMIT_DECIDED:
            raise operations.already_committed(self.record)
        if transaction.state is State.RUNNING and _is_full(transaction):
            raise RequestError(400, "too_many_branches", f"a transaction has at most {MAX_BRANCHES} branches", "name")
        if transaction.state is State.RUNNING and not self.record.has_room_for(plan.payload_bytes):
            detail = f"a transaction's payloads have at most {MAX_TOTAL_BYTES} bytes in all; send references instead"
            raise RequestError(413, "too_large", detail, "payload")
        return transaction.state is State.RUNNING

    def _add(self, command: AddBranch) -> Branch:
        plan = command.plan
        if command.retry:
            plan = structs.replace(plan, retry=retry.amended(self.transaction.retry, command.retry, "retry"))
        if plan.parent:
            parent = self.transaction.branches.get(plan.parent)
            if parent is None or parent.progress.state is not BranchState.TRYING:
                raise RequestError(409, "parent_not_trying", f"no try of {plan.parent!r} is under way", "parent")
            plan = self._as_child(plan)
        return self.record.add(plan)

    def _as_child(self, plan: Plan) -> Plan:
        parent = self.transaction.branches[plan.parent or ""]
        self._children.setdefault(parent.name, set()).add(plan.name)
        return structs.replace(plan, depth=parent.plan.depth + 1, after=[parent.name])

    def _check_children(self, branch: Branch, reply: Reply) -> None:
        """Aborts unless the try's reply lists exactly the children that are stored."""
        if not self._children and not reply.children:
            return
        stored, listed = self._children.get(branch.name, set()), set(reply.children)
        if orphans := stored - listed:
            self.abort(Reason(min(orphans), "orphaned_child", "added by an attempt of its parent that was rolled back"))
        elif missing := listed - stored:
            self.abort(Reason(branch.name, "missing_child", f"lists the child {min(missing)!r}, which was never added"))


def _is_full(transaction: Transaction) -> bool:
    return len(transaction.branches) >= MAX_BRANCHES and len(list(transaction.user_branches())) >= MAX_BRANCHES


def _left_behind(branch: Branch) -> Problem | None:
    """Why a branch with no cancel keeps the abort from ending."""
    if not branch.plan.is_irreversible(TRY, CANCEL):
        return None
    if branch.progress.outcome is Outcome.DONE:
        # With a confirm the try is only a hold, and its caller has said that it needs no cancel.
        return None if branch.plan.has_call(CONFIRM) else doubt.LEFT_BEHIND
    return doubt.MAYBE_LEFT_BEHIND if branch.progress.unanswered else None
