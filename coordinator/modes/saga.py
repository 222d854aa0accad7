"""Run each step once the steps it depends on are done; on a failure, compensate in reverse."""

from collections import defaultdict

from msgspec import structs

from coordinator.modes import addresses, functions, inputs
from coordinator.modes.events import Replied, Reply
from coordinator.modes.record import Branch, Reason, State, Transaction
from coordinator.modes.rules import Rules
from tcc.errors import RequestError
from tcc.protocol import ACTION, COMPENSATE, Outcome


class SagaRules(Rules):
    forward = ACTION
    backward = COMPENSATE

    def __init__(self, transaction: Transaction) -> None:
        super().__init__(transaction)
        steps = {step.name: step for step in transaction.user_branches() if step.progress.outcome is not Outcome.DONE}
        self._pivot = next((step for step in steps.values() if step.plan.pivot), None)
        self._has_step_timeouts = any(step.plan.timeout for step in steps.values())
        # For each step that is not done: how many of the steps it depends on are not done either.
        self._unmet: dict[str, int] = {}
        self._dependants: defaultdict[str, list[Branch]] = defaultdict(list)
        self._ready: list[Branch] = []
        for step in steps.values():
            unmet = [name for name in step.plan.after if name in steps]
            self._unmet[step.name] = len(unmet)
            for name in unmet:
                self._dependants[name].append(step)
            if not unmet and step.progress.operation is None:
                self._ready.append(step)

    def advance(self) -> None:
        transaction = self.transaction
        if transaction.held_reason is not None:
            return
        if transaction.forward and transaction.state is State.RUNNING:
            self.commit()
        ready, self._ready = self._ready, []
        for step in ready:
            if transaction.state is not State.ABORTING:
                self._start(step)
        if not self._unmet:
            if transaction.state is State.RUNNING:
                self.commit()
            self.finish()

    def succeeded(self, branch: Branch, reply: Reply) -> None:
        del self._unmet[branch.name]
        for step in self._dependants.pop(branch.name, ()):
            self._unmet[step.name] -= 1
            if not self._unmet[step.name]:
                self._ready.append(step)
        if branch.plan.pivot and self.transaction.state is State.RUNNING:
            self.commit()

    def replied(self, event: Replied) -> None:
        step = self.transaction.branches.get(event.branch)
        if step and event.reply.status == functions.REPORT_STATUS and functions.is_function(step.plan):
            reply, changes = functions.read_report(event.reply)
            event = structs.replace(event, reply=reply)
            if step.progress.operation == ACTION:
                step.progress.data = (step.progress.data or {}) | changes
                if reply.code == functions.BAD_CONTEXT:  # It did return, and its compensation may need the result.
                    step.progress.result = reply.result
                self.calls.changed.add(step.name)
        super().replied(event)

    def failed(self, branch: Branch, reason: Reason) -> None:
        if functions.is_function(branch.plan) and branch.progress.error_code:
            reason = structs.replace(reason, code=branch.progress.error_code)
        if self._pivot_in_doubt():
            # The pivot's answer decides. If it is done, this step is retried like any other after it.
            self.transaction.held_reason = self.transaction.held_reason or reason
            self.head_changed = True
            self._ready.append(branch)
        else:
            self.abort(reason)

    def gives_up(self, branch: Branch, reply: Reply) -> bool:
        if branch.plan.pivot:
            return reply.outcome is Outcome.REFUSED and not _may_take_effect_later(branch)
        # A function that raised is called again only if its step asks for that.
        is_final = _has_raised(reply) and (branch.plan.retry is None or reply.code == functions.BAD_CONTEXT)
        return is_final or super().gives_up(branch, reply)

    def retry_later(self, branch: Branch, reply: Reply) -> None:
        if _has_raised(reply) and reply.code == functions.BAD_CONTEXT:
            self.hold_for_operator(branch)  # The function did its work, and would do it again at every retry.
        else:
            super().retry_later(branch, reply)
            if reply.outcome is Outcome.REFUSED:
                self.calls.mark_stuck(branch)

    def undo(self, branch: Branch) -> bool:
        # No barrier stands before a function, to make the compensation of nothing an empty one.
        if functions.is_function(branch.plan) and not functions.may_have_acted(branch):
            return False
        return super().undo(branch)

    def check_abortable(self) -> None:
        if self._pivot_in_doubt():
            raise RequestError(409, "pivot_in_doubt", "the pivot may have taken effect; only its answer can decide")

    def deadline(self) -> float | None:
        if self._pivot_in_doubt():
            return None
        deadlines = [deadline for deadline, _ in self._step_deadlines()]
        if self.transaction.deadline is not None:
            deadlines.append(self.transaction.deadline)
        return min(deadlines, default=None)

    def expire(self) -> None:
        for deadline, step in self._step_deadlines():
            if deadline <= self.now:
                self.abort(Reason(step.name, "timeout", f"the step was not done within {step.plan.timeout:g} s"))
                return
        super().expire()

    def _step_deadlines(self) -> list[tuple[float, Branch]]:
        if not self._has_step_timeouts:
            return []
        return [
            (step.progress.started_at + step.plan.timeout, step)
            for step in self.calls.under_way()
            if step.plan.timeout and step.progress.started_at is not None
        ]

    def _pivot_in_doubt(self) -> bool:
        pivot = self._pivot
        return pivot is not None and pivot.progress.operation == ACTION and pivot.progress.started_at is not None

    def _start(self, step: Branch) -> None:
        progress = step.progress
        progress.outcome = None
        if step.plan.inputs and not progress.body:
            try:
                progress.body = inputs.body_for(step.plan, self.transaction.branches)
            except inputs.InputError as error:
                progress.last_error = f"bad input: {error}"
                if self.transaction.state is State.RUNNING:
                    self.failed(step, Reason(step.name, "bad_input", str(error)))
                else:
                    self.hold_for_operator(step)
                return
        if self.cannot_repeat(step):
            self.hold_for_operator(step)
        else:
            self.begin(step, ACTION)


def _may_take_effect_later(step: Branch) -> bool:
    """A barrier keeps no refusals. Only a compensation turns away an earlier send that is still on its way."""
    is_unguarded = not addresses.has_call(step.plan, COMPENSATE) or addresses.is_foreign(step.plan, ACTION)
    return step.progress.in_transit and is_unguarded and not functions.is_function(step.plan)


def _has_raised(reply: Reply) -> bool:
    """Only a function's report has a code and no status."""
    return reply.outcome is Outcome.UNKNOWN and reply.status is None and reply.code is not None
