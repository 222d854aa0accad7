"""Forward recovery: a machine that would end in failure calls its failed tasks again, perhaps with other input."""

from msgspec import Raw

from coordinator.core import calls, retry, waits
from coordinator.core.model import Branch, Plan, Problem
from coordinator.core.record import Record
from coordinator.core.transitions import RECOVER, WITHDRAW
from coordinator.modes.machine import journal, verdicts, view
from coordinator.modes.machine.definition import Status
from coordinator.modes.machine.journal import notes_of, result_of
from coordinator.modes.machine.replay import Replay
from tcc import exact_json
from tcc.errors import RequestError
from tcc.protocol import ACTION, Outcome

# A branch that is never called. It represents a failure that no retry can fix, so that this shows as stuck.
ENDING_BRANCH = "@ending"
MAX_REPLACEMENT_BYTES = 64 * 1024  # For all inputs together, since they are stored again at every write.


class ForwardRecovery:
    def __init__(self, record: Record, replay: Replay) -> None:
        self._record = record
        self._replay = replay

    def call_again(self, status: Status) -> None:
        """Discard the failed results and replay the flow without them, so that it makes those calls again."""
        record, flow = self._record, self._replay.flow
        branches, notes = record.transaction.branches, journal.instance_notes(record.transaction)
        reason, failed = view.reason(flow.root), flow.failed_calls(flow.root)
        if tuple(notes.get("ending", ())) != (status, reason.code, reason.message):
            record.update(data=notes | {"ending": (status.value, reason.code, reason.message)})
        for task in failed:
            self._discard_result(branches[task.name], task.status)
        if failed:
            self._replay.rebuild()
            self._refresh_bodies()
        elif ENDING_BRANCH not in record.stuck:
            ending = branches.get(ENDING_BRANCH) or record.add(Plan(ENDING_BRANCH))
            record.hold(
                ending,
                RECOVER,
                Problem("failing end", f"{reason.code}: {reason.message}; retry with other input, or abort"),
            )

    def check_input(self, text: bytes) -> None:
        """Raises `RequestError` unless the instance can take this replacement input."""
        if not self._record.is_undecided or not self._replay.recovers_forward:
            detail = "only an undecided machine under forward recovery takes replacement input"
            raise RequestError(409, "not_recovering", detail, "input")
        if not isinstance(exact_json.loads(text), dict):
            raise RequestError(400, "invalid", "must be an object", "input")
        earlier = journal.instance_notes(self._record.transaction).get("inputs", ())
        if len(text) + sum(len(taken) for _, taken in earlier) > MAX_REPLACEMENT_BYTES:
            detail = f"an instance takes at most {MAX_REPLACEMENT_BYTES} bytes of replacement input"
            raise RequestError(400, "invalid", detail, "input")

    def replace_input(self, text: bytes) -> None:
        if ending := self._record.stuck.get(ENDING_BRANCH):
            self._record.end(ending, WITHDRAW)
        self._record.update(data=self._replay.replace_input(text.decode()))
        self._refresh_bodies()

    def _discard_result(self, branch: Branch, status: Status | None) -> None:
        record = self._record
        notes, policy, progress = notes_of(branch), calls.policy(record, branch), record.edit(branch)
        del notes["turn"]
        notes.pop("retries", None)
        rounds = notes["rounds"] = notes.get("rounds", 0) + 1
        if progress.outcome is Outcome.DONE:
            progress.outcome, progress.unanswered = None, False
            progress.last_error = f"its result has the status {status}"
        delay = retry.retry_delay(policy, rounds, record.transaction.run + branch.name)
        if branch.plan.is_wait:  # It waits again, for its whole time.
            progress.outcome = progress.started_at = progress.error_code = None
            waits.begin(record, branch)
        else:
            record.begin(branch, ACTION, record.now + delay)
            if branch.plan.timeout:
                notes["round_at"] = record.now + delay
        if rounds >= policy.stuck_after:
            record.mark_stuck(branch)

    def _refresh_bodies(self) -> None:
        """Apply replacement input to the waiting calls that have certainly had no effect."""
        record, flow = self._record, self._replay.flow
        for branch in record.waiting.values():
            if branch.name not in flow.calls:
                continue
            task, progress, notes = flow.calls[branch.name], branch.progress, notes_of(branch)
            if progress.unanswered or progress.queued or notes.get("inputs", 0) == flow.inputs_taken or not task.body:
                continue
            if not notes.get("done") or verdicts.task_status(task.visit.state, result_of(branch))[0] is Status.FAILED:
                record.replan(branch, payload=Raw(task.body))
                record.edit(branch)
                notes["inputs"] = flow.inputs_taken
