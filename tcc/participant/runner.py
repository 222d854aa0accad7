"""Runs one admitted call: its handler and its barrier row in one local transaction, and then the reply."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tcc import barrier, exact_json, failures, protocol, tracing
from tcc.barrier.rules import REFUSALS, Admission, BarrierCall, Verdict, require_no_repeat
from tcc.errors import Pending, Refused
from tcc.participant import questions, wire
from tcc.participant.branch import BranchCall
from tcc.participant.handler import Handler
from tcc.participant.wire import CallReply, IncomingCall

log = logging.getLogger("tcc.participant")


class _RollbackRequested(Exception):
    """Ends the transaction of a call with `TCC-Rollback`, by which `tcc check` finds writes that outlive a crash."""


@dataclass(frozen=True, slots=True)
class Runner:
    backend: barrier.Backend
    get_client: Callable[[], Any]

    def answer(self, name: str, handler: Handler, request: IncomingCall) -> CallReply:
        """The reply to a call of the operation or method `name`, whatever its handler does."""
        call = request.call
        subject = {"tcc.transaction": call.transaction_id, "tcc.branch": call.branch}
        try:
            with tracing.handler_span(f"{call.participant} {name}", request.traceparent, subject, request.tracestate):
                return self._transact(handler, request)
        except Refused as refusal:
            return wire.refused(refusal)
        except _RollbackRequested:
            return wire.error(500, protocol.ROLLED_BACK, f"rolled back, as {protocol.ROLLBACK_HEADER} asked")
        except (Exception, SystemExit) as error:
            # Off the main thread, sys.exit() would end a thread that others need, and leave the call unanswered.
            if isinstance(error, SystemExit) and threading.current_thread() is threading.main_thread():
                raise
            message = "%s: %s of %s in transaction %s failed"
            failures.log_failure(log, error, message, call.participant, name, call.branch, call.transaction_id)
            return self._failure(call.participant, error)

    def answer_question(self, participant: str, question: questions.Question) -> CallReply:
        try:
            return questions.answer(self.backend, participant, question)
        except Exception as error:
            failures.log_failure(log, error, "%s: the barrier's rows could not be read", participant)
            return self._failure(participant, error)

    def _transact(self, handler: Handler, request: IncomingCall) -> CallReply:
        call, backend = request.call, self.backend
        if backend.external_effects and call.phase == protocol.TRY:
            backend.transact(partial(self._record_attempt, handler, request), runs_handler=False)
        try:
            return backend.transact(partial(self._pass_barrier, handler, request))
        except Refused as refusal:
            if call.starts_run and refusal.code not in REFUSALS:  # An earlier run may be why the handler said no.
                backend.transact(lambda session: barrier.refuse_second_run(backend, session, call), runs_handler=False)
            raise

    def _failure(self, participant: str, error: BaseException) -> CallReply:
        if self.backend.is_missing_table(error):
            remedy = "call its create_tables(), or run its migration"
            return wire.error(500, "no_tables", f"participant {participant} lacks the barrier's tables: {remedy}")
        status = 503 if self.backend.is_retryable(error) else 500
        message = failures.own_message(error) or "the handler failed; see the participant's log"
        return wire.error(status, type(error).__name__, message)

    def _record_attempt(self, handler: Handler, request: IncomingCall, session: Any) -> None:
        """Write the row before the try runs, so that a cancel knows that there may be something outside to release."""
        if barrier.enter(self.backend, session, request.call, _text(request)).rule.verdict is Verdict.RUN:
            barrier.refuse_second_run(self.backend, session, request.call)
            handler.load(request.payload)  # A try that can never run leaves no row, so its cancel is empty.

    def _pass_barrier(self, handler: Handler, request: IncomingCall, session: Any) -> CallReply:
        admission = barrier.enter(self.backend, session, request.call)
        if admission.rule.verdict is not Verdict.RUN:
            return _done(handler, request.call, admission.result, admission.children)
        reply = self._run_handler(handler, request, session, admission)
        if request.must_roll_back:
            raise _RollbackRequested
        return reply

    def _run_handler(self, handler: Handler, request: IncomingCall, session: Any, admission: Admission) -> CallReply:
        call = request.call
        kept = _text(request) if call.phase == protocol.TRY or admission.is_confirmed_early else admission.payload
        branch: BranchCall = BranchCall(
            call.transaction_id,
            call.run,
            call.branch,
            call.operation,
            handler.load(exact_json.loads(kept.encode()) if kept and call.uses_kept_payload else request.payload),
            handler.read_result(admission.result),
            request.traceparent,
            list(admission.children),
            self.get_client,
        )
        try:
            result = handler.run(session, branch)
        except Pending as pending:
            writes = [] if pending.allow_repeats else self._checked_writes(session, call, admission)
            barrier.leave(self.backend, session, call, None, None, branch.children, writes, kept)
            return wire.pending(pending.retry_after)
        if admission.pending_writes:
            self._checked_writes(session, call, admission)
        if admission.is_confirmed_early:
            self.backend.require_intact(session, call)
        else:
            barrier.leave(self.backend, session, call, admission.rule.state, result, branch.children, (), kept)
        return _done(handler, call, result, branch.children)

    def _checked_writes(self, session: Any, call: BarrierCall, admission: Admission) -> list[str]:
        """Return the digests of earlier pending runs' writes and of this run's. Raise if this run repeats one."""
        barrier.refuse_second_run(self.backend, session, call)  # Before its writes can fail on a unique key.
        writes = self.backend.cumulative_writes(session, call)
        require_no_repeat(admission, writes)
        return [*admission.pending_writes, *writes]


def _text(request: IncomingCall) -> str:
    return request.body.decode() or "null"


def _done(handler: Handler, call: BarrierCall, result: bytes | None, children: Sequence[str]) -> CallReply:
    return wire.done(result if handler.has_result else None, children if call.phase == protocol.TRY else ())
