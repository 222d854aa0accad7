"""An instance as callers and operators see it."""

from collections.abc import Iterator
from typing import Any

from coordinator.core.model import Branch, Reason, Transaction
from coordinator.core.transitions import ABORT_DECIDED, BranchState
from coordinator.modes.machine import journal, path
from coordinator.modes.machine.definition import Error, Status
from coordinator.modes.machine.replay import Replay
from coordinator.modes.machine.trace import Run, Task, calls_within
from tcc.protocol import COMPENSATE

_UNDONE = (BranchState.COMPENSATED, BranchState.RESOLVED)


def reason(run: Run) -> Reason:
    """Explain why a run does not commit: its own Fail state or error, or else its latest task that failed."""
    task = next((task for visit in reversed(run.visits) for task in visit.tasks if task.is_failure or task.error), None)
    cause = None
    if task is not None:
        error = task.fault or task.error or Error("failed", f"{task.visit.state.name} ended as {task.status}")
        cause = (
            reason(task.child) if task.child else Reason(task.name if task.body else None, error.code, error.message)
        )
    branch, end = cause.branch if cause else None, run.failed_at
    if run.error is not None:
        is_cause = task is not None and run.error == task.fatal_error
        return Reason(branch if is_cause else None, run.error.code, run.error.message)
    if end is not None and (end.error_code or cause is None):
        return Reason(branch, end.error_code or "failed", end.message or f"the machine ended at {end.name}")
    return cause or Reason(None, "aborted", "the machine reached a CompensationTrigger")


def describe(replay: Replay, transaction: Transaction, detailed: bool) -> dict[str, Any]:
    root, instance = replay.flow.root, replay.instance
    status, compensation = root.status, Status.SUCCEEDED if root.compensated else None
    error = transaction.reason and (transaction.reason.code, transaction.reason.message)
    ending = journal.instance_notes(transaction).get("ending")
    if transaction.state in ABORT_DECIDED:
        if status is None or ending is not None:  # The abort has interrupted the flow, or the flow is waiting for it.
            compensation = _compensation_status(list(transaction.user_branches()), transaction)
            status = status or (Status.UNKNOWN if compensation else Status.FAILED)
    elif ending is not None and status is not Status.SUCCEEDED:
        status, error = Status(ending[0]), ending[1:]
    view = {
        "name": instance.machine,
        "version": instance.versions[instance.machine].number,
        "status": status or Status.RUNNING,
        "compensation_status": compensation,
        "error": error and {"code": error[0], "message": error[1]},
        "context": root.context,
    }
    return view | {"path": list(_path(replay, transaction))} if detailed else view


def _compensation_status(branches: list[Branch], transaction: Transaction) -> Status | None:
    compensations = [branch.progress for branch in branches if branch.progress.operation == COMPENSATE]
    if any(progress.failures or progress.stuck for progress in compensations):
        return Status.UNKNOWN
    if transaction.state not in ABORT_DECIDED:
        return None
    if any(not branch.progress.closed and branch.plan.operations[COMPENSATE] for branch in branches):
        return Status.RUNNING
    undone = (branch for branch in branches if branch.progress.state in _UNDONE)
    # A detached task is never undone, so `resolved` refers to its action.
    return Status.SUCCEEDED if any(not journal.notes_of(branch).get("detached") for branch in undone) else None


def _path(replay: Replay, transaction: Transaction) -> Iterator[dict[str, Any]]:
    """One entry for each state entered, and for each element of a loop."""
    for run, state, visit, exits in path.steps(replay.flow):
        has_failed = run.error is not None and state is run.error_state and not exits
        entry = {
            "state": state.name,
            "type": state.kind,
            "machine": run.machine.name,
            "version": replay.instance.versions[run.machine.name].number,
            "parent": run.caller and run.caller.name,
            "branch": None,
            "status": None,
            "compensation_state": state.compensation,
            "compensation_status": None,
            "error": run.error.code if run.error and has_failed else None,
            "exit": exits.get(None),
        }
        if visit is None or not visit.tasks:
            yield entry
        for task in visit.tasks if visit else ():
            is_interrupted = task.status is None and transaction.state in ABORT_DECIDED
            compensation = _compensation_status(list(_branches(task, transaction)), transaction)
            yield entry | {
                "branch": task.name,
                "status": task.status or (Status.UNKNOWN if is_interrupted else Status.RUNNING),
                "compensation_status": compensation,
                "error": error.code if (error := task.fault or task.error) else None,
                "exit": exits.get(task),
            }


def _branches(task: Task, transaction: Transaction) -> Iterator[Branch]:
    return (transaction.branches[one.name] for one in calls_within(task) if one.name in transaction.branches)
