"""The steps that every mode takes with a call: count a failure, retry, and undo."""

from coordinator import addresses
from coordinator.core import doubt, retry, transitions
from coordinator.core.events import ErrorKind, Reply, Source
from coordinator.core.model import ABSENT, BAD_CONTEXT, DEFAULT_RETRY, Branch, Problem, Reason, Retry
from coordinator.core.record import Record
from coordinator.core.transitions import LOCK, BranchState, State
from tcc.protocol import ACTION, TRY, Outcome

OWN_CODE_SECONDS = 1.0
_KEEPS_STOPPING = "that keeps happening, so this call may be the cause, and it is now made only every few minutes"


def policy(record: Record, branch: Branch) -> Retry:
    return branch.plan.retry or record.transaction.retry


def note_failure(record: Record, branch: Branch, reply: Reply) -> None:
    """Records a reply that is not `done`."""
    progress = record.edit(branch)
    progress.last_error, progress.error_kind, progress.error_code = reply.text, reply.label or None, reply.code
    if progress.operation == record.forward:
        progress.refusal_details = reply.details
    progress.losses = progress.losses + 1 if reply.error is ErrorKind.COORDINATOR else 0
    if not (progress.losses or _is_patient(record, branch, reply)):
        progress.failures += 1
    if progress.operation == record.backward:
        progress.undo_sent = progress.undo_sent or reply.sent
    elif progress.operation == record.forward and reply.may_have_acted and reply.outcome is not Outcome.REFUSED:
        progress.unanswered = True
        progress.in_transit = progress.in_transit or reply.lost
    if branch.plan.is_foreign(progress.operation or ""):
        _note_pending(record, branch, reply)


def _note_pending(record: Record, branch: Branch, reply: Reply) -> None:
    """Keeps a foreign API's pending reply, which names the work, until the API says that this work has failed."""
    progress = branch.progress
    has_failed = reply.outcome is Outcome.REFUSED and reply.accepted and branch.pending_reply(progress.operation or "")
    if not (has_failed or (reply.outcome is Outcome.PENDING and reply.result)):
        return
    if progress.operation != record.forward:
        progress.pending = ABSENT if has_failed else reply.result
    elif has_failed:
        progress.result, progress.unanswered, progress.in_transit = ABSENT, False, False
    else:
        progress.result = reply.result


def must_be_completed(record: Record, branch: Branch) -> bool:
    """Returns whether a pending try or action has a `pending_when`, and can be neither polled nor sent again."""
    operation = record.forward
    if branch.progress.operation != operation or record.transaction.state is State.ABORTING:
        return False
    return branch.plan.has_pending_when(operation) and not branch.can_call_again(operation)


def await_completion(record: Record, branch: Branch) -> None:
    """Sends nothing more, and waits for `complete`. With no deadline to end the wait, it shows as stuck."""
    if record.is_undecided and (record.transaction.deadline or branch.plan.timeout):
        record.wait(branch, None)
    else:
        record.hold(branch, record.forward, doubt.NOT_POLLED)


def await_own_code(record: Record, branch: Branch, reply: Reply) -> None:
    """Asks again later, with no attempt used, since a process with the run's own code may take the call then."""
    progress = branch.progress
    if record.is_overtaken(branch):
        record.give_up(branch, Outcome.UNKNOWN)
        return
    is_repeat = progress.error_kind == reply.label  # The first time, decorators may still be adding the steps.
    record.note_problem(branch, Problem(reply.label, reply.message))
    delay = retry.retry_delay(DEFAULT_RETRY, progress.attempts, record.transaction.run) if is_repeat else 0.0
    record.wait(branch, record.now + max(delay, OWN_CODE_SECONDS))
    if is_repeat:
        record.mark_stuck(branch)


def has_no_attempts_left(record: Record, branch: Branch, reply: Reply) -> bool:
    is_failure = reply.outcome is Outcome.UNKNOWN and reply.error is not ErrorKind.COORDINATOR
    return is_failure and branch.progress.failures >= policy(record, branch).attempts


def cannot_repeat(record: Record, branch: Branch) -> bool:
    """Returns whether a second try or action could take effect a second time."""
    return branch.progress.unanswered and not branch.can_call_again(record.forward)


