"""A saga that has an input, waits, conditions or loops. Other sagas never run this code."""

from collections import deque

from coordinator.core import calls, links, operations, signals, transitions, waits
from coordinator.core.commands import Command, Complete, RetryNow, Signal
from coordinator.core.events import Reply
from coordinator.core.expressions import ExpressionError
from coordinator.core.model import EMPTY_OBJECT, Branch, Plan, Problem, Reason, Transaction
from coordinator.core.transitions import ABORT_DECIDED, BranchState, State
from coordinator.core.work import Work
from coordinator.modes.saga import functions, inputs, loops
from coordinator.modes.saga.inputs import Scope
from coordinator.modes.saga.mode import Saga
from tcc import exact_json
from tcc.protocol import ACTION, Outcome

_CANNOT_ABORT = "the saga can no longer abort by itself, so it waits on; send the signal, or `complete` the step"
_REFUSAL = "refused"
_REFUSED = "the saga can no longer abort; `complete` the step to go on"


class LongSaga(Saga):
    def __init__(self, transaction: Transaction) -> None:
        super().__init__(transaction)
        self._signals = {signal.plan.signal: signal for signal in signals.received(transaction)}
        self._queues = loops.queues(transaction)
        queued = {element.name for queue in self._queues.values() for element in queue}
        self._ready = [step for step in self._ready if step.name not in queued]
        self._final = {
            step.name: step
            for step in transaction.user_branches()
            if (step.plan.parent or step.name) in self._final and step.progress.state is not BranchState.SKIPPED
        }
        # A loop has no effect of its own. Its elements take its place once they exist.
        self._final_loops = {name for name, step in self._final.items() if step.plan.for_each}
        for name in self._final_loops:
            del self._final[name]

    def advance(self) -> None:
        self._deliver_signals()
        for step in waits.expired(self.record):
            self._end_wait(step, waits.reply_at_end(step))
        super().advance()
        if self.transaction.state is State.ABORTED:
            loops.note_abort(self.record)

    def on_reply(self, step: Branch, reply: Reply) -> None:
        waits.note_reply(self.record, step)
        super().on_reply(step, reply)

    def on_timeout(self) -> None:
        self._deliver_signals()  # One that was stored has won.
        if self.record.is_undecided and (deadline := self.deadline()) is not None and deadline <= self.record.now:
            super().on_timeout()

    def abort(self, reason: Reason) -> None:
        step = self.transaction.branches.get(reason.branch or "")
        if reason.code == "timeout" and step and step.plan.signal and waits.has_expired(self.record, step):
            reason = Reason(step.name, "timeout", waits.reply_at_end(step).message or reason.message)
        waits.stop_all(self.record, reason)
        super().abort(reason)

    def on_command(self, command: Command) -> None:
        if isinstance(command, Signal):
            self._signal(command)
            return
        forced = self.record.stuck.get(command.force or "") if isinstance(command, RetryNow) else None
        if forced and forced.plan.for_each:
            raise operations.nothing_to_send(forced)
        super().on_command(waits.completion(self.record, command) if isinstance(command, Complete) else command)

    def signal_names(self) -> set[str]:
        return {step.plan.signal for step in self.transaction.user_branches() if step.plan.signal}

    def undo_plan(self, step: Branch) -> Plan:
        return loops.without_compensation(step.plan) if step.plan.for_each and step.progress.started_at else step.plan

    def _signal(self, command: Signal) -> None:
        transaction = self.transaction
        if not (steps := signals.waits_for(transaction, command.name)):
            raise signals.unknown(command, self.signal_names())
        if signals.is_repeat(transaction, command):
            return
        if command.name in self._signals:
            raise signals.conflict(command)
        if transaction.state in ABORT_DECIDED or all(step.progress.outcome is not None for step in steps):
            raise signals.too_late(transaction, command.name)
        self._signals[command.name] = signals.keep(self.record, command)
        if not (transaction.inquiry and transaction.inquiry.is_open):
            self._deliver_signals()

    def _deliver_signals(self) -> None:
        for step in [step for step in self.record.waiting.values() if step.plan.signal in self._signals]:
            if waits.is_open(step) and step.progress.error_kind != _REFUSAL:
                self._end_wait(step, signals.as_reply(self._signals[step.plan.signal]))

    def _start(self, step: Branch, work: Work) -> None:
        plan, progress = step.plan, step.progress
        try:
            if plan.for_each and progress.state is BranchState.RUNNING:
                self._join(step)
            elif plan.when and progress.started_at is None and not self._scope(step, work).holds(plan.when):
                self._skip(step)
            elif plan.for_each:
                self._expand(step, self._scope(step, work))
            elif plan.is_wait:
                self._begin_wait(step)
            else:
                super()._start(step, work)
        except ExpressionError as error:
            self._fail_input(step, error)

    def _skip(self, step: Branch) -> None:
        self.record.end(step, transitions.SKIP)
        step.progress.outcome = Outcome.DONE
        self._final.pop(step.name, None)
        self._release_dependants(step)

    def _begin_wait(self, step: Branch) -> None:
        self.record.edit(step).outcome = None
        waits.begin(self.record, step)
        if signal := self._signals.get(step.plan.signal):
            self._end_wait(step, signals.as_reply(signal))
        elif waits.has_expired(self.record, step):
            self._end_wait(step, waits.reply_at_end(step))

    def _end_wait(self, step: Branch, reply: Reply) -> None:
        record = self.record
        if reply.outcome is Outcome.DONE:
            self.on_reply(step, reply)
        elif reply.code == "timeout":  # It aborts through `on_timeout`, unless something forbids that.
            record.wait(step, None)
            if not record.is_undecided or self._blocking_step():
                record.hold(step, ACTION, Problem("overdue", f"{reply.message}; {_CANNOT_ABORT}"))
        elif record.is_undecided:
            waits.note_reply(record, step)
            step.progress.last_error = reply.message
            self._fail(step, calls.give_up(record, step, reply))
        else:
            record.hold(step, ACTION, Problem(_REFUSAL, f"{reply.message}; {_REFUSED}"))

    def _expand(self, step: Branch, scope: Scope) -> None:
        elements, width = loops.expand(self.record, step, scope), loops.width(step.plan)
        self._unmet[step.name] = len(elements)
        for element in elements:
            self._unmet[element.name] = 0
            self._dependants[element.name].append(step)
            if step.name in self._final_loops:
                self._final[element.name] = element
        self._queues[step.name] = deque(elements[width:])
        self._ready += elements[:width] or [step]

    def _join(self, step: Branch) -> None:
        self.record.edit(step).operation = ACTION
        self.on_reply(step, loops.joined(self.record, step))

    def _release_dependants(self, step: Branch) -> None:
        super()._release_dependants(step)
        if queue := self._queues.get(step.plan.parent or ""):
            # It takes this element's place, so the loop's limit holds for the compensations too.
            self.record.replan(successor := queue.popleft(), after=[step.name])
            self._ready.append(successor)

    def _compensate(self, step: Branch) -> bool:
        return not step.plan.for_each and super()._compensate(step)

    def _step_deadlines(self) -> list[tuple[float, Branch]]:
        return [(deadline, step) for deadline, step in super()._step_deadlines() if not step.plan.continues]

    def _scope(self, step: Branch, work: Work) -> Scope:
        return Scope(step.plan, self.transaction.branches, work, self._given)

    def _given(self, name: str, plan: Plan) -> bytes:
        """Returns, as JSON, a value that expressions can read and that is not a step's result."""
        transaction = self.transaction
        if name == inputs.INPUT:
            return bytes(transaction.input or functions.input_of(transaction.branches) or EMPTY_OBJECT)
        if name == inputs.LINK:
            return exact_json.dumps(self._link(links.STEP, plan.name))
        return exact_json.dumps({signal: self._link(links.SIGNAL, signal) for signal in self.signal_names()})

    def _link(self, kind: str, name: str) -> str:
        return f"{self.transaction.link_origin}{links.path_for(self.transaction, kind, name)}"
