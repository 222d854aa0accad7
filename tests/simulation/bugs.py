"""Bugs to plant in the production code, each as a patch, with the words by which the simulator should report it."""

from unittest.mock import patch

from msgspec import structs

from coordinator.core import calls, inquiry, signals, waits
from coordinator.core.model import Plan
from coordinator.core.unwinding import Unwinding
from coordinator.engine.actor import Actor
from coordinator.engine.continuity import Continuity
from coordinator.engine.recovery import Recovery
from coordinator.modes.machine import compensation, timeouts
from coordinator.modes.machine.undoing import Undoing
from coordinator.modes.machine.waiting import Waiting
from coordinator.modes.saga import loops
from coordinator.modes.saga.mode import Saga
from coordinator.modes.tcc import Tcc
from coordinator.service.reconcile import judge
from coordinator.store.sql import locks as sql_locks
from coordinator.store.sql import statements
from coordinator.store.sql.quick import SqliteWriter
from coordinator.store.values import Saved
from coordinator.transports import wire
from tcc import protocol
from tcc.barrier import rules as barrier_rules
from tcc.barrier.rules import RULES, Rule, Verdict
from tcc.protocol import ACTION, CANCEL, CONFIRM, HEARD_HEADER, TRY, Outcome

BUGS = {}


def bug(target, name, symptom):
    """The function replaces `target.name`, and is given the original first."""

    def register(replacement):
        def plant():
            original = getattr(target, name)
            return patch.object(target, name, lambda *args, **options: replacement(original, *args, **options))

        BUGS[replacement.__name__] = (plant, symptom)

    return register


@bug(Actor, "_write", "promise 1: sent before a durable commit")
def confirm_before_the_decision_is_durable(write, actor, builder, written, calls):
    if written.row.state == "committing" and written.row.mode == "tcc":
        actor._send(builder.rules, calls)
        calls = []
    write(actor, builder, written, calls)


@bug(statements, "_counted", "promise [12]")
def no_version_check(statement, *shape):
    return statement(*shape).partition(" AND kept.version")[0]


@bug(SqliteWriter, "_commit", "promise|a false answer")
def the_quick_path_overlooks_a_stale_row(commit, writer, connection, *batch):
    commit(writer, connection, *batch)
    return True


@bug(calls, "undo", "promise 2: .* was not undone")
def no_cancel_for_a_timed_out_try(undo, record, branch, *more):
    return not (branch.progress.last_error or "").startswith("timeout") and undo(record, branch, *more)


BUGS["no_empty_rollback_row"] = (
    lambda: patch.dict(RULES, {(None, CANCEL): Rule(Verdict.NOTHING_TO_CANCEL, None)}),
    "promise [23]",
)


@bug(Tcc, "_check_children", "promise 4: committed with the orphan")
def an_orphaned_child_is_confirmed(check_children, mode, branch, reply):
    pass


@bug(Actor, "_written", "promise|a false answer")
def a_failed_commit_is_taken_for_done(written, actor, builder, write, calls, started, result):
    written(actor, builder, write, calls, started, Saved.YES if isinstance(result, Exception) else result)


@bug(Recovery, "_release_dead_nodes", "unfinished")
async def nobody_takes_over(release_dead_nodes, recovery):
    pass


@bug(Plan, "can_repeat", r"promise 4: .* \['try', 'try'\]")
def a_card_is_authorised_again_after_silence(can_repeat, plan, operation):
    return operation in (TRY, ACTION) or can_repeat(plan, operation)


@bug(wire, "build_request", "promise 5")
def a_number_loses_a_digit(build_request, rules, call, secret):
    request = build_request(rules, call, secret)
    if call.operation == CANCEL:
        request.body = request.body.replace(b"1.10", b"1.1")
    return request


@bug(Unwinding, "__init__", "promise 2: .* overtook")
def steps_are_compensated_in_any_order(initialise, unwinding, branches):
    initialise(unwinding, branches)
    unwinding._free = dict(unwinding._open)