def give_up(record: Record, branch: Branch, reply: Reply) -> Reason:
    """Ends a try or action that was refused or stays unanswered, and returns the reason for an abort."""
    if reply.outcome is not Outcome.REFUSED:
        record.give_up(branch, Outcome.UNKNOWN)
        return Reason(branch.name, "unanswered", reply.text)
    progress = branch.progress
    is_by_person, was_undoing = reply.source is Source.COMPLETE, progress.state in transitions.UNDOING
    if is_by_person:  # That settles every call but one that is still in flight.
        progress.unanswered = bool(progress.sender) and not branch.pending_reply(record.forward)
        progress.in_transit = progress.in_transit and progress.unanswered
    record.give_up(branch, Outcome.REFUSED)
    if is_by_person and was_undoing and not progress.unanswered:
        record.close(branch)
    return Reason(branch.name, reply.code or "refused", reply.message or "refused")


def timeout_reason(record: Record) -> Reason:
    transaction = record.transaction
    seconds = round((transaction.deadline or 0) - transaction.created_at, 3)
    late = next((branch.name for branch in record.under_way() if branch.name[0] != "@"), None)
    return Reason(late, "timeout", f"not decided within {seconds:g} s")


def retry_later(
    record: Record, branch: Branch, reply: Reply, delay: float | None = None, advice: str | None = None
) -> None:
    """Schedules the next call, unless a repeat could do harm. `advice` is shown once the branch is stuck."""
    progress = branch.progress
    operation, is_decided = progress.operation or "", not record.is_undecided
    if is_decided and operation != LOCK and not record.transaction.delayed:
        record.update(delayed=True)
    is_forward = operation == record.forward
    if (progress.unanswered if is_forward else reply.may_have_acted) and not branch.can_call_again(operation):
        record.hold(branch, operation, doubt.not_repeated(operation, progress.last_error, is_forward))
        return
    if reply.outcome is Outcome.REFUSED and reply.accepted:  # A repeat would replay the failure, or begin new work.
        record.hold(branch, operation, doubt.failed_at_provider(operation, progress.last_error, is_forward))
        return
    due_at = record.now + (_delay(record, branch, reply) if delay is None else delay)
    record.wait(branch, due_at)
    if reply.error is ErrorKind.COORDINATOR:
        record.extend_deadline(record.now, due_at)
        if progress.losses >= retry.LOSSES_BEFORE_QUARANTINE:
            record.mark_stuck(branch, _KEEPS_STOPPING)
    will_not_pass = (is_decided or advice) if reply.outcome is Outcome.REFUSED else is_decided and reply.permanent
    if progress.stuck or will_not_pass or progress.failures >= policy(record, branch).stuck_after:
        record.mark_stuck(branch, advice)


def after_decision(record: Record, branch: Branch, reply: Reply, delay: float | None = None) -> None:
    """Handles a reply once the transaction is decided. From then on a call is repeated until it is done."""
    if reply.outcome is Outcome.DONE:
        record.succeed(branch, reply)
    elif record.is_overtaken(branch) or reply.source is Source.COMPLETE or _has_found_failure(branch, reply):
        give_up(record, branch, reply)
    elif _is_asking_again(branch) and branch.progress.operation == TRY and branch.pending_reply(TRY):
        record.end(branch, transitions.FOUND_DONE)  # The pending reply has named the hold, so it can be cancelled.
        record.begin(branch, record.backward)
    else:
        retry_later(record, branch, reply, delay)


def must_hear(record: Record, branch: Branch) -> bool:
    """Returns whether the undo must wait for the call in flight. It may come first only behind a barrier."""
    plan = branch.plan
    has_barrier = plan.has_call(record.backward) and not plan.is_local and _can_undo_blindly(record, branch)
    return not has_barrier or _is_undone_elsewhere(record, branch)


