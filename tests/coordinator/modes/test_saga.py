"""The saga and undo rules, with no I/O."""

import random

import pytest
from msgspec import Raw

from coordinator.core.commands import Abort, Complete
from coordinator.core.events import Deferred, ErrorKind, Lost, Replied, Reply, Woken
from coordinator.core.model import LOCKS_BRANCH, Branch, Plan, Progress, Retry, Transaction
from coordinator.core.transitions import LOCK
from coordinator.modes import rules_for
from coordinator.modes.undo import undo_of
from tcc.errors import RequestError
from tcc.protocol import Outcome
from tests.support.replies import answered


def step(name, *after, **fields):
    return Plan(name, fields.pop("url", f"http://{name}"), after=list(after), **fields)


def saga(*plans, **fields):
    branches = {plan.name: Branch(plan, Progress()) for plan in plans}
    return Transaction("t", "run", "saga", 1000.0, branches=branches, **fields)


class Telling:
    """With `reloads`, the rules are made anew for each event, as they are after a restart."""

    def __init__(self, transaction, reloads):
        self.transaction, self.rules, self.reloads, self.now = transaction, rules_for(transaction), reloads, 1000.0
        self.first_calls = self.then()

    def then(self, *events, after=0):
        self.now += after
        self.rules = rules_for(self.transaction) if self.reloads else self.rules
        for event in events:
            self.rules.apply(event, self.now)
        calls = self.rules.plan_calls(self.now, "node")
        return sorted(("undo " if call.operation == "compensate" else "") + call.branch for call in calls)

    def answer(self, name, status=200, **more):
        progress = self.progress(name)
        return self.then(Replied(name, progress.operation, progress.attempts, answered(status, **more)))

    def progress(self, name):
        return self.transaction.branches[name].progress


@pytest.fixture(params=[False, True], ids=["kept", "reloaded"])
def tell(request):
    return lambda transaction: Telling(transaction, request.param)


def diamond():
    return saga(step("a"), step("b", "a"), step("c", "a"), step("d", "b", "c"))


def test_step_starts_when_all_that_it_comes_after_are_done(tell):
    story = tell(diamond())

    assert story.first_calls == ["a"]
    assert [story.answer(name) for name in "acbd"] == [["b", "c"], [], ["d"], []]
    assert story.transaction.state == "committed"


def test_compensation_runs_in_reverse_and_includes_the_refused_step(tell):
    story = tell(diamond())
    for name in "abc":
        story.answer(name)

    assert story.answer("d", 409, message="no") == ["undo d"]
    assert [story.answer(name) for name in "dbca"] == [["undo b", "undo c"], [], ["undo a"], []]
    assert (story.transaction.state, story.transaction.reason.branch) == ("aborted", "d")


def test_abort_overtakes_a_step_in_flight_and_spares_those_not_started(tell):
    story = tell(diamond())
    story.answer("a")

    assert story.answer("b", 409) == ["undo b", "undo c"]
    assert story.then(Replied("c", "action", 1, Reply(Outcome.DONE, 200))) == []
    assert story.progress("d").state == "waiting"


def test_unanswered_harmless_step_is_shown_as_unknown(tell):
    story = tell(saga(step("a"), step("mail", "a", operations={"compensate": None}, harmless=True)))
    story.answer("a")

    assert story.then(Abort()) == []
    assert story.answer("mail", 503) == ["undo a"]
    assert story.progress("mail").state == "unknown"


def test_step_that_was_refused_after_a_payout_stays_refused_when_a_person_aborts(tell):
    final = {"operations": {"compensate": None}}
    story = tell(saga(step("payout", **final), step("fee", "payout", **final)))
    story.answer("payout")
    assert (story.answer("fee", 409), story.transaction.stuck) == ([], True)

    story.then(Abort())

    assert (story.progress("fee").state, story.progress("payout").needs_operator) == ("refused", True)


