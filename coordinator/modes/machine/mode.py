"""The `machine` mode: each service task of the flow is a branch, which it shares with its compensation."""

from collections.abc import Callable

from msgspec import structs

from coordinator.core import calls, doubt, operations, transitions, waits
from coordinator.core.commands import Abort, Command, Complete, RetryNow, Signal
from coordinator.core.events import ErrorKind, Reply, Source
from coordinator.core.mode import Mode
from coordinator.core.model import ABSENT, Branch, Plan, Problem, Reason, Transaction
from coordinator.core.transitions import State
from coordinator.modes.machine import effects, journal, plans, retries, timeouts, view
from coordinator.modes.machine.compensation import checked_reply, compensator_of, owner_of
from coordinator.modes.machine.definition import State as MachineState
from coordinator.modes.machine.definition import Status
from coordinator.modes.machine.journal import notes_of, result_of
from coordinator.modes.machine.recovery import ForwardRecovery
from coordinator.modes.machine.replay import Replay
from coordinator.modes.machine.undoing import HARMLESS_ADVICE, Undoing
from coordinator.modes.machine.waiting import Waiting
from tcc.errors import RequestError
from tcc.protocol import ACTION, ALREADY_RAN, COMPENSATE, Outcome

_OVERDUE = (
    "the time is up, but a task with no CompensateState may have taken effect, so this one is not given up; wait, or"
    " `complete` it"
)


