"""The rules of a transaction that has outlived a gap: a time in which the store may have gone back to an older copy.

It may have been decided meanwhile. So nothing is sent, decided or obeyed until its participants have said what they
hold. Each question is a branch of the coordinator's own, and is sent, retried and shown as stuck like any other call.
"""

import msgspec
from msgspec import Raw, structs

from coordinator.core import adoption, calls, lost_branches, operations, witnesses
from coordinator.core.askable import QUESTION_PREFIX, question_plans
from coordinator.core.commands import Abort, AddBranch, AskAlso, Command, NoteCopy, Resolve, RetryNow, Signal
from coordinator.core.events import Deferred, Event, Reply
from coordinator.core.mode import Mode
from coordinator.core.model import ABSENT, DEFAULT_CALL_TIMEOUT, Branch, Inquiry, Plan, Transaction
from coordinator.core.record import Call
from coordinator.core.rules import Rules
from coordinator.core.testimony import Testimony, decode_answer
from coordinator.core.transitions import FINISHED, BranchState, State
from tcc.errors import RequestError
from tcc.protocol import Outcome
from tcc.questions import ROWS, RowsQuestion

UNSENT_SECONDS = 5.0  # By then a coordinator that can make the transaction's calls would have sent a question.
_NOT_SENT = "no running coordinator has taken it up; start one that has the transaction's sagas, services and settings"
_ADVICE = (
    "the store may have been restored, so the transaction waits until this participant says what it holds."
    " Bring it back or repair its address; or `resolve` this question to go on without its answer"
)


class StillAsking(RequestError):
    """A command has come before the participants' answers."""

    def __init__(self, unanswered: Branch | None, awaits_proof: bool) -> None:
        detail = "the coordinator is asking the participants what they hold"
        if unanswered:
            is_sent = unanswered.progress.attempts > unanswered.progress.data["after_attempt"]
            detail = f"the question {unanswered.name!r} has no answer; {_ADVICE if is_sent else _NOT_SENT}"
        super().__init__(503, "asking", lost_branches.NO_PROOF.detail if awaits_proof else detail)
        self.is_overdue = unanswered is not None


def after_gap(rules: Rules, ended_at: float, lost_at: float, now: float) -> Rules:
    """Returns the rules to go on with. They ask the participants, unless nothing can have been forgotten."""
    transaction, earlier = rules.transaction, rules.transaction.inquiry
    if (earlier.asked_at if earlier else transaction.created_at) >= ended_at or transaction.state in FINISHED:
        return rules
    follows_loss = transaction.created_at < lost_at
    must_ask = _has_choices(transaction) and (witnesses.are_needed(transaction) or question_plans(rules.mode))
    if not (must_ask or follows_loss):  # After a loss, even one that asks nothing must not make a payout again.
        return rules
    inquiry = earlier or Inquiry()
    inquiry.asked_at, inquiry.is_vouched_for, rules.record.now = max(now, ended_at), False, now
    inquiry.follows_loss |= follows_loss
    rules.record.update(inquiry=inquiry)
    careful = InquiryRules(rules.mode)
    if must_ask:
        careful.ask_all(calls_end_at(lost_at))
    return careful


def after_short_count(rules: Rules, tried: int, now: float) -> Rules:
    """Returns rules that ask the participants, because a caller has tried more branches than the record has."""
    inquiry = rules.transaction.inquiry = rules.transaction.inquiry or Inquiry(asked_at=now)
    inquiry.tried, inquiry.went_back, inquiry.is_vouched_for = tried, True, False
    careful = InquiryRules(rules.mode)
    careful.ask_all(now)
    return careful


def calls_end_at(lost_at: float) -> float:
    """Returns when the calls of the lost time have arrived. An earlier question could overtake a confirm."""
    return lost_at + DEFAULT_CALL_TIMEOUT


