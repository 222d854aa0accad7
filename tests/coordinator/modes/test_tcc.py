"""The TCC rules, with no I/O."""

import pytest

from coordinator.core.commands import Abort, AddBranch, Commit, Repair, Resolve, RetryNow
from coordinator.core.events import Lost, Replied
from coordinator.core.model import DEFAULT_RETRY, Branch, Operation, Plan, Progress, Retry, Transaction
from coordinator.core.retry import poll_delay, retry_delay
from coordinator.modes import rules_for
from coordinator.transports import Response, wire
from tcc.errors import RequestError
from tests.support.replies import answered


class Story:
    def __init__(self, *names, **fields):
        branches = {name: Branch(Plan(name, f"http://{name}"), Progress()) for name in names}
        self.transaction = Transaction("t", "run", "tcc", 1000.0, deadline=1030.0, branches=branches, **fields)
        self.now = 1000.0
        self.first_calls = self.then()

    def then(self, *events, after=0):
        """The calls that follow. The rules are made anew each time, as after a reload."""
        self.now += after
        rules = rules_for(self.transaction)
        for event in events:
            rules.apply(event, self.now)
        return sorted(f"{call.branch} {call.operation}" for call in rules.plan_calls(self.now, "node"))

    def answer(self, name, status=200, after=0, **more):
        progress = self.transaction.branches[name].progress
        reply = answered(status, **more)
        return self.then(Replied(name, progress.operation, progress.attempts, reply), after=after)

    def add_child(self, parent, name):
        return self.then(AddBranch(Plan(name, "http://child", parent=parent, fingerprint=name)))


def test_confirms_follow_the_last_try():
    story = Story("a", "b")

    assert story.first_calls == ["a try", "b try"]
    assert story.answer("a") == []
    assert story.answer("b") == ["a confirm", "b confirm"]
    assert story.answer("a") == story.answer("b", after=3600) == []
    assert story.transaction.state == "committed"


def test_commit_that_comes_after_the_deadline_aborts():
    story = Story("a", open=True)
    story.answer("a")

    assert story.then(Commit(), after=30) == ["a cancel"]
    assert story.transaction.reason.code == "timeout"


def test_branch_that_comes_after_the_deadline_is_never_called():
    story = Story(open=True)

    assert story.then(AddBranch(Plan("a", "http://a")), after=31) == []
    assert story.transaction.state == "aborted"


def test_added_branch_amends_the_transactions_retry_policy():
    story = Story(open=True, retry=Retry(attempts=7, interval=2))
    story.then(AddBranch(Plan("a", "http://a"), retry={"max_interval": 1}))

    assert story.transaction.branches["a"].plan.retry == Retry(attempts=7, interval=1, max_interval=1)


def test_late_replies_to_an_overtaken_try_change_nothing():
    story = Story("a")
    story.then(Abort())

    for status in (200, 409):
        assert story.then(Replied("a", "try", 1, answered(status))) == []
    assert story.transaction.branches["a"].progress.state == "cancelling"


def test_lost_call_is_repeated_at_once_and_once_only():
    story = Story("a")

    assert [story.then(Lost("a", attempt)) for attempt in (1, 1, 2)] == [["a try"], [], ["a try"]]


@pytest.mark.parametrize(("status", "failures"), [(404, 1), (405, 1), (409, 1), (500, 10), (202, 10)])
def test_second_phase_is_stuck_after(status, failures):
    story = Story("a")
    story.answer("a")
    for _ in range(failures):
        assert not story.transaction.stuck
        story.answer("a", status)
        assert story.then(after=60) == ["a confirm"]
    assert story.transaction.stuck

    story.answer("a")
    assert (story.transaction.state, story.transaction.stuck) == ("committed", False)


def test_no_command_reverses_or_makes_a_decision_by_hand():
    story = Story("a")
    with pytest.raises(RequestError, match="decided"):
        story.then(Resolve("a", "note"))
    story.answer("a")
    with pytest.raises(RequestError, match="decided as a commit"):
        story.then(Abort())


def test_repair_that_would_change_no_call_is_refused():
    story = Story(open=True)
    story.then(AddBranch(Plan("a", operations=dict.fromkeys(["try", "confirm", "cancel"], Operation("http://a")))))

    with pytest.raises(RequestError, match="name the one to repair"):
        story.then(RetryNow([Repair("a", url="http://b")]))


def test_children_are_confirmed_when_listed_and_cancelled_before_their_parent():
    listed, refused = Story("p"), Story("p")
    for story in (listed, refused):
        assert story.add_child("p", "p.c") == ["p.c try"]
        story.answer("p.c")

    assert listed.answer("p", children=("p.c",)) == ["p confirm", "p.c confirm"]
    assert refused.answer("p", 409) == ["p.c cancel"]
    assert refused.answer("p.c") == ["p cancel"]


@pytest.mark.parametrize(("children", "code"), [((), "orphaned_child"), (("p.c", "p.d"), "missing_child")])
def test_parent_must_list_exactly_its_stored_children(children, code):
    story = Story("p")
    story.add_child("p", "p.c")
    story.answer("p.c")

    assert story.answer("p", children=children) == ["p.c cancel"]
    assert story.transaction.reason.code == code


def test_child_of_a_finished_try_is_refused():
    story = Story("p", "q")
    story.answer("p")
    with pytest.raises(RequestError, match="no try of 'p'"):
        story.add_child("p", "p.late")


def test_backoff_doubles_with_jitter_up_to_its_limit():
    for failures, full in [(1, 0.2), (2, 0.4), (5, 3.2), (10, 60), (10**6, 60)]:
        delays = {retry_delay(DEFAULT_RETRY, failures, f"seed{number}") for number in range(50)}
        assert len(delays) == 50
        assert 0.75 * full <= min(delays) < max(delays) <= full


def test_pending_is_polled_less_the_longer_it_lasts():
    assert [poll_delay(DEFAULT_RETRY, None, waited) for waited in (0, 10, 300, 86400)] == [0.2, 5, 60, 3600]
    assert [poll_delay(DEFAULT_RETRY, asked, 0) for asked in (0, 7200)] == [0.2, 7200]


def test_reply_is_judged_by_a_receipt_that_another_coordinator_stored_after_it_was_read():
    story = Story("a", "b")
    story.answer("b", 409)
    branch = story.transaction.branches["a"]
    from_proxy = wire.read_reply(branch, "cancel", "key", Response(200, b"{}"), story.now)
    late = wire.read_reply(branch, "try", "key", Response(200, b"{}", receipt="key"), story.now)

    story.then(Replied("a", "try", 1, late), Replied("a", "cancel", 2, from_proxy))

    assert branch.progress.state == "cancelling"
    assert "the reply has no TCC-Receipt" in branch.progress.last_error