def test_step_has_its_own_retry_policy(tell):
    story = tell(saga(step("a", retry=Retry(attempts=2, interval=5))))

    assert story.answer("a", 503) == story.then(after=3) == []
    assert story.then(after=2) == ["a"]
    assert story.answer("a", 503) == ["undo a"]


def test_step_timeout_counts_from_the_start_of_the_step(tell):
    story = tell(saga(step("a"), step("b", "a", timeout=5)))
    story.then(after=86400)
    story.answer("a")

    assert story.then(after=4.9) == []
    assert story.then(after=0.1) == ["undo b"]
    assert (story.transaction.reason.branch, story.transaction.reason.code) == ("b", "timeout")


def test_pivot_in_doubt_outlasts_attempts_timeout_and_abort(tell):
    story = tell(saga(step("a"), step("pay", "a", pivot=True), deadline=1010.0))
    story.answer("a")

    for _ in range(20):
        assert story.answer("pay", 503) + story.then(after=60) == ["pay"]
    with pytest.raises(RequestError, match="pivot"):
        story.then(Abort())
    assert story.transaction.stuck
    story.answer("pay")
    assert (story.transaction.state, story.transaction.stuck) == ("committed", False)


@pytest.mark.parametrize(
    ("status", "calls", "state"), [(200, ["side"], "committing"), (409, ["undo pay", "undo side"], "aborting")]
)
def test_failure_beside_a_pivot_in_doubt_waits_for_its_answer(tell, status, calls, state):
    story = tell(saga(step("pay", pivot=True), step("side")))

    assert story.answer("side", 409) == []
    assert (story.answer("pay", status), story.transaction.state) == (calls, state)


@pytest.mark.parametrize("pivot", [True, False], ids=["after the pivot", "forward recovery"])
def test_committing_saga_repeats_a_refused_step(tell, pivot):
    story = tell(saga(step("a", pivot=pivot), step("b", "a"), forward=not pivot, deadline=1001.0))
    story.answer("a")

    assert story.answer("b", 409) + story.then(after=60) == ["b"]
    assert (story.transaction.state, story.transaction.stuck) == ("committing", True)


@pytest.mark.parametrize(
    ("first", "operations", "state"),
    [(504, {"compensate": None}, "running"), (500, {"compensate": None}, "aborted"), (504, {}, "aborting")],
)
def test_refusal_does_not_settle_a_pivot_whose_earlier_send_can_still_land(tell, first, operations, state):
    story = tell(saga(step("pay", pivot=True, operations=operations)))
    story.answer("pay", first)
    story.then(after=1)

    story.answer("pay", 409)

    assert (story.transaction.state, story.transaction.stuck) == (state, state == "running")
    story.then(Complete("pay", Reply(Outcome.REFUSED)))
    assert story.transaction.state in ("aborting", "aborted")


def test_input_that_cannot_be_evaluated_aborts_before_its_step_starts(tell):
    story = tell(saga(step("a"), step("b", "a", inputs={"n": "abs(a.n)"})))

    assert story.answer("a", result=Raw(b'{"n": "x"}')) == ["undo a"]
    assert (story.transaction.reason.code, story.progress("b").started_at) == ("bad_input", None)


def test_week_of_pending_takes_few_polls_and_is_not_stuck(tell):
    story, polls = tell(saga(step("approval"), step("b", "approval"))), 0
    while story.now < 1000 + 7 * 86400:
        story.answer("approval", 202)
        polls += len(story.then(after=story.rules.wake_at() - story.now + 0.001))

    assert 7 * 24 <= polls < 300
    assert not story.transaction.stuck
    assert story.then(Complete("approval", Reply(Outcome.DONE))) == ["b"]


def test_no_step_starts_before_the_locks_are_held(tell):
    story = tell(saga(step("a"), locks=["x"], deadline=1100.0))

    assert story.first_calls == ["@locks"]
    assert story.answer("@locks", 202, retry_after=600) == story.then(after=100) == []
    assert story.transaction.state == "aborted"


