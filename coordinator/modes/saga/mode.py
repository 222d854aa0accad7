"""A saga: run each step once the steps that it comes after are done; on a failure, compensate in reverse.

A pivot that is done commits the saga, and the remaining steps are then repeated until they are done. While a pivot or a
final step is in doubt, the saga cannot abort. Once a final step is done, it does not abort by itself.
"""

from collections import defaultdict

from msgspec import Raw, structs

from coordinator.core import calls, doubt
from coordinator.core.commands import Abort, Command
from coordinator.core.events import ErrorKind, Reply, Source
from coordinator.core.expressions import ExpressionError
from coordinator.core.mode import Mode
from coordinator.core.model import Branch, Problem, Reason, Transaction
from coordinator.core.transitions import BranchState, State
from coordinator.core.work import Work
from coordinator.modes.saga import effects, inputs
from tcc.errors import RequestError
from tcc.protocol import ACTION, ALREADY_RAN, MAX_TOTAL_BYTES, Outcome

STEPS_PER_TURN = 30_000  # After this much work on inputs, other transactions get their turn.


class Saga(Mode):
    keeps_final_steps = True  # A final step that is done blocks an abort.

    def __init__(self, transaction: Transaction) -> None:
        super().__init__(transaction)
        branches, done = transaction.branches, Outcome.DONE
        steps = {name: step for name, step in branches.items() if name[0] != "@" and step.progress.outcome is not done}
        self._pivot: Branch | None = None
        self._final = effects.final_steps(transaction) if transaction.state is not State.COMMITTING else {}
        self._has_step_timeouts = False
        # For each step that is not done: how many of the steps it depends on are not done either.
        self._unmet: dict[str, int] = {}
        self._dependants: defaultdict[str, list[Branch]] = defaultdict(list)
        self._ready: list[Branch] = []
        for name, step in steps.items():
            plan, unmet = step.plan, 0
            for earlier in plan.after:
                if earlier in steps:
                    unmet += 1
                    self._dependants[earlier].append(step)
            self._unmet[name] = unmet
            if not unmet and step.progress.operation is None:
                self._ready.append(step)
            if plan.pivot:
                self._pivot = step
            if plan.timeout:
                self._has_step_timeouts = True

    def advance(self) -> None:
        record, transaction = self.record, self.transaction
        if transaction.held_reason is not None and not self._step_in_doubt():
            if self._final_step_done():
                record.update(held_reason=None)
            else:
                self.abort(transaction.held_reason)
        if transaction.forward and record.is_undecided:
            record.commit()
        self._start_ready()
        if not self._unmet and record.is_undecided:
            record.commit()
        if not self._unmet if transaction.state is State.COMMITTING else record.unwind(self._compensate):
            record.finish()

    def review(self, step: Branch, operation: str, reply: Reply) -> Reply:
        if reply.changes is not None and step.progress.operation == ACTION:
            progress = self.record.edit(step)
            progress.data = (progress.data or {}) | reply.changes
            if reply.error is ErrorKind.BAD_RESULT:  # It did return, and its compensation may need the result.
                progress.result = reply.result
        return reply

    def on_reply(self, step: Branch, reply: Reply) -> None:
        record = self.record
        if self.transaction.state is State.ABORTING:
            calls.after_decision(record, step, reply)
        elif reply.outcome is Outcome.DONE:
            record.succeed(step, reply)
            self._release_dependants(step)
        elif record.is_undecided and self._gives_up(step, reply):
            reason = calls.give_up(record, step, reply)
            self._fail(
                step, structs.replace(reason, code=reply.code) if step.plan.is_function and reply.code else reason
            )
        else:
            calls.retry_later(record, step, reply, advice=self._advice(step))

    def deadline(self) -> float | None:
        if not self._unmet or (self.record.stuck and self._blocking_step()):
            return None
        if not self._has_step_timeouts:
            return self.transaction.deadline
        deadlines = [deadline for deadline, _ in self._step_deadlines()]
        return min(filter(None, (*deadlines, self.transaction.deadline)), default=None)

    def on_timeout(self) -> None:
        record = self.record
        if self._blocking_step():
            for step in record.under_way():
                record.mark_stuck(step, self._advice(step))
        elif late := next((step for deadline, step in self._step_deadlines() if deadline <= record.now), None):
            self.abort(Reason(late.name, "timeout", f"the step was not done within {late.plan.timeout:g} s"))
        else:
            self.abort(calls.timeout_reason(record))

    def abort(self, reason: Reason) -> None:
        for step in list(self.record.stuck.values()):
            progress = step.progress
            # It was refused while the saga could not abort. Any other open step ends as unknown.
            if progress.needs_operator and progress.outcome is Outcome.REFUSED and not progress.unanswered:
                self.record.give_up(step, Outcome.REFUSED)
        super().abort(reason)

    def on_command(self, command: Command) -> None:
        if isinstance(command, Abort) and self.record.is_undecided and (step := self._step_in_doubt()):
            detail = f"{step.name!r} is a pivot or has no compensation, and may have taken effect"
            raise RequestError(409, "pivot_in_doubt", f"{detail}; wait, or `complete` it")
        super().on_command(command)

    def _start_ready(self) -> None:
        transaction, spent = self.transaction, 0
        self.has_more_work = False
        while self._ready and transaction.state is not State.ABORTING and transaction.held_reason is None:
            ready, self._ready = self._ready, []
            for position, step in enumerate(ready):
                if spent > STEPS_PER_TURN and transaction.reason is None:
                    self._ready += ready[position:]
                    self.has_more_work = transaction.held_reason is None
                    return
                if transaction.reason is None:  # An earlier one may have aborted the saga.
                    self._start(step, work := Work())
                    spent += work.steps

    def _start(self, step: Branch, work: Work) -> None:
        record = self.record
        progress = record.edit(step)
        progress.outcome = None
        if step.plan.inputs and not progress.body:
            try:
                progress.body = self._body_for(step, work)
            except ExpressionError as error:
                self._fail_input(step, error)
                return
        if calls.cannot_repeat(record, step):
            record.hold(step, ACTION, doubt.not_repeated(ACTION, progress.last_error, is_first_phase=True))
        else:
            record.begin(step, ACTION)

    def _fail_input(self, step: Branch, error: ExpressionError) -> None:
        if self.record.is_undecided:
            self.record.note_problem(step, Problem("bad input", str(error)))
            self._fail(step, Reason(step.name, "bad_input", str(error)))
        else:
            remedy = "do the step by hand, then `complete` it with its result"
            self.record.hold(step, ACTION, Problem("bad input", f"{error}; {remedy}"))

    def _scope(self, step: Branch, work: Work) -> inputs.Scope:
        return inputs.Scope(step.plan, self.transaction.branches, work)

    def _body_for(self, step: Branch, work: Work) -> Raw:
        body = self._scope(step, work).body(step.plan)
        if not self.record.has_room_for(len(body)):
            raise ExpressionError(f"the saga's payloads and inputs would pass {MAX_TOTAL_BYTES} bytes in all")
        self.record.payload_bytes += len(body)
        return body

    def _release_dependants(self, step: Branch) -> None:
        unmet = self._unmet
        del unmet[step.plan.name]
        for dependant in self._dependants.pop(step.plan.name, ()):
            unmet[dependant.plan.name] -= 1
            if not unmet[dependant.plan.name]:
                self._ready.append(dependant)
        if step.plan.pivot and self.record.is_undecided and step.progress.state is not BranchState.SKIPPED:
            self.record.commit()

    def _gives_up(self, step: Branch, reply: Reply) -> bool:
        """Whether this reply, which is not `done`, fails a step of an undecided saga."""
        plan, progress = step.plan, step.progress
        if reply.outcome is Outcome.REFUSED:
            must_be_sure = (plan.pivot or step.name in self._final) and reply.source is Source.CALL
            return not (must_be_sure and effects.may_take_effect_later(step))
        if plan.pivot:
            return False
        if reply.error is ErrorKind.RAISED:  # A function that raised is called again only if its step asks for that.
            return plan.retry is None or progress.failures >= plan.retry.attempts
        if progress.unanswered and effects.is_irreversible(step):
            return False
        is_exhausted = calls.has_no_attempts_left(self.record, step, reply) and not self._final_step_done()
        return is_exhausted or calls.cannot_repeat(self.record, step)

    def _fail(self, step: Branch, reason: Reason) -> None:
        aborts_at_once = step.plan.is_function and not step.plan.harmless
        if self._pivot_in_doubt() or (not aborts_at_once and self._step_in_doubt()):
            # The outcome of the step in doubt decides. If that step is done, this one is retried.
            self.record.update(held_reason=self.transaction.held_reason or reason)
            self._ready.append(step)
        elif not aborts_at_once and (done := self._final_step_done()) and reason.code != ALREADY_RAN:
            self.record.hold(step, ACTION, doubt.cannot_abort(reason.message, done.name))
        else:
            self.abort(reason)

    def _compensate(self, step: Branch) -> bool:
        is_final = step.name in self._final and (self.keeps_final_steps or step.progress.outcome is not Outcome.DONE)
        return calls.undo(self.record, step, effects.left_behind(step, is_final))

    def _advice(self, step: Branch) -> str | None:
        """Explain why a stuck step is still retried."""
        blocker = self._blocking_step() if self.record.is_undecided else None
        if blocker is not None and blocker is not step:
            return doubt.not_given_up(blocker.name)
        return doubt.ASKED_AGAIN if blocker or (step.progress.unanswered and effects.is_irreversible(step)) else None

    def _blocking_step(self) -> Branch | None:
        """Find a step that prevents the saga from aborting by itself."""
        return self._step_in_doubt() or self._final_step_done()

    def _step_in_doubt(self) -> Branch | None:
        """Find a step whose outcome must be known before the saga may abort."""
        return self._pivot_in_doubt() or next(filter(effects.is_in_doubt, self._final.values()), None)

    def _pivot_in_doubt(self) -> Branch | None:
        pivot = self._pivot
        return pivot if pivot and pivot.progress.operation == ACTION and pivot.progress.started_at is not None else None

    def _final_step_done(self) -> Branch | None:
        done = (step for step in self._final.values() if step.progress.outcome is Outcome.DONE)
        return next(done, None) if self.keeps_final_steps else None

    def _step_deadlines(self) -> list[tuple[float, Branch]]:
        if not self._has_step_timeouts:
            return []
        return [
            (step.progress.started_at + step.plan.timeout, step)
            for step in self.record.under_way()
            if step.plan.timeout and step.progress.started_at is not None
        ]
