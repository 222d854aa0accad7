"""How a machine's abort, or its linked undo, treats each task."""

from msgspec import structs

from coordinator.core import calls, doubt
from coordinator.core.events import Reply
from coordinator.core.model import BAD_CONTEXT, Branch, Plan, Problem
from coordinator.core.record import Record
from coordinator.modes.machine import effects, journal, plans, verdicts
from coordinator.modes.machine.compensation import compensation_body, compensator_of, owner_of
from coordinator.modes.machine.definition import Status
from coordinator.modes.machine.expressions import ExpressionError
from coordinator.modes.machine.journal import notes_of, result_of
from coordinator.modes.machine.replay import Replay
from coordinator.modes.machine.trace import Task, calls_within
from tcc.errors import RequestError
from tcc.protocol import COMPENSATE, Outcome

HARMLESS_ADVICE = "Give it `IsForUpdate: false` if it changes nothing that matters"
_IN_DOUBT = Problem(
    "in doubt",
    f"it may have taken effect, and cannot be compensated as it is; {doubt.FIND_OUT},"
    " or undo it by hand and `resolve` it",
)
_UNFINISHED = Problem(
    "unfinished",
    "the method did not run to its end, so its compensation was not run. `complete` it as refused if it did nothing, or"
    " with a result to run the compensation; or clean up by hand and `resolve` it. For later runs, map the exception in"
    " Status: to FA if it means that nothing was done, or to UN if the compensation copes with that",
)


class CannotCompensate(Exception):
    def __init__(self, kind: str, detail: str) -> None:
        self.problem = Problem(kind, detail)


