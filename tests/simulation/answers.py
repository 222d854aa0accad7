"""Checks that what a coordinator has just told a caller is true, and durable."""

from coordinator.core.transitions import BranchState
from tcc import exact_json
from tcc.protocol import Outcome, format_time

STATUSES = {"committed": 200, "running": 202, "committing": 202, "aborting": 409, "aborted": 409}
# These describe a moment that the caller raced with, and promise nothing about the outcome.
PASSING_CODES = {
    *("unavailable", "overloaded", "parent_not_trying", "pivot_in_doubt", "not_pending", "nothing_to_resolve"),
    *(
        "undecided",
        "not_committed",
        "already_finished",
        "other_run",
        "branch_not_found",
        "cannot_undo",
        "not_recovering",
        "wrong_mode",
    ),
}


class Question:
    """Made when a request reaches a coordinator."""

    def __init__(self, world, order, action, sent):
        self._world, self._order, self._action, self._sent = world, order, action, sent
        self._present = world.history.current(order.id)

    def check(self, status, body):
        answer = exact_json.loads(body)
        kind, _, signal = self._action.partition("/")
        if kind == "signals" and answer.get("code") not in ("not_found", "already_committed") and status != 503:
            is_true = self._world.waits.is_true_answer(self._order, signal, self._sent, answer.get("code"))
        elif "code" in answer:
            is_true = self._is_true_problem(answer["code"])
        elif "id" in answer:
            records = self._world.history.of(answer["id"])
            is_true = any(self._is_true_view(status, answer, record) for record in records)
        else:
            records = self._world.history.of(self._order.id)
            is_tried = answer["state"] not in (BranchState.WAITING, BranchState.TRYING)
            is_true = status == (200 if is_tried else 202) and any(self._shows(answer, record) for record in records)
        self._world.check(is_true, "a false answer to", self._action, "of", self._order.id, status, body.decode())

    def _is_true_problem(self, code):
        records = self._world.history.of(self._order.id)
        if code == "not_found":
            return self._present is None or self._present.is_purged
        if code == "already_committed":
            return any(record.commits for record in records)
        if code == "asking":
            return any(record.transaction.inquiry for record in records)
        if code == "undone":
            return any(self._world.history.of(f"undo-{record.transaction.run}") for record in records)
        if code == "already_ran":
            return len(records) > 1 and any(record.aborts for record in records)
        if code == "id_reused":
            return self._action == "impostor" and bool(records)
        return code in PASSING_CODES

    def _is_true_view(self, status, view, record):
        transaction, state = record.transaction, view["state"]
        if view["created_at"] != format_time(transaction.created_at) or state not in record.states:
            return False
        if not all(self._shows(branch, record) for branch in view["branches"]):
            return False
        match self._action:
            case "submit" | "undo":
                return status == (201 if state == "running" and self._order.mode == "open" else STATUSES[state])
            case "commit":
                return status == STATUSES[state] and (record.aborts or not transaction.open)
            case "abort" | "branches":
                return status == (200 if self._action == "abort" else 409) and STATUSES[state] == 409
            case "resolve":
                return any(
                    (entry.action, entry.branch) == ("resolve", self._sent["branch"]) for entry in transaction.audit
                )
            case "retry" if "force" in self._sent:
                acts = {entry.action for entry in transaction.audit if entry.branch == self._sent["branch"]}
                return status == 200 and bool(acts & {"force", "resolve"})
            case "get" | "retry":
                return status == 200
            case "impostor":
                return False
        return self._was_completed(record, self._action.split("/")[1])

    def _was_completed(self, record, name):
        progress = record.transaction.branches[name].progress
        if "result" in self._sent:  # A machine that recovers forward calls a task again if its result says "failed".
            return progress.outcome is Outcome.DONE or bytes(progress.result) == b"0" == bytes(self._sent["result"])
        # A pivot that is done in the same write has the step called again, so only the audit trail shows the refusal.
        noted = {(entry.action, entry.branch, entry.note) for entry in record.transaction.audit}
        return (name, Outcome.REFUSED) in record.branch_outcomes or ("complete", name, self._sent["refused"]) in noted

    def _shows(self, branch, record):
        stored = record.transaction.branches.get(branch["name"])
        if (branch["name"], branch["state"]) not in record.branch_states:
            return False
        return branch["result"] is None or exact_json.dumps(branch["result"]) == bytes(stored.progress.result)