@bug(Saga, "_pivot_in_doubt", "promise 3: pivot in doubt")
def a_pivot_in_doubt_is_aborted(pivot_in_doubt, mode):
    return None


@bug(sql_locks, "_take", "locks: held by both")
def a_lock_is_granted_twice(take, session, run):
    return None


@bug(sql_locks, "next_in_line", "unfinished")
def a_released_lock_wakes_nobody(next_in_line, session, names):
    return []


@bug(Undoing, "undo", "promise 2")
def an_unanswered_task_is_not_compensated(undo, undoing, branch):
    return branch.progress.outcome is Outcome.DONE and undo(undoing, branch)


@bug(Plan, "is_irreversible", "promise 6: the effect of .* remains")
def a_step_with_no_compensation_is_abandoned(is_irreversible, plan, forward, backward):
    return False


@bug(Plan, "can_repeat", r"promise 4: .* \['try', '(confirm|cancel)', '\1'\]")
def a_refund_or_capture_is_sent_again_after_silence(can_repeat, plan, operation):
    return operation not in (TRY, ACTION) or can_repeat(plan, operation)


@bug(calls, "copes_with_unfinished", r"promise 4: .* \['cancel'\]")
def a_charge_in_doubt_is_refunded(copes_with_unfinished, record, branch):
    return True


@bug(protocol, "is_web_page", "promise [36]")
def a_web_page_is_taken_for_done(is_web_page, *reply):
    return False


@bug(wire, "read_reply", "promise [36]")
def a_missing_receipt_is_overlooked(read_reply, branch, operation, key, response, now):
    return read_reply(branch, operation, key, structs.replace(response, receipt=response.receipt or key), now)


@bug(wire, "read_reply", "promise [356]")
def the_reply_to_another_call_is_believed(read_reply, branch, operation, key, response, now):
    return read_reply(branch, operation, key, structs.replace(response, receipt=response.receipt and key), now)


@bug(wire, "build_request", "promise [36]")
def a_lost_try_is_taken_for_an_empty_rollback(build_request, rules, call, secret):
    request = build_request(rules, call, secret)
    request.headers.pop(HEARD_HEADER, None)
    return request


@bug(compensation, "_problem_with", "promise 3")
def a_compensation_that_answers_no_is_taken_for_done(problem_with, reply, undoing, may_be_empty):
    return None


@bug(barrier_rules, "require_only_run", "promise 6: .* took effect in two runs")
def a_forgotten_id_takes_effect_again(require_only_run, call, has_other_run):
    pass


@bug(waits, "has_expired", "long saga: a timer fired early")
def retry_ends_a_sleep(has_expired, record, branch):
    return branch.progress.next_at is not None and branch.progress.next_at <= record.now


@bug(inquiry, "after_gap", "restore:")
def a_restored_store_is_believed(after_gap, rules, ended_at, lost_at, now):
    return rules


@bug(Continuity, "check", "restore:")
def only_a_start_ends_a_gap(check, continuity, written, stored):
    pass


@bug(judge, "judge", "restore:")
def reconcile_cancels_every_lost_hold(original, books, circumstances):
    verdict = original(books, circumstances)
    return verdict._replace(action=CANCEL) if verdict and verdict.action == CONFIRM else verdict


@bug(loops, "queues", "long saga: too many elements")
def reload_forgets_the_limit_of_a_loop(queues, transaction):
    return {}


@bug(signals, "is_repeat", "a false answer to signals|long saga")
def any_second_signal_counts_as_a_repeat(is_repeat, transaction, command):
    return any(signals.received(transaction, command.name))


@bug(Waiting, "_unused", "machine: the signals used are not those that ended waits")
def one_signal_ends_every_wait_of_a_machine(unused, waiting, name):
    return next(signals.received(waiting._record.transaction, name), None)


@bug(timeouts, "deadlines", "machine: a task is retried after its Timeout")
def a_task_of_a_machine_outlives_its_timeout(deadlines, record, must_be_answered):
    return []