def test_undo_compensates_in_reverse_under_the_locks_and_keys_of_the_original(tell):
    original = tell(saga(step("a"), step("b", "a"), step("c", "b", operations={"compensate": None}), locks=["x"]))
    with pytest.raises(RequestError, match="not committed"):
        undo_of(original.rules.mode, "other", 1000.0)
    for name in ("@locks", "a", "b", "c"):
        original.answer(name)

    story = tell(undo_of(original.rules.mode, "other", 1000.0))

    assert story.first_calls == ["@locks"]
    assert [story.answer(name) for name in ("@locks", "b", "a")] == [["undo b"], ["undo a"], []]
    assert (story.transaction.state, story.transaction.undo_of) == ("committed", ("t", "run"))


@pytest.mark.parametrize(
    ("ending", "calls"),
    [
        (Replied("f", "action", 1, Reply(Outcome.REFUSED, 409)), []),
        (Deferred("f", 1, 0), []),
        (Replied("f", "action", 1, Reply(Outcome.DONE, changes={})), ["undo f"]),
        (Replied("f", "action", 1, Reply(Outcome.UNKNOWN, code="E", error=ErrorKind.RAISED, changes={})), ["undo f"]),
        (Lost("f", 1), ["undo f"]),
    ],
)
def test_function_is_compensated_after_its_end_and_only_if_it_may_have_acted(tell, ending, calls):
    story = tell(saga(step("f", url="local:saga/f", undo_unfinished=True)))

    assert story.then(Abort()) == []
    assert story.then(ending) == calls


@pytest.mark.parametrize("copes", [True, False])
def test_function_that_refuses_its_repeat_after_a_crash_is_compensated_or_stuck(tell, copes):
    story = tell(saga(step("f", url="local:saga/f", undo_unfinished=copes)))

    assert story.then(Lost("f", 1)) == ["f"]
    assert (story.answer("f", 409), story.transaction.stuck) == (["undo f"] * copes, not copes)


@pytest.mark.parametrize("seed", range(100))
def test_any_graph_keeps_its_order_whatever_the_replies(tell, seed):
    chance, names = random.Random(seed), "abcdefg"
    pivot = chance.choice(names + "-" * 7)
    after = {name: [other for other in names[:at] if chance.random() < 0.3] for at, name in enumerate(names)}
    story = tell(saga(*(step(name, *after[name], pivot=name == pivot) for name in names)))
    started, done, undone, calls = set(), set(), set(), story.first_calls
    while not story.rules.record.is_settled:
        for call in calls:
            if call.startswith("undo "):
                assert {name for name in started if call[-1] in after[name]} <= undone
                assert pivot not in done
            else:
                assert done >= set(after[call])
                started.add(call)
        if not story.rules.record.in_flight:
            calls = story.then(after=60)
            continue
        name, status = (
            chance.choice(sorted(story.rules.record.in_flight)),
            chance.choice([200] * 9 + [409, 503, 503, 202]),
        )
        if status == 200:
            (done if story.progress(name).operation == "action" else undone).add(name)
        calls = story.answer(name, status)

    assert (done, undone) == (set(names), set()) if story.transaction.state == "committed" else undone == started


def test_locks_are_asked_for_again_when_a_release_overtakes_the_answer(tell):
    story = tell(saga(step("a"), locks=["account:7"]))
    too_old = Replied(LOCKS_BRANCH, LOCK, 1, Reply(Outcome.PENDING, 202, retry_after=60))

    assert story.first_calls == [LOCKS_BRANCH]
    assert story.then(Woken()) == [LOCKS_BRANCH]
    assert story.then(too_old) == []
    assert story.answer(LOCKS_BRANCH) == ["a"]


def test_release_ends_the_pause_between_requests_for_locks(tell):
    story = tell(saga(step("a"), locks=["account:7"]))

    assert story.answer(LOCKS_BRANCH, 202, retry_after=60) == []
    assert story.then(Woken(), after=1) == [LOCKS_BRANCH]