class MachineMode(Mode):
    has_own_undo_body = True

    def __init__(self, transaction: Transaction) -> None:
        super().__init__(transaction)
        self._replay = Replay(transaction)
        if transaction.name is None:  # The first release kept it only with the definitions.
            instance = self._replay.instance
            transaction.name, transaction.version = instance.machine, instance.versions[instance.machine].number
        self._undoing = Undoing(self.record, self._replay)
        self._recovery = ForwardRecovery(self.record, self._replay)
        self._waiting = Waiting(self.record, self._replay)
        self._has_timers = any(branch.plan.is_wait or branch.plan.timeout for branch in transaction.user_branches())

    def advance(self) -> None:
        if self.record.is_undecided:
            self._go_forward()
        self._end_waits(self._waiting.next_to_end)
        if self.record.unwind(self._undoing.undo):
            # After a CompensationTrigger, the rest of the flow runs before the end.
            flow = self._replay.flow
            flow.proceed_after_compensation()
            self._start_launched()
            if not (flow.is_past_trigger and flow.root.status is None):
                self.record.finish()

    def review(self, branch: Branch, operation: str, reply: Reply) -> Reply:
        task = self._replay.flow.calls[branch.name]
        if operation == COMPENSATE:
            answer = result_of(branch)
            may_be_empty = answer.error is not None and (reply.has_receipt or not answer.in_doubt)
            return checked_reply(reply, compensator_of(task), may_be_empty)
        if branch.progress.operation == ACTION:
            self.record.edit(branch)
            journal.note_doubt(branch, reply, effects.is_final(task))
        return reply

    def on_reply(self, branch: Branch, reply: Reply) -> None:
        record, is_action = self.record, branch.progress.operation == ACTION
        waits.note_reply(record, branch)
        if reply.source is Source.COMPLETE and branch.progress.state in transitions.UNDOING:
            self._undoing.settle(branch, reply)
        elif reply.outcome is Outcome.DONE:
            self._succeed(branch, reply)
        elif record.is_overtaken(branch):
            calls.give_up(record, branch, reply)
        elif is_action and self._gives_up(branch, reply):
            self._fail(branch, reply)
        elif is_action and self._undoing.must_be_answered(branch) and self._raised_with_no_retry(branch, reply):
            detail = f"the method broke off ({branch.progress.last_error}); {doubt.FIND_OUT}"
            record.hold(branch, ACTION, Problem("in doubt", detail))
        else:
            delay = retries.take_delay(self._state_called(branch), branch, reply)
            calls.retry_later(record, branch, reply, delay, self._advice(branch))

    def deadline(self) -> float | None:
        if not self._has_timers:
            return self._own_deadline()
        of_tasks = [at for at, _ in timeouts.deadlines(self.record, self._undoing.must_be_answered)]
        return min(filter(None, (*of_tasks, self._own_deadline())), default=None)

    def _own_deadline(self) -> float | None:
        deadline, replay = self.transaction.deadline, self._replay
        has_ended = replay.newest is not None and replay.flow.root.status is not None
        if deadline is None or replay.recovers_forward or has_ended:
            return None
        return None if self.record.stuck and self._cannot_time_out() else deadline

    def on_timeout(self) -> None:
        record = self.record
        self._end_waits(self._waiting.next_signalled)  # A signal that was stored has won.
        for at, task in timeouts.deadlines(record, self._undoing.must_be_answered):
            if at <= record.now and record.is_undecided:
                self._time_out(task)
        if not record.is_undecided or (deadline := self._own_deadline()) is None or deadline > record.now:
            return
        if self._cannot_time_out():
            for branch in self.record.under_way():
                self.record.mark_stuck(branch, self._advice(branch))
        else:
            self.abort(calls.timeout_reason(self.record))

    def abort(self, reason: Reason) -> None:
        self._start_launched()
        waits.stop_all(self.record, reason)
        for branch in self.record.waiting.values():
            if branch.progress.queued and not branch.progress.closed:
                notes_of(branch)["silent"] = True
        self.record.abort(reason, self._undoing.must_hear)

    def on_command(self, command: Command) -> None:
        if isinstance(command, Abort) and self.record.is_undecided and (branch := self._irreversible_call()):
            detail = f"{branch.name!r} has no CompensateState and may have taken effect; wait, or `complete` it"
            raise RequestError(409, "pivot_in_doubt", f"{detail}. {HARMLESS_ADVICE}")
        if isinstance(command, RetryNow) and not self.record.is_settled:
            self._retry_now(command)
        elif isinstance(command, Signal):
            self._waiting.keep(command)
        else:
            super().on_command(waits.completion(self.record, command) if isinstance(command, Complete) else command)

    def signal_names(self) -> set[str]:
        return self._waiting.signal_names()

    def undo_plan(self, branch: Branch) -> Plan:
        return self._undoing.linked_plan(branch)

    def future_urls(self) -> list[str]:
        return [url for version in self._replay.instance.versions.values() for url in version.machine.services.values()]

    def describe(self, detailed: bool) -> dict[str, object]:
        return {"machine": view.describe(self._replay, self.transaction, detailed)}

    def _end_waits(self, find_next: Callable[[], tuple[Branch, Reply] | None]) -> None:
        while self._has_timers and self.record.is_undecided and (ending := find_next()):
            self.on_reply(*ending)
            if self.record.is_undecided:
                self._go_forward()

    def _go_forward(self) -> None:
        self._start_launched()
        flow = self._replay.flow
        if flow.trigger is not None:
            self.abort(view.reason(flow.trigger))
        elif flow.root.status is Status.SUCCEEDED:
            self.record.commit()
            self.record.finish()
        elif flow.root.status is not None and self._replay.recovers_forward:
            self._recovery.call_again(flow.root.status)
            self._start_launched()
        elif flow.root.status is not None:
            self.abort(view.reason(flow.root))

    def _start_launched(self) -> None:
        if not self.record.holds_locks():  # An abort or replacement input may come while the machine waits for them.
            return
        replay, flow = self._replay, self._replay.flow
        launched, flow.launched = flow.launched, []
        for task in launched:
            is_detached = task.visit.state.is_async or self.transaction.state is State.ABORTING
            branch = self.record.add(plans.plan_for(task, None if is_detached else replay.newest))
            if is_detached:
                branch.progress.closed = notes_of(branch)["detached"] = True
            else:
                replay.newest = task.name
            if (compensator := compensator_of(task)) and (compensator.statuses or compensator.retries):
                notes_of(branch)["judged_by"] = (owner_of(task).visit.run.machine.name, compensator.name)
            if flow.inputs_taken:
                notes_of(branch)["inputs"] = flow.inputs_taken
            self._begin(branch)

    def _begin(self, branch: Branch) -> None:
        plan = branch.plan
        self._has_timers = self._has_timers or plan.is_wait or plan.timeout is not None
        if plan.is_wait:
            waits.begin(self.record, branch)
            return
        if plan.timeout:
            plan.call_timeout = min(plan.timeout, self.transaction.call_timeout)
        self.record.begin(branch, ACTION)

    def _time_out(self, branch: Branch) -> None:
        timeouts.note_silence(self.record, branch)
        if self._undoing.must_be_answered(branch):
            self.record.mark_stuck(branch, timeouts.NOT_GIVEN_UP)
        else:
            journal.note_failure(branch, reply := timeouts.failure(branch))
            if branch.progress.last_error is None:  # No call was made, as while its host is paused.
                self.record.note_problem(branch, Problem("timeout", reply.message))
            self._fail(branch, reply)

    def _succeed(self, branch: Branch, reply: Reply) -> None:
        operation, compensator = branch.progress.operation, self._state_called(branch)
        self.record.succeed(branch, reply)
        if operation == ACTION:
            journal.note_success(branch, reply)
            self._hand_to_flow(branch)
        elif reply.result and compensator is not None and compensator.outputs:
            notes_of(branch)["undone"] = bytes(reply.result).decode()
            self._replay.take_compensation_output(branch)

    def _gives_up(self, branch: Branch, reply: Reply) -> bool:
        if reply.outcome is Outcome.PENDING:
            return False
        journal.note_failure(branch, reply)
        if reply.source is Source.COMPLETE or reply.code == ALREADY_RAN:
            return True
        if self._undoing.must_be_answered(branch):
            return False
        if (are_exhausted := retries.are_exhausted(self._state_called(branch), branch, reply)) is not None:
            return are_exhausted
        # A Python method that has raised may have done half its work, and has no barrier to make a repeat safe.
        has_raised = branch.plan.is_local and reply.error in (ErrorKind.RAISED, ErrorKind.SERVER)
        return has_raised or reply.outcome is Outcome.REFUSED or calls.has_no_attempts_left(self.record, branch, reply)

    def _fail(self, branch: Branch, reply: Reply) -> None:
        if reply.outcome is Outcome.REFUSED and self.record.is_undecided:
            notes_of(branch)["silent"] = False
        reason = calls.give_up(self.record, branch, reply)
        if reason.code == ALREADY_RAN and self.record.is_undecided and not branch.progress.closed:
            self.abort(reason)  # Neither a Catch nor a retry may do the earlier run's work by another way.
        else:
            self._hand_to_flow(branch)

    def _hand_to_flow(self, branch: Branch) -> None:
        if self._replay.flow.calls[branch.name].status is None and (self.record.is_undecided or branch.progress.closed):
            self._replay.answer(branch)
            self._abort_if_triggered()

    def _abort_if_triggered(self) -> None:
        """Abort at once if the flow has reached a trigger, because it takes no further results there."""
        if self._replay.flow.trigger is not None:
            self._go_forward()

    def _retry_now(self, command: RetryNow) -> None:
        if command.input:
            self._recovery.check_input(bytes(command.input))
        if command.force and _lacks_compensation_body(forced := operations.branch_named(self.record, command.force)):
            raise operations.nothing_to_send(forced)
        super().on_command(structs.replace(command, input=ABSENT, branches=None if command.input else command.branches))
        for repair in command.repairs:
            if repair.url and (task := self._replay.flow.calls.get(repair.branch)):
                branch = self.transaction.branches[repair.branch]
                self.record.replan(branch, operations=plans.moved(branch.plan, task, repair))
        if command.input:
            self._start_launched()
            self._recovery.replace_input(bytes(command.input))
            self._abort_if_triggered()

    def _raised_with_no_retry(self, branch: Branch, reply: Reply) -> bool:
        """Whether a plain method has raised, and no Retry rule says to repeat it."""
        are_exhausted = retries.are_exhausted(self._state_called(branch), branch, reply)
        return reply.error is ErrorKind.RAISED and are_exhausted is not False

    def _state_called(self, branch: Branch) -> MachineState | None:
        task = self._replay.flow.calls[branch.name]
        return task.visit.state if branch.progress.operation == ACTION else compensator_of(task)

    def _advice(self, branch: Branch) -> str | None:
        """Explain why a stuck task is still retried."""
        if branch.progress.operation == ACTION and self._undoing.must_be_answered(branch):
            is_irreversible = effects.cannot_be_undone(self._replay.flow.calls[branch.name])
            return f"{doubt.ASKED_AGAIN}. {HARMLESS_ADVICE}" if is_irreversible else doubt.ASKED_AGAIN
        deadline = self.transaction.deadline
        is_overdue = self.record.is_undecided and deadline is not None and deadline <= self.record.now
        return _OVERDUE if is_overdue and not self._replay.recovers_forward else None

    def _cannot_time_out(self) -> bool:
        return self._irreversible_call() is not None or effects.has_final_effect(self._replay.flow.root)

    def _irreversible_call(self) -> Branch | None:
        """Find a call in progress that may have taken effect and cannot be undone."""
        for branch in self.record.under_way():
            progress, task = branch.progress, self._replay.flow.calls.get(branch.name)
            may_have_acted = progress.sender or progress.queued or journal.is_in_doubt(branch)
            if may_have_acted and not progress.closed and task and effects.cannot_be_undone(task):
                return branch
        return None


def _lacks_compensation_body(branch: Branch) -> bool:
    """Whether the branch waits for an operator, and its compensation would be sent with the task's own body."""
    compensation, progress = branch.plan.operations.get(COMPENSATE), branch.progress
    return progress.needs_operator and progress.operation == COMPENSATE and not (compensation and compensation.body)