class Undoing:
    def __init__(self, record: Record, replay: Replay) -> None:
        self._record = record
        self._replay = replay

    def must_be_answered(self, branch: Branch) -> bool:
        flow = self._replay.flow
        return branch.name in flow.calls and effects.must_be_answered(flow.calls[branch.name], branch, flow.seed)

    def must_hear(self, branch: Branch) -> bool:
        """Whether an abort must wait for the task's reply before it compensates.

        The compensation may read the task's `Output`, and only the task's own service can reject a late action.
        """
        task = self._replay.flow.calls[branch.name]
        state, compensator = task.visit.state, compensator_of(task)
        is_elsewhere = compensator is not None and (compensator.service != state.service or owner_of(task) is not task)
        return bool(state.outputs) or is_elsewhere or calls.must_hear(self._record, branch)

    def undo(self, branch: Branch) -> bool:
        """Begin to compensate a task, and return whether the earlier tasks must wait for that."""
        record, progress = self._record, branch.progress
        if self.must_be_answered(branch):
            self._resolve_doubt(branch)
            return True
        task = self._replay.task_to_undo(branch)
        if progress.started_at is None:
            return False
        if compensator_of(task) and self._is_unfinished_method(branch):
            status = verdicts.status_of_exception(task.visit.state, result_of(branch).error)
            if status is Status.FAILED and not journal.is_in_doubt(branch):
                return False
            if status is not Status.UNKNOWN:
                record.hold(branch, COMPENSATE, _UNFINISHED.after(progress.last_error))
                return False  # The method has ended, so earlier tasks need not wait for an operator.
        try:
            plan = self._compensating_plan(task, branch) if self._has_effect(task, branch) else None
        except CannotCompensate as error:
            kind, detail = error.problem
            record.hold(branch, COMPENSATE, Problem(kind, f"{detail}; undo it by hand if need be, then `resolve` it"))
            return True
        if plan is None:
            return False
        if result_of(branch).error is None:
            progress.outcome = Outcome.DONE  # Forward recovery may have cleared this, but the barrier has its row.
        record.replan(branch, operations=plan.operations, call_timeout=plan.call_timeout)
        record.begin(branch, COMPENSATE)
        return True

    def settle(self, branch: Branch, reply: Reply) -> None:
        """Record the outcome that an operator gave for a task during the abort."""
        notes = notes_of(branch)
        if "turn" in notes:
            notes.setdefault("was_unanswered", branch.progress.unanswered)
        else:
            self._replay.flow.calls[branch.name].status = None
            if reply.outcome is Outcome.DONE:
                journal.note_success(branch, reply)
        notes["silent"] = False
        calls.after_decision(self._record, branch, reply)
        self._replay.task_to_undo(branch)

    def linked_plan(self, branch: Branch) -> Plan:
        """Build the branch with which a linked undo compensates the task."""
        task, answer = self._replay.flow.calls[branch.name], result_of(branch)
        has_effect = task.visit.state.is_update and (answer.error is None or answer.in_doubt)
        try:
            if owner_of(task) is not task:
                has_effect = self._sends_for_sub_machine(task)
            plan = self._compensating_plan(task, branch) if has_effect else None
        except CannotCompensate as error:
            raise RequestError(409, "cannot_undo", str(error.problem)) from None
        return plan or structs.replace(branch.plan, operations=branch.plan.operations | {COMPENSATE: None})

    def _resolve_doubt(self, branch: Branch) -> None:
        """Resend a task in doubt if it has a compensation and the flow has no result for it. Otherwise it is stuck."""
        progress = branch.progress
        can_ask = "turn" not in notes_of(branch) and progress.error_code != BAD_CONTEXT
        if can_ask and compensator_of(self._replay.flow.calls[branch.name]):
            self._record.ask_again(branch)
        else:
            self._replay.task_to_undo(branch)
            self._record.hold(branch, COMPENSATE, _IN_DOUBT)

    def _is_unfinished_method(self, branch: Branch) -> bool:
        progress = branch.progress
        has_barrier = progress.gives_receipts or not branch.plan.is_local  # A plain object gives no receipts.
        if has_barrier or progress.outcome is Outcome.DONE or result_of(branch).error is None:
            return False
        return progress.unanswered and not calls.copes_with_unfinished(self._record, branch)

    def _has_effect(self, task: Task, branch: Branch) -> bool:
        state, answer = task.visit.state, result_of(branch)
        is_done = answer.error is None or branch.progress.outcome is Outcome.DONE
        if owner_of(task) is not task:
            return self._sends_for_sub_machine(task)
        if state.compensation is not None:
            return task.status is not Status.FAILED
        if state.is_update:
            return task.status is not Status.FAILED and (is_done or answer.in_doubt)
        if not is_done or (answer.error is None and task.status is Status.FAILED and not task.fault):
            return False
        was_in_doubt = "turn" not in notes_of(branch) or answer.error is not None
        return effects.is_final(task) if was_in_doubt else effects.is_left_behind(task, self._replay.flow)

    def _sends_for_sub_machine(self, task: Task) -> bool:
        """Whether this task's branch carries the one compensation of its sub-machine. Raises `CannotCompensate`.

        The first task that succeeded carries it, since a barrier skips the compensation of a task that did not.
        """
        owner, branches = owner_of(task), self._record.transaction.branches
        tasks = [one for one in calls_within(owner) if one.name in branches and owner_of(one) is owner]
        tasks = [one for one in tasks if not branches[one.name].plan.is_wait]
        tasks = [one for one in tasks if not one.visit.state.is_harmless] or tasks
        if task not in tasks:
            return False
        for one in tasks:
            progress = branches[one.name].progress
            if one.status is None and progress.started_at is not None:
                if task.status is Status.FAILED:
                    return False
                raise CannotCompensate("in doubt", f"{one.name} had no result when {owner.name} was to be compensated")
            is_done = progress.outcome is Outcome.DONE or result_of(branches[one.name]).error is None
            if is_done and (one.status is not Status.FAILED or one.error or one.fault):
                return one is task
        return task is next((one for one in tasks if one.status is Status.UNKNOWN), None)

    def _compensating_plan(self, task: Task, branch: Branch) -> Plan | None:
        """Build the compensation, or return None if the flow has made that call itself. Raises `CannotCompensate`."""
        if (compensator := compensator_of(task)) is None:
            raise _no_compensation(task)
        # A task that failed has no Output to read, but its compensation must still be sent.
        lenient = result_of(branch).error is not None and branch.progress.outcome is not Outcome.DONE
        inputs_taken = notes_of(branch).get("inputs", 0)
        try:
            body = compensation_body(task, compensator, self._replay.flow.seed, inputs_taken, lenient)
        except ExpressionError as error:
            raise CannotCompensate("bad input", f"Input of {compensator.name}: {error}") from None
        return None if self._is_undone_by_flow(task, body) else plans.with_compensation_body(branch.plan, task, body)

    def _is_undone_by_flow(self, task: Task, body: bytes) -> bool:
        flow, branches = self._replay.flow, self._record.transaction.branches
        repeats = [
            repeat
            for repeat in effects.repeats_of_compensation(task, body, flow)
            if (branch := branches.get(repeat.name)) and (branch.progress.unanswered or notes_of(branch).get("done"))
        ]
        if not repeats:
            return False
        is_certain = len(repeats) == 1 and repeats[0].body == body and repeats[0].status is Status.SUCCEEDED
        is_certain = is_certain and result_of(branches[repeats[0].name]).error is None
        if is_certain and effects.has_unshared_compensation(task, flow):
            return True
        raise CannotCompensate("in doubt", f"the task {repeats[0].name} may have undone it already, by the same method")


def _no_compensation(task: Task) -> CannotCompensate:
    state = task.visit.state
    if state.is_update:
        return CannotCompensate("cannot be undone", f"{state.name} changes data and has no CompensateState")
    return CannotCompensate("cannot be undone", f"{state.name} is done and has no CompensateState. {HARMLESS_ADVICE}")