def undo(record: Record, branch: Branch, left_behind: Problem | None = None) -> bool:
    """Begins to undo a branch, and returns whether the branches before it have to wait for that.

    `left_behind` says why a branch that has no cancel or compensation cannot stay as it is.
    """
    plan, progress, backward = branch.plan, branch.progress, record.backward
    if progress.started_at is None:
        return False
    if not plan.has_call(backward):
        if progress.unanswered and progress.state is BranchState.REFUSED:
            record.end(branch, Outcome.UNKNOWN)
        return left_behind is not None and _hold(record, branch, left_behind)
    if progress.outcome is not Outcome.DONE and not _can_undo_blindly(record, branch):
        if not progress.unanswered:
            return False
        needs_result = plan.needs_result(backward) and not branch.pending_reply(record.forward)
        if needs_result or not copes_with_unfinished(record, branch):
            if plan.is_function:
                return _hold(record, branch, doubt.HALF_DONE.after(progress.last_error))
            if plan.is_idempotent(record.forward) or branch.poll_url(record.forward):
                record.ask_again(branch)
                return True
            if not needs_result:  # A call that needs the result is stuck by itself, until its address is repaired.
                return _hold(record, branch, doubt.MAYBE_DONE.after(progress.last_error))
    elif progress.outcome is Outcome.UNKNOWN and progress.has_failed_call and _is_undone_elsewhere(record, branch):
        # The other participant may have no record of the call, and would answer an empty undo.
        record.ask_again(branch)
        return True
    record.begin(branch, backward)
    return True


def copes_with_unfinished(record: Record, branch: Branch) -> bool:
    """Returns whether a branch with no barrier can be undone although its try or action is not done."""
    progress = branch.progress
    outcomes = {attempt.outcome for attempt in progress.history if attempt.operation == record.forward}
    is_known = outcomes == {Outcome.PENDING} or bool(branch.pending_reply(record.forward))  # To the participant.
    is_pending_hold = record.forward == TRY and is_known
    ran_to_its_end = progress.error_code == BAD_CONTEXT and branch.plan.is_local
    return branch.plan.undo_unfinished or is_pending_hold or ran_to_its_end


def _can_undo_blindly(record: Record, branch: Branch) -> bool:
    """Returns whether a barrier will make the undo empty if the try or action never took effect."""
    plan = branch.plan
    if plan.is_function:
        return False
    return not (
        plan.is_foreign(record.forward) or plan.is_foreign(record.backward) or plan.needs_result(record.backward)
    )


def _has_found_failure(branch: Branch, reply: Reply) -> bool:
    """Returns whether an abort that waited for a pending try or action has learnt that it failed."""
    return _is_asking_again(branch) and reply.outcome is Outcome.REFUSED and not branch.progress.unanswered


def _is_asking_again(branch: Branch) -> bool:
    return branch.progress.state in transitions.UNDOING and branch.progress.operation in (TRY, ACTION)


def _is_undone_elsewhere(record: Record, branch: Branch) -> bool:
    plan = branch.plan
    if not plan.operations or plan.dialect or plan.undo_unfinished:
        return False
    return not addresses.are_siblings(plan.url_of(record.forward), plan.url_of(record.backward))


def _hold(record: Record, branch: Branch, problem: Problem) -> bool:
    record.hold(branch, record.backward, problem)
    return not branch.plan.is_function  # A function that has ended cannot act later, so earlier steps need not wait.


def _is_patient(record: Record, branch: Branch, reply: Reply) -> bool:
    """Returns whether the reply is a `pending` that may last any time. None may while an abort waits for it."""
    progress = branch.progress
    is_first_call = progress.operation in (LOCK, record.forward) and progress.state not in transitions.UNDOING
    return reply.outcome is Outcome.PENDING and is_first_call


def _delay(record: Record, branch: Branch, reply: Reply) -> float:
    progress, limits = branch.progress, policy(record, branch)
    if reply.error is ErrorKind.COORDINATOR:
        return retry.loss_delay(progress.losses, record.transaction.run)
    if _is_patient(record, branch, reply):
        return retry.poll_delay(limits, reply.retry_after, record.now - (progress.started_at or record.now))
    asked = min(reply.retry_after or 0.0, retry.LONGEST_POLL_SECONDS)
    return max(asked, retry.retry_delay(limits, progress.failures, record.transaction.run + branch.name))