def _has_choices(transaction: Transaction) -> bool:
    """Whether something is still to be decided: the outcome, or after a commit the value of a step's `when`."""
    if transaction.state is not State.COMMITTING or transaction.variant is None:
        return transaction.state is State.RUNNING
    return any(step.plan.when and step.progress.state is BranchState.WAITING for step in transaction.user_branches())


class InquiryRules(Rules):
    """Other transactions use `Rules` itself, and so pay nothing for this."""

    __slots__ = ("_inquiry",)

    def __init__(self, mode: Mode) -> None:
        super().__init__(mode)
        assert self.transaction.inquiry is not None
        self._inquiry = self.transaction.inquiry

    @property
    def is_asking(self) -> bool:
        return self._inquiry.is_open

    @property
    def expects_answers(self) -> bool:
        """Whether every open question is on its first way there or back, so that a command may wait for them."""
        return self.is_asking and not any(map(self._is_overdue, self._questions()))

    def ask_all(self, not_before: float) -> None:
        self._inquiry.is_open = True
        self.record.update(inquiry=self._inquiry)
        listing = [witnesses.listing_plan()] if witnesses.are_needed(self.transaction) else []
        for plan in question_plans(self.mode) + listing:
            self.ask(structs.replace(plan, not_before=not_before if not_before > self.record.now else None))

    def ask(self, plan: Plan) -> None:
        record = self.record
        if question := self.transaction.branches.get(plan.name):
            not_before = plan.not_before or question.plan.not_before
            changes = {"url": plan.url, "headers": plan.headers, "operations": plan.operations}
            if structs.replace(question.plan, not_before=not_before, **changes) != question.plan:
                record.replan(question, not_before=not_before, **changes)
        else:
            question = record.add(plan)
        record.begin(question, ROWS)
        progress = question.progress
        progress.body, progress.data = ABSENT, {"after_attempt": progress.attempts, "pages": []}
        if asked := self.transaction.branches.get(plan.name.removeprefix(QUESTION_PREFIX)):
            progress.gives_receipts = asked.progress.gives_receipts

    def apply(self, event: Event | Command, now: float) -> None:
        self.record.now = now
        if isinstance(event, Resolve) and event.branch.startswith(QUESTION_PREFIX):
            self._resolve(operations.branch_named(self.record, event.branch), event.note)
        elif isinstance(event, AskAlso):
            if self._inquiry.awaits_proof:
                self._inquiry.witnesses = sorted({*self._inquiry.witnesses, *event.urls})
                self.ask_all(now)
        elif isinstance(event, Deferred) and witnesses.is_witness(event.branch) and not event.is_our_delay:
            if question := self.record.in_flight.get(event.branch):
                self._go_on_without(question)
        elif isinstance(event, RetryNow) and self.is_asking and not event.input:
            super().apply(event, now)
            repaired = {QUESTION_PREFIX + repair.branch for repair in event.repairs}
            for plan in question_plans(self.mode) if repaired else ():
                if plan.name in repaired:
                    self.ask(plan)
        elif isinstance(event, Signal) and not self.expects_answers:
            super().apply(event, now)  # It is only kept, so that a participant that is down loses no webhook.
        elif isinstance(event, AddBranch) and event.plan.parent and self.is_asking:
            # Waiting parents could hold every thread of their service, which then could not answer the question.
            raise RequestError(409, "parent_not_trying", "the coordinator will send the parent's try again", "parent")
        elif isinstance(event, Command) and self.is_asking and not isinstance(event, NoteCopy):
            raise StillAsking(next(filter(self._is_overdue, self._questions()), None), self._inquiry.awaits_proof)
        elif isinstance(event, Abort) and lost_branches.may_lack_a_confirm(self.mode, self._inquiry):
            self.record.update(deadline=now)  # Its timeout aborts it, unless it has to wait for proof.
            self.record.audit("abort", None, event.message)
        else:
            super().apply(event, now)

    def plan_calls(self, now: float, node: str | None) -> list[Call]:
        record = self.record
        record.now = now
        for question in self._due_questions():
            if question.progress.queued:
                self._time_out_queued(question)
        if not self.is_asking and self._must_ask_at_timeout():
            self._inquiry.asked_at = now
            self.ask_all(now)
        if self.is_asking and not self._questions():
            self._conclude()
        if not self.is_asking:
            adoption.drop_reached(record, self._inquiry)
            super().plan_calls(now, None)
            adoption.hold_doubts(self.mode, self._inquiry)
        self.transaction.stuck = bool(record.stuck)
        due = self._due_questions() if self.is_asking else record.due()
        return [record.launch(branch, node) for branch in due] if node else []

    def deadline(self) -> float | None:
        return None if self.is_asking or self._inquiry.unreached else super().deadline()

    def wake_at(self) -> float | None:
        if self.is_asking:
            return min(filter(None, (question.progress.next_at for question in self._questions())), default=None)
        return min(filter(None, (super().wake_at(), adoption.doubt_due_at(self.mode, self._inquiry))), default=None)

    def is_repeatable(self, name: str) -> bool:
        return not self.is_asking and super().is_repeatable(name)

    def _replied(self, name: str, operation: str, attempt: int | None, reply: Reply) -> None:
        if operation != ROWS:
            super()._replied(name, operation, attempt, reply)
        elif (question := self.transaction.branches.get(name)) and question.progress.operation and self.is_asking:
            self._answered(question, attempt or question.progress.attempts, reply)

    def _hand_to_mode(self, branch: Branch, reply: Reply) -> None:
        if not self.is_asking:
            super()._hand_to_mode(branch, reply)
            return
        self.record.wait(branch, None)  # The reply could decide the transaction, so it waits too.
        kept = structs.replace(reply, result=reply.result or ABSENT, details=reply.details or ABSENT)
        self._inquiry.replies = self._inquiry.replies | {branch.name: Raw(msgspec.json.encode(kept))}
        self.record.update(inquiry=self._inquiry)

    def _answered(self, question: Branch, attempt: int, reply: Reply) -> None:
        record, progress = self.record, question.progress
        if attempt <= progress.data["after_attempt"]:  # It answers an earlier question.
            return
        record.note_attempt(question, ROWS, attempt, reply)
        if reply.outcome is Outcome.DONE and question.name == witnesses.LISTING_BRANCH:
            self._ask_witnesses(question, msgspec.json.decode(reply.result, type=list[str]))
        elif reply.outcome is Outcome.DONE:
            self._take_page(question, bytes(reply.result))
        elif reply.outcome is Outcome.REFUSED:  # The participant lacks the question.
            record.succeed(question, Reply(Outcome.DONE))
        elif attempt == progress.attempts and (progress.sender or progress.queued):
            calls.note_failure(record, question, reply)
            calls.retry_later(record, question, reply, advice=_ADVICE)
            if witnesses.is_witness(question.name) and progress.failures >= witnesses.ATTEMPTS:
                self._go_on_without(question)
            elif progress.failures > 1 and (deadline := self.mode.deadline()) and deadline <= record.now:
                record.mark_stuck(question, _ADVICE)

    def _ask_witnesses(self, listing: Branch, urls: list[str]) -> None:
        self.record.succeed(listing, Reply(Outcome.DONE))
        listing.progress.data = listing.progress.data | {"is_blind": not 0 < len(urls) <= witnesses.MOST}
        known = self._inquiry.witnesses + urls[: witnesses.MOST]
        for plan in witnesses.plans_for(self.mode, known, question_plans(self.mode)):
            self.ask(plan)

    def _go_on_without(self, witness: Branch) -> None:
        """While a participant is down, only its own transactions wait."""
        self.record.succeed(witness, Reply(Outcome.DONE))
        witness.progress.data = witness.progress.data | {"is_blind": True}

    def _take_page(self, question: Branch, page: bytes) -> None:
        progress = self.record.edit(question)
        progress.data = {"after_attempt": progress.attempts, "pages": [*progress.data["pages"], page.decode()]}
        self.record.succeed(question, Reply(Outcome.DONE))
        if after := decode_answer(page).next:
            first = msgspec.json.decode(question.plan.payload, type=RowsQuestion)
            progress.body = Raw(msgspec.json.encode(structs.replace(first, after=after)))
            self.record.begin(question, ROWS)

    def _resolve(self, question: Branch, note: str) -> None:
        if question.progress.operation:
            if question.name == adoption.UNREACHED_BRANCH:
                self._inquiry.unreached, self._inquiry.conditions = [], {}
                self._inquiry.is_vouched_for = self._inquiry.awaits_proof
            self.record.succeed(question, Reply(Outcome.DONE))
            self.record.audit("resolve", question.name, note)
            self.record.hurry([one.name for one in self._questions()])

    def _conclude(self) -> None:
        record, inquiry, testimony = self.record, self._inquiry, Testimony(self.transaction)
        for name, branch in self.transaction.branches.items():
            if name.startswith(QUESTION_PREFIX) and branch.progress.data:
                record.edit(branch).data = None
        record.extend_deadline(inquiry.asked_at, record.now)
        inquiry.has_blind_spot = testimony.has_blind_spot
        lost_branches.take_back(self.mode, inquiry, testimony)
        inquiry.awaits_proof = lost_branches.may_have_committed(self.mode, inquiry, testimony)
        if inquiry.awaits_proof:
            self._await_proof()
            return
        replies = {name: msgspec.json.decode(reply, type=Reply) for name, reply in inquiry.replies.items()}
        inquiry.is_open, inquiry.replies = False, {}
        record.update(inquiry=inquiry)
        rows, answered = testimony.rows, testimony.answered
        adoption.Adoption(self.mode, inquiry, rows, answered, self._replied, self._hand_to_mode).run(replies)
        if record.is_undecided and self.transaction.lacks_branches(inquiry.tried):  # A person has vouched for it.
            self.mode.abort(lost_branches.NEVER_COMMITTED)
        # An adopted branch has had no reply of its own. The answer shows that its next reply must have a receipt.
        for name in sorted(testimony.with_receipts & self.transaction.branches.keys()):
            record.edit(self.transaction.branches[name]).gives_receipts = True

    def _await_proof(self) -> None:
        """Asks again and again. `reconcile` asks all participants, and ends the branches as those prove."""
        record = self.record
        self.ask_all(record.now)
        for question in self._questions():
            record.wait(question, record.now + self.transaction.retry.max_interval)
        adoption.hold_unreached(record, lost_branches.NO_PROOF)

    def _must_ask_at_timeout(self) -> bool:
        """Whether an open transaction was asked about in time, and its caller has not come back since the gap."""
        is_in_doubt = self._inquiry.has_seen_loss or self._inquiry.has_blind_spot
        return is_in_doubt and witnesses.are_needed(self.transaction) and lost_branches.has_expired_open(self.mode)

    def _questions(self) -> list[Branch]:
        """Returns the questions that have no answer yet."""
        under_way = self.record.under_way() if self.is_asking else ()
        return [one for one in under_way if one.progress.operation == ROWS and one.name != adoption.UNREACHED_BRANCH]

    def _due_questions(self) -> list[Branch]:
        return [branch for branch in self.record.due() if branch.progress.operation == ROWS]

    def _is_overdue(self, question: Branch) -> bool:
        """Whether a call has failed, has been put off because its host is paused or full, or finds no sender."""
        progress = question.progress
        if self._inquiry.awaits_proof:
            return True
        is_unsent = progress.next_at is not None and progress.next_at + UNSENT_SECONDS <= self.record.now
        if witnesses.is_witness(question.name):  # Its failure soon ends the question.
            return is_unsent
        if progress.sender or progress.queued:
            return bool(progress.failures)
        return bool(progress.failures) or progress.attempts > progress.data["after_attempt"] or is_unsent
