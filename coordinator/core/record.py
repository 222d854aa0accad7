"""A transaction in memory. Every change goes through its record, which checks it and notes it for the next write.

The record changes the transaction in place and keeps indexes, so one event costs the same with 1,000 branches as with
two. The engine stores the changes before it sends a call or tells anyone, and drops the record when that write fails.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct, structs

from coordinator import addresses
from coordinator.core import transitions
from coordinator.core.events import Reply, Source
from coordinator.core.model import (
    LOCKS_BRANCH,
    NOTIFY_BRANCH,
    Attempt,
    AuditEntry,
    Branch,
    Operation,
    Plan,
    Problem,
    Progress,
    Reason,
    Transaction,
)
from coordinator.core.transitions import BRANCH, FINISHED, LOCK, NOTIFY, BranchState, State
from coordinator.core.unwinding import Unwinding
from tcc.protocol import MAX_TOTAL_BYTES, Outcome
from tcc.questions import ROWS

FIRST_ATTEMPTS_KEPT = 3
LATEST_ATTEMPTS_KEPT = 7
AUDIT_ENTRIES_KEPT = 100
SECONDS_LEFT_AFTER_STALL = 1.0


class Call(Struct, frozen=True):
    """A call to a participant. It is sent once the write that marks it is durable."""

    run: str
    branch: str
    operation: str
    attempt: int


class Unsaved(Struct):
    """What has changed since the last write."""

    head: bool = False  # Something besides the branches.
    plans: list[str] = []
    progress: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self.head or self.plans or self.progress)


class Record:
    def __init__(self, transaction: Transaction, forward: str, backward: str) -> None:
        self.transaction = transaction
        self.forward = forward  # The first-phase operation: try or action.
        self.backward = backward  # The operation that undoes it.
        self.now = transaction.created_at
        self.by: str | None = None  # Who gave the command that is being applied.
        self.unsaved = Unsaved()
        self.payload_bytes = transaction.payload_bytes
        self.result_bytes = 0
        # The branches that have an operation under way.
        self.in_flight: dict[str, Branch] = {}
        self.waiting: dict[str, Branch] = {}
        self.stuck: dict[str, Branch] = {}
        for name, branch in transaction.branches.items():
            progress = branch.progress
            self.result_bytes += len(progress.result)
            if progress.operation is not None:
                (self.in_flight if progress.sender else self.waiting)[name] = branch
                if progress.stuck:
                    self.stuck[name] = branch
        is_undoing = transaction.state is State.ABORTING or (transaction.undo_of and transaction.state not in FINISHED)
        self._unwinding = Unwinding(transaction.user_branches()) if is_undoing else None

    @property
    def is_undecided(self) -> bool:
        return self.transaction.state is State.RUNNING

    @property
    def is_idle(self) -> bool:
        return not self.in_flight and not self.waiting

    @property
    def is_settled(self) -> bool:
        """Returns whether nothing will ever be sent for this transaction again."""
        return self.transaction.state in FINISHED and self.is_idle

    @property
    def needs_operator(self) -> bool:
        """Returns whether nothing more will be sent until a person acts."""
        if not self.stuck:
            return False
        return self.transaction.awaits_proof or all(branch.progress.needs_operator for branch in self.under_way())

    def under_way(self) -> list[Branch]:
        return [*self.in_flight.values(), *self.waiting.values()]

    def due(self) -> list[Branch]:
        now = self.now
        return [b for b in self.waiting.values() if b.progress.next_at is not None and b.progress.next_at <= now]

    def is_overtaken(self, branch: Branch) -> bool:
        """Returns whether the abort is waiting only for the reply to this branch's try or action."""
        progress = branch.progress
        return self._unwinding is not None and progress.state in transitions.CALLING and not progress.closed

    def note_new(self) -> None:
        """Notes that nothing of the transaction is stored yet."""
        self.unsaved = Unsaved(True, list(self.transaction.branches), set(self.transaction.branches))

    def has_room_for(self, payload_bytes: int) -> bool:
        return self.payload_bytes + payload_bytes <= MAX_TOTAL_BYTES

    def take_unsaved(self) -> Unsaved:
        unsaved, self.unsaved = self.unsaved, Unsaved()
        return unsaved

    # The transaction as a whole.

    def update(self, **fields: Any) -> None:
        for name, value in fields.items():
            setattr(self.transaction, name, value)
        self.unsaved.head = True

    def extend_deadline(self, since: float, until: float) -> None:
        """Keeps a time in which the transaction waited for us from counting towards its default timeout."""
        deadline, counted = self.transaction.deadline, self.transaction.extended_until
        if deadline is None or counted is None or not self.is_undecided:
            return
        if (since := max(since, counted)) < min(until, deadline):
            self.update(deadline=until + max(deadline - since, SECONDS_LEFT_AFTER_STALL), extended_until=until)

    def audit(self, action: str, branch: str | None, note: str) -> None:
        audit = [*self.transaction.audit, AuditEntry(self.now, action, branch, note, self.by)]
        if len(audit) > AUDIT_ENTRIES_KEPT and (plain := next((e for e in audit if e.action == "retry"), None)):
            audit.remove(plain)
        self.update(audit=audit)

    def commit(self) -> None:
        self._decide(transitions.COMMIT)

    def abort(self, reason: Reason, must_hear: Callable[[Branch], bool]) -> None:
        """Decides to abort, and ends the tries or actions under way. One in flight goes on if `must_hear` says so."""
        self._decide(transitions.ABORT)
        cause = self.transaction.branches.get(reason.branch or "")
        if cause is not None and cause.progress.outcome is Outcome.REFUSED and cause.progress.refusal_details:
            reason = Reason(reason.branch, reason.code, reason.message, cause.progress.refusal_details)
        self.transaction.reason = reason
        for branch in self.under_way():
            progress = branch.progress
            if progress.closed or progress.operation == ROWS:
                continue
            if progress.started_at is None or progress.operation == LOCK:
                self.end(branch, transitions.WITHDRAW)
            elif not (progress.sender and must_hear(branch)):
                progress.unanswered = progress.unanswered or bool(progress.sender) or progress.queued
                self.give_up(branch, Outcome.UNKNOWN)
        self._unwinding = Unwinding(self.transaction.user_branches())

    def unwind(self, undo: Callable[[Branch], bool]) -> bool:
        """Calls `undo` for each branch whose dependants are undone, and returns whether all are undone by now.

        `undo` says whether the branches before this one have to wait for it.
        """
        unwinding = self._unwinding
        if unwinding is None or (self.transaction.inquiry and self.transaction.inquiry.unreached):
            return False
        while (branch := unwinding.next_free()) is not None:
            if not undo(branch):
                self.close(branch)
        return unwinding.is_complete and not any(b.progress.state in transitions.UNDOING for b in self.under_way())

    def finish(self) -> None:
        transaction = self.transaction
        self.update(state=transitions.TRANSACTION[transaction.state, transitions.FINISH], finished_at=self.now)
        self._unwinding = None
        if transaction.notify:
            self._begin_own_call(NOTIFY_BRANCH, NOTIFY, transaction.notify)

    def holds_locks(self) -> bool:
        """Returns whether the transaction has its locks. The first call begins to ask for them."""
        if not self.transaction.locks:
            return True
        branch = self.transaction.branches.get(LOCKS_BRANCH) or self._begin_own_call(
            LOCKS_BRANCH, LOCK, addresses.LOCKS
        )
        return branch.progress.state is BranchState.DONE

    # One branch.

    def add(self, plan: Plan) -> Branch:
        branch = self.transaction.branches[plan.name] = Branch(plan, Progress())
        self.unsaved.plans.append(plan.name)
        self.payload_bytes += plan.payload_bytes
        self.edit(branch)
        return branch

    def replan(self, branch: Branch, **fields: Any) -> None:
        branch.plan = structs.replace(branch.plan, **fields)
        self.unsaved.plans.append(branch.plan.name)

    def edit(self, branch: Branch) -> Progress:
        """Marks the branch's progress as changed, and returns it."""
        self.unsaved.progress.add(branch.plan.name)
        return branch.progress

    def begin(self, branch: Branch, operation: str, at: float = 0.0) -> None:
        """Begins an operation. Its first call is due now, or at the given time."""
        self.end(branch, operation)
        branch.progress.operation = operation
        self.wait(branch, max(self.now, at, branch.plan.not_before or 0.0))

    def ask_again(self, branch: Branch) -> None:
        """Begins to undo a branch by repeating its try or action, in order to learn what that did."""
        self.begin(branch, self.backward)
        branch.progress.operation = self.forward

    def hold(self, branch: Branch, operation: str, problem: Problem) -> None:
        """Leaves an operation stuck, and sends nothing more until a person acts."""
        if branch.progress.operation != operation:
            self.begin(branch, operation)
        self.wait(branch, None)
        self.mark_stuck(branch)
        self.note_problem(branch, problem)

    def release(self, branch: Branch) -> None:
        """Lets a call that waits for a person be sent."""
        branch.progress.stuck, branch.progress.failures = False, 0
        del self.stuck[branch.plan.name]
        self.wait(branch, self.now)

    def wait(self, branch: Branch, until: float | None) -> None:
        name, progress = branch.plan.name, self.edit(branch)
        progress.sender, progress.queued, progress.next_at = None, False, until
        self.in_flight.pop(name, None)
        self.waiting[name] = branch

    def hurry(self, names: list[str] | None = None) -> None:
        """Makes the waiting calls due: those of the named branches, or all."""
        for name, branch in list(self.waiting.items()):
            progress = branch.progress
            if progress.next_at is not None and not progress.queued and (names is None or name in names):
                self.wait(branch, max(self.now, branch.plan.not_before or 0.0))

    def launch(self, branch: Branch, node: str) -> Call:
        """Marks the branch's call as in flight at the node."""
        name, progress = branch.plan.name, self.edit(branch)
        progress.sender, progress.next_at = node, None
        progress.attempts += 1
        if progress.started_at is None:
            progress.started_at = self.now
        self.in_flight[name] = self.waiting.pop(name)
        return Call(self.transaction.run, name, progress.operation or "", progress.attempts)

    def succeed(self, branch: Branch, reply: Reply) -> None:
        """Ends the operation under way as done."""
        progress, is_resolved = branch.progress, reply.source is Source.RESOLVE
        is_forward = progress.operation == self.forward or reply.source is Source.COMPLETE
        is_found = is_forward and progress.state in transitions.UNDOING
        progress.last_error, progress.error_kind, progress.error_code = None, None, reply.code
        if is_forward:
            self.result_bytes += len(reply.result) - len(progress.result)
            progress.outcome, progress.result = Outcome.DONE, reply.result
        is_detached = progress.closed and progress.state not in transitions.UNDOING
        self.end(branch, transitions.RESOLVE if is_resolved else transitions.FOUND_DONE if is_found else Outcome.DONE)
        if self._unwinding is None or is_detached or branch.plan.name[0] == "@":
            return
        if is_forward and not is_resolved:
            self._unwinding.reconsider(branch)
        else:
            self._unwinding.close(branch)

    def skip(self, branch: Branch, operation: str) -> None:
        """Counts an operation that needs no call as done."""
        self.begin(branch, operation)
        branch.progress.started_at = branch.progress.started_at or self.now
        self.succeed(branch, Reply(Outcome.DONE, result=branch.progress.result))

    def give_up(self, branch: Branch, outcome: Outcome) -> None:
        """Ends a try or action as refused or unknown."""
        progress = branch.progress
        progress.outcome = outcome
        is_detached = progress.closed and progress.state not in transitions.UNDOING
        self.end(branch, outcome)
        if self._unwinding is not None and not is_detached:
            self._unwinding.reconsider(branch)

    def close(self, branch: Branch) -> None:
        """Lets an abort go on to the branches before this one."""
        if self._unwinding is not None:
            self.edit(branch)
            self._unwinding.close(branch)

    def end(self, branch: Branch, move: str) -> None:
        """Ends the operation under way, if any, and makes a move from the branch's transition table."""
        name, progress = branch.plan.name, self.edit(branch)
        progress.state = BRANCH[progress.state, move]
        progress.operation = progress.sender = progress.next_at = None
        progress.failures = progress.losses = 0
        progress.queued = progress.stuck = False
        self.in_flight.pop(name, None)
        self.waiting.pop(name, None)
        self.stuck.pop(name, None)

    def mark_stuck(self, branch: Branch, advice: str | None = None) -> None:
        progress = self.edit(branch)
        progress.stuck = True
        self.stuck[branch.plan.name] = branch
        if advice and progress.last_error is None:
            self.note_problem(branch, Problem("timeout", "not done in time"))
        if advice and advice not in (progress.last_error or ""):
            progress.last_error = f"{progress.last_error}; {advice}"

    def note_problem(self, branch: Branch, problem: Problem) -> None:
        progress = self.edit(branch)
        progress.error_kind, progress.last_error = problem.kind, str(problem)

    def note_attempt(self, branch: Branch, operation: str, number: int, reply: Reply) -> None:
        """Adds a call to the branch's history, which keeps the first and the latest."""
        for kept in branch.progress.history:
            if kept.number == number and kept.outcome is reply.outcome:
                return
        progress, at = self.edit(branch), self.now - reply.duration
        progress.gives_receipts = progress.gives_receipts or reply.has_receipt
        history = progress.history
        history.append(Attempt(number, operation, at, reply.duration, reply.outcome, reply.status, reply.excerpt))
        if len(history) > FIRST_ATTEMPTS_KEPT + LATEST_ATTEMPTS_KEPT:
            del history[FIRST_ATTEMPTS_KEPT]

    def _decide(self, decision: str) -> None:
        state = transitions.TRANSACTION[self.transaction.state, decision]
        self.update(state=state, decided_at=self.now, held_reason=None)

    def _begin_own_call(self, name: str, operation: str, url: str) -> Branch:
        branch = self.add(Plan(name, operations={operation: Operation(url)}))
        self.begin(branch, operation)
        return branch
