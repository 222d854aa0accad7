"""The interpreter. It takes task results and decides which calls to make. It is deterministic, so it can replay."""

from typing import Any

from coordinator.modes.machine import data, verdicts
from coordinator.modes.machine.allowance import Allowance
from coordinator.modes.machine.compensation import owner_of
from coordinator.modes.machine.definition import Error, Kind, Machine, State, Status
from coordinator.modes.machine.expressions import ExpressionError
from coordinator.modes.machine.templates import Rendering
from coordinator.modes.machine.trace import Context, Run, Task, Visit, task_name
from coordinator.modes.machine.verdicts import TaskResult

MAX_VISITS = 1000  # Of one state in one run.
MAX_TASKS = 10_000
MAX_STATES_ENTERED = 50_000
MAX_DEPTH = 16
_STEPS_PER_TASK = 60  # To store its branch and make its call.


class Flow:
    def __init__(
        self, machines: dict[str, Machine], name: str, context: Context, seed: str, forward: bool, is_metered: bool
    ) -> None:
        self._allowance = Allowance(is_metered)
        self._meter = self._allowance.meter
        self._machines = machines
        self._forward = forward
        self._task_count = 0
        self.seed = seed
        self.calls: dict[str, Task] = {}  # The service tasks, in the order of their launch.
        self.launched: list[Task] = []  # Those among them that the mode has not started as branches yet.
        self.uncompensated_calls: dict[tuple[str, str], list[Task]] = {}  # By their address and method.
        self.latest_failure = -1  # The highest number of a call that failed.
        self._has_update = False
        self.path: list[tuple[Run, State, Visit | None]] = []
        self.choices_made: dict[int, int | None] = {}  # By position in the path. None if no choice held.
        self.inputs_taken = 0
        self.trigger: Run | None = None  # While set, the flow waits for the compensation.
        self.is_past_trigger = False
        self.root = Run(machines[name], context, None, 0, machines[name].start)
        self._drive(self.root)

    def answer(self, task: Task, answer: TaskResult) -> None:
        self._allowance.note_reply()
        task.status, task.fault = verdicts.task_status(task.visit.state, answer, self._meter)
        task.take_error(answer.error)
        self._finish(task, answer.result)
        if task.is_failure:
            self.latest_failure = max(self.latest_failure, task.number)
        self._drive_upwards(task.visit.run)

    def proceed_after_compensation(self) -> None:
        if (run := self.trigger) is None:
            return
        self.trigger, self.is_past_trigger = None, True
        self._meter.refill()
        inner = run
        while (caller := inner.caller) is not None:
            for sibling in caller.visit.tasks:
                if sibling.status is None and sibling is not caller:
                    sibling.status = Status.FAILED
                    self._finish(sibling, None)
            caller.visit.stopped = True
            inner = caller.visit.run
        self._pass_trigger(run)
        self._drive_upwards(run)

    def replace_input(self, values: Context) -> None:
        """Merge values into the context, like Seata's `forward`. A run that has ended resumes at its last task."""
        self._meter.refill()
        self._resume(self.root, values)
        self.inputs_taken += 1

    def failed_calls(self, run: Run) -> list[Task]:
        """List the calls that forward recovery repeats: those that did not succeed in the last task state."""
        found = []
        for task in run.visits[-1].tasks if run.visits else ():
            if task.status is not Status.SUCCEEDED or (task.error and task.is_failure):
                found += self.failed_calls(task.child) if task.child else [task] if task.body else []
        return found

    # From state to state.

    def _drive_upwards(self, run: Run) -> None:
        self._drive(run)
        while run.status is not None and run.caller is not None:
            self._return_from(run, run.caller)
            run = run.caller.visit.run
            self._drive(run)

    def _drive(self, run: Run) -> None:
        while run.status is None and self.trigger is None:
            if (visit := run.open_visit) is not None:
                self._launch_due(visit)
                if visit.active:
                    return
                self._close(visit)
            elif run.position is None:
                run.status = verdicts.run_status(run)
            else:
                state, run.position = run.machine.states[run.position], None
                try:
                    self._enter(run, state)
                except ExpressionError as error:
                    run.error, run.error_state = Error(error.code, f"{state.name}: {error}"), state

    def _enter(self, run: Run, state: State) -> None:
        is_wait = state.kind is Kind.WAIT
        is_task = state.kind is Kind.SERVICE or state.kind is Kind.SUB_MACHINE or is_wait
        if run.has_triggered and is_task and (state.is_update or is_wait or not self.is_past_trigger):
            return
        has_failed = run.machine.is_strict and run.unhandled and run.unhandled.failed
        if is_task and has_failed and (is_wait or not state.is_harmless):
            return  # The instance can no longer commit, so the task's effect would only have to be undone.
        self._allowance.spend(4 + (self._task_count // 8 if self.is_past_trigger else 0))
        run.entries[state.name] = run.entries.get(state.name, 0) + 1
        if run.entries[state.name] > MAX_VISITS:
            run.error = Error("limit_exceeded", f"{state.name} was entered more than {MAX_VISITS} times")
        elif len(self.path) >= MAX_STATES_ENTERED:
            run.error = Error("limit_exceeded", f"more than {MAX_STATES_ENTERED} states were entered")
        elif is_task and self.is_past_trigger and run.machine.is_strict and verdicts.has_compensated_by(run, state):
            run.position = state.next
        elif is_task:
            self._open(run, state)
        else:
            run.unhandled = None
            self.path.append((run, state, None))
            if state.kind is Kind.CHOICE:
                self._choose(run, state)
            elif state.kind is Kind.TRIGGER:
                self._reach_trigger(run, state)
            elif state.kind is Kind.FAIL:
                run.failed_at = state
                ending = {"_statemachine_error_code_": state.error_code, "_statemachine_error_message_": state.message}
                run.context = run.context | data.without_nulls(ending)

    def _choose(self, run: Run, state: State) -> None:
        holding = (n for n, (test, _) in enumerate(state.choices) if test and test.holds(run.context, self._meter))
        chosen = self.choices_made[len(self.path) - 1] = next(holding, None)
        run.position = state.default if chosen is None else state.choices[chosen][1]
        if run.position is None:
            run.error_state = state
            run.error = Error("StateMachineNoChoiceMatched", f"no choice of {state.name} holds, and it has no Default")

    def _reach_trigger(self, run: Run, state: State) -> None:
        run.has_triggered = True
        if self._forward and run.caller is not None and not self.is_past_trigger:
            return  # Seata would compensate the child and then run it again. Here it resumes at the task that failed.
        run.position = state.next
        if self.is_past_trigger:
            self._pass_trigger(run)
        else:
            self.trigger = run

    def _pass_trigger(self, run: Run) -> None:
        if verdicts.has_effects(run):
            run.compensated = True
        else:
            run.position = None

    # Within a task state.

    def _open(self, run: Run, state: State) -> None:
        elements = state.loop.collection(Rendering(run.context, self.seed, meter=self._meter)) if state.loop else None
        if state.loop and not isinstance(elements, list):
            raise ExpressionError("the Collection of its Loop is not a list")
        size = 1 if elements is None else len(elements)
        if self._task_count + size > MAX_TASKS or (state.machine and run.depth >= MAX_DEPTH):
            limit = f"{MAX_TASKS} tasks, and sub-machines {MAX_DEPTH} deep"
            run.error = Error("limit_exceeded", f"{state.name} would pass an instance's limit of {limit}")
            return
        self._task_count += size
        earlier = run.latest.get(state.name)
        if earlier is not None:
            earlier.before_next_visit = (self.inputs_taken, run.context)
        visit = run.open_visit = run.latest[state.name] = Visit(
            run, state, earlier.number + 1 if earlier else 1, elements
        )
        visit.follows_catch = bool(run.visits) and any(task.caught_to == state.name for task in run.visits[-1].tasks)
        run.visits.append(visit)
        self.path.append((run, state, visit))

    def _launch_due(self, visit: Visit) -> None:
        loop, elements, tasks = visit.state.loop, visit.elements, visit.tasks
        if loop is None or elements is None:
            if not tasks:
                self._launch(visit, {})
            return
        while len(tasks) < len(elements) and not (visit.stopped or visit.failed or self.trigger):
            if visit.active and self._meter.is_low:
                return  # The next reply launches more.
            try:
                if loop.completion and loop.completion.holds(
                    visit.run.context | data.loop_counters(visit), self._meter
                ):
                    visit.stopped = True
            except ExpressionError as error:
                visit.stopped = True
                visit.fault = Error(error.code, f"CompletionCondition of {visit.state.name}: {error}")
            if visit.stopped or visit.active >= loop.parallel:
                return
            self._launch(visit, {loop.element_name: elements[len(tasks)], loop.index_name: len(tasks)})

    def _launch(self, visit: Visit, variables: Context) -> None:
        task = Task(visit, task_name(visit, len(visit.tasks)), variables)
        visit.tasks.append(task)
        visit.active += 1
        self._prepare(task)

    def _prepare(self, task: Task) -> None:
        """Evaluate the task's `Input`. Then start the task, or update it after replacement input."""
        run, state = task.visit.run, task.visit.state
        is_new = task.body is None and task.child is None
        context = run.context | task.variables if task.variables else run.context
        rendering = Rendering(context, self.seed + task.name, outputs=run.machine.output_keys, meter=self._meter)
        try:
            self._allowance.spend(_STEPS_PER_TASK + len(context) // 32)  # A task copies the context a few times.
            if state.kind is not Kind.SUB_MACHINE:
                task.body = self._allowance.keep(data.body(state, rendering))
            else:
                values = data.parameters(state, rendering)
        except ExpressionError as error:
            if is_new:
                task.status, task.fault = Status.FAILED, Error(error.code, f"Input of {state.name}: {error}")
                self._finish(task, None)
                return
            values = {}
        if rendering.ids and not task.variables:
            run.context = run.context | {f"{state.name}_business_key_": rendering.ids[0]}
        if state.kind is Kind.SUB_MACHINE:
            self._call_child(task, values)
        elif is_new:
            self._note_call(task)
            if state.is_async:
                task.status = Status.SUCCEEDED
                self._finish(task, None)
            else:
                self._allowance.note_call()

    def _note_call(self, task: Task) -> None:
        state = task.visit.state
        task.number, task.follows_update = len(self.calls), self._has_update
        self._has_update |= state.is_update
        task.planned_owner = owner_of(task)
        self.calls[task.name] = task
        self.launched.append(task)
        if state.compensation is None and state.kind is Kind.SERVICE:
            address = task.visit.run.machine.services[state.service]
            self.uncompensated_calls.setdefault((address, state.method), []).append(task)

    def _call_child(self, task: Task, values: Context) -> None:
        if task.child is None:
            machine = self._machines[task.visit.state.machine]
            task.child = Run(machine, values, task, task.visit.run.depth + 1, machine.start)
            self._drive(task.child)
        else:
            self._resume(task.child, values)
        if task.child.status is not None:
            self._return_from(task.child, task)

    def _return_from(self, child: Run, task: Task) -> None:
        task.status = Status.FAILED if child.compensated else child.status
        task.visit.run.has_triggered |= child.has_triggered
        self._finish(task, child.context | {"_sub_statemachine_execution_status_": str(task.status)})

    def _finish(self, task: Task, result: Any) -> None:
        visit = task.visit
        task.outputs, fault = data.outputs(visit.state, result, self.seed + task.name, self._meter)
        task.fault = task.fault or fault
        visit.active -= 1
        visit.failed += task.is_failure

    def _close(self, visit: Visit) -> None:
        run = visit.run
        run.open_visit = None
        if visit.elements is not None:
            run.context = run.context | {"loopResult": [task.outputs for task in visit.tasks]}
        elif visit.tasks[0].outputs:
            run.context = run.context | visit.tasks[0].outputs
        if visit.failed and not any(task.caught_to for task in visit.tasks):
            run.unhandled = visit
        run.position, run.error = _next_position(visit)

    def _resume(self, run: Run, values: Context) -> None:
        run.before_inputs[self.inputs_taken] = run.context
        context = run.context | values
        run.context = data.without_nulls({k: v for k, v in context.items() if not k.startswith("_statemachine_error")})
        visit = run.visits[-1] if run.visits else None
        if run.status is not None:
            run.status = run.error = run.error_state = run.failed_at = None
            if visit is not None and visit.failed:
                run.open_visit = visit
            else:
                run.position, run.error = _next_position(visit) if visit else (run.machine.start, None)
        run.has_triggered = False
        for task in visit.tasks if visit else ():
            if task.status is not None and task.status is not Status.SUCCEEDED and task.body is None:
                task.visit.active += 1
                task.visit.failed -= 1
                task.status = task.fault = None
            if task.status is None:
                self._prepare(task)
        self._drive(run)


def _next_position(visit: Visit) -> tuple[str | None, Error | None]:
    """Return the next state, or the error that ends the run. Among a loop's Catch targets, a trigger wins."""
    targets = []
    fatal = visit.fault
    for task in visit.tasks:
        fatal = fatal or task.fatal_error
        if task.error is not None and (target := task.caught_to) is not None:
            targets.append(target)
    if fatal is not None:
        return None, fatal
    triggers = [target for target in targets if visit.run.machine.states[target].kind is Kind.TRIGGER]
    return next(iter(triggers + targets), visit.state.next), None
