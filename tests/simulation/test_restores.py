"""Single stories of a store that goes back, on virtual time and with real participants."""

import asyncio
import inspect
from functools import wraps

import pytest

from coordinator.core.inquiry import InquiryRules
from coordinator.store import nodes, shared_settings
from coordinator.testing.network import Passage
from coordinator.transports import Response
from tcc.participant import questions
from tests.simulation.restores import URLS, RestoreWorld
from tests.simulation.world import EPOCH, Violation
from tests.support.ledger import headers_for

NORTH, SOUTH, WEST = URLS
OLD = "http://old/bank"  # It lacks the questions.
PAYOUT = {"url": "http://old/bank/payout"}


class Story(RestoreWorld):
    def __init__(self):
        super().__init__(0, None, EPOCH, Violation)
        self.weather.is_calm, self.weather.nodes, self.weather.network_seconds = True, 1, 0.01
        self.is_slow, self.other_calls, self.lack = True, [], Response(404)
        self.banks._is_slow = lambda: self.is_slow
        self.others = self._answer_as_old
        self.start_node()

    async def post(self, path, attempts=30, **body):
        return await self.request("POST", f"/v1/transactions{path}", body, attempts)

    async def show(self, id="t"):
        return (await self.request("GET", f"/v1/transactions/{id}"))[1]

    async def copy_then_go_on(self, *branches, **options):
        """Returns a copy from when the slow branch was pending. The transaction has gone on since."""
        await self.post("", id="t", branches=branches, wait=0.1, **{"timeout": 20} | options)
        copy, self.is_slow = self.store.sqlite.serialize(), False
        await self.wait(5)
        return copy

    async def restore(self, copy, seconds=100):
        await self.restore_while_stopped(copy, seconds)
        await self.wait(8)

    def effects(self, id="t"):
        found = self.banks.effects.items()
        return {name: [phase for phase, _ in effects] for (of, _, name), effects in found if of == id}

    async def found(self, *urls, **options):
        return [(one["kind"], one["status"], one["action"]) for one in await self.reconcile(urls, **options)]

    def _answer_as_old(self, request):
        if request.operation.startswith("@"):
            return self.lack
        self.other_calls.append(request.operation)
        return Response(200, b"{}")


def story(test):
    @wraps(test)
    def play(**parameters):
        world = Story()
        try:
            playing = world.loop.start(test(world, **parameters))
            assert world.loop.run(playing.done, 10_000)
        finally:
            world.close()

    play.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    return play


def leg(name, url, **payload):
    return {"name": name, "url": url, "payload": {"amount": 1, **payload}}


def actions(view):
    return [entry["action"] for entry in view["audit"]]


@story
async def test_a_half_confirmed_order_commits_long_after_its_timeout(world):
    await world.post("", id="t", open=True, timeout=20, branches=[leg("a", NORTH), leg("b", SOUTH)])
    copy, world.down = world.store.sqlite.serialize(), "south"
    await world.post("/t/commit")
    world.down = None
    await world.restore(copy)
    view = await world.show()
    assert (view["state"], actions(view)) == ("committed", ["adopt"])
    assert world.effects() == {"a": ["try", "confirm"], "b": ["try", "confirm"]}


async def commit_after_the_copy(world, passage):
    """Returns a copy from before the commit. The timeout has passed, and each confirm has taken the passage."""
    await world.post("", id="t", open=True, timeout=3, branches=[leg("a", NORTH), leg("b", SOUTH)])
    copy, usual = world.store.sqlite.serialize(), world.weather.passage
    await world.wait(2.5)
    world.weather.passage = lambda: passage
    await world.post("/t/commit", wait=1)
    world.weather.passage = usual
    return copy


@pytest.mark.parametrize("then", ["runs on", "is replaced"])
@story
async def test_a_question_does_not_overtake_a_confirm_that_is_on_its_way(world, then):
    world.go_back(await commit_after_the_copy(world, Passage(arrivals=(7,))))
    if then == "is replaced":
        world.nodes[0].engine.dispatcher.local_only = True  # It notices the loss, and leaves the asking to the next.
        await world.wait(1.5)
        world.nodes[0].crash()
    await world.wait(20)
    assert (await world.show())["state"] == "committed"


@story
async def test_a_coordinator_that_is_younger_than_the_copy_sees_the_loss(world):
    await world.show("nothing")
    copy = world.store.sqlite.serialize()
    world.nodes[0].crash()
    await world.wait(3)
    world.go_back(copy)
    await world.wait(2)
    assert world.now() - 2 <= world.nodes[-1].engine.continuity.lost_at


@story
async def test_a_heartbeat_does_not_cover_up_a_restore(world, monkeypatch):
    copies, announce = [await commit_after_the_copy(world, Passage())], nodes.announce

    def restore_and_announce(*arguments):
        while copies:
            world.go_back(copies.pop())
        return announce(*arguments)

    monkeypatch.setattr(nodes, "announce", restore_and_announce)
    await world.wait(20)
    view = await world.show()
    assert (view["state"], actions(view)) == ("committed", ["adopt"])


async def add_after_the_copy(world, added, commits):
    """The copy lacks the second branch. If the transaction commits, only that branch is confirmed."""
    await world.post("", id="t", open=True, timeout=30, branches=[leg("a", NORTH)])
    copy = world.store.sqlite.serialize()
    await world.post("/t/branches", **leg(added, SOUTH))
    if added == "a.child":
        rows = world.banks.participants["north"].backend.rows
        rows |= {key: row._replace(children=f"a.child{row.children}") for key, row in rows.items()}
    world.down = "north"
    await (world.post("/t/commit") if commits else world.wait(0))
    await world.wait(3)
    await (world.restore_while_stopped(copy, 0) if added == "a.child" else world.restore_under_them(copy))
    world.down = None


@pytest.mark.parametrize("added", ["b", "a.child"])
@pytest.mark.parametrize(("state", "ending"), [("committed", "confirm"), ("aborted", "cancel")])
@story
async def test_a_record_that_may_lack_a_confirmed_branch_waits_for_reconcile(world, added, state, ending):
    await add_after_the_copy(world, added, commits=state == "committed")
    await world.wait(60)
    view = await world.show()
    assert (view["state"], view["stuck"], world.effects()["a"]) == ("running", True, ["try"])
    assert "tcc reconcile" in view["questions"][0]["last_error"]
    assert await world.found(NORTH, apply=True) == [("open_hold", "person", None)]
    assert await world.found(*URLS, apply=True, no_others=state == "aborted") == [("open_hold", "settled", ending)]
    await world.wait(60)
    view = await world.show()
    assert (view["state"], view["stuck"], await world.found(*URLS)) == (state, False, [])
    assert world.effects() == {name: ["try", ending] for name in ("a", added)}


@story
async def test_a_person_can_let_a_record_that_may_lack_branches_go_on(world):
    await add_after_the_copy(world, "b", commits=False)
    await world.wait(60)
    await world.post("/t/resolve", branch="@ask:a", note="its caller never committed")
    await world.wait(5)
    assert ((await world.show())["state"], world.effects()["a"]) == ("aborted", ["try", "cancel"])


@story
async def test_a_caller_can_go_on_with_its_open_transaction_after_a_loss(world):
    await add_after_the_copy(world, "b", commits=False)
    await world.post("/t/branches", **leg("b", SOUTH))
    assert (await world.post("/t/commit"))[1]["state"] == "committed"


@story
async def test_a_caller_cannot_commit_what_was_aborted_or_abort_what_was_committed(world):
    for id in "ab":
        await world.post("", id=id, open=True, timeout=900, branches=[leg("x", NORTH)])
    copy = world.store.sqlite.serialize()
    await world.post("/a/abort")
    await world.post("/b/commit")
    await world.restore(copy)
    status, view = await world.post("/a/commit", attempts=1)
    assert (status, view["reason"]["code"]) == (409, "aborted_earlier")
    assert (await world.post("/b/abort", attempts=1))[1]["code"] == "already_committed"


@pytest.mark.parametrize("page_bytes", [10**5, 200])
@story
async def test_a_committed_saga_is_not_compensated(world, page_bytes, monkeypatch):
    monkeypatch.setattr(questions, "PAGE_BYTES", page_bytes)
    steps = leg("a", NORTH, slow=True), {"name": "nap", "sleep": 1}, leg("b", NORTH), leg("c", SOUTH)
    await world.post("", id="first", mode="saga", locks=["till"], wait=0.1, branches=[leg("a", WEST, slow=True)])
    await world.restore(await world.copy_then_go_on(*steps, mode="saga", locks=["till"]))
    view = await world.show()
    assert (view["state"], actions(view)) == ("committed", ["adopt"])
    assert view["branches"][-1]["result"] == {"opposite": -1}
    assert world.effects() == {name: ["try"] for name in "abc"}


@story
async def test_only_the_transactions_of_a_silent_participant_wait_and_they_say_so(world):
    await world.post("", id="t", open=True, timeout=20, branches=[leg("a", NORTH), leg("b", SOUTH)])
    await world.post("", id="other", open=True, timeout=20, branches=[leg("a", NORTH)])
    world.down = "south"
    await world.restore(world.store.sqlite.serialize())
    view = await world.show()
    [question] = view["questions"]
    assert (view["state"], view["stuck"], question["name"]) == ("running", True, "@ask:b")
    assert "`resolve` this question" in question["last_error"]
    assert (await world.show("other"))["state"] == "aborted"
    assert await world.post("/t/abort", attempts=1) == (None, None)
    await world.post("/t/resolve", branch="@ask:b", note="it is gone for good")
    view = await world.show()
    assert (view["state"], actions(view)) == ("aborting", ["resolve"])


@story
async def test_a_question_follows_the_repair_of_its_branch(world):
    await world.post("", id="t", open=True, timeout=900, branches=[leg("a", NORTH)])
    copy = world.store.sqlite.serialize()
    await world.post("/t/commit")
    world.down, world.banks.participants["moved"] = "north", world.banks.participants["north"]
    await world.restore(copy)
    await world.post("/t/retry", branch="a", url="http://moved/bank")
    await world.wait(2)
    assert (await world.show())["state"] == "committed"


@pytest.mark.parametrize(
    ("reply", "state"),
    [
        *((Response(status, b"{}"), "aborted") for status in (200, 302, 400, 403, 404, 405, 500, 501)),
        *((Response(status), "running") for status in (429, 502, 503)),
        (Response(200, b"<html>We will be back"), "running"),
    ],
)
@story
async def test_a_participant_that_lacks_the_question_is_treated_as_before(world, reply, state):
    world.lack = reply
    await world.post("", id="t", open=True, timeout=20, branches=[leg("a", OLD)])
    await world.restore(world.store.sqlite.serialize())
    assert (await world.show())["state"] == state


@story
async def test_a_coordinator_that_joins_a_running_one_asks_nothing(world, monkeypatch):
    monkeypatch.setattr(InquiryRules, "ask", None)
    await world.post("", id="t", open=True, timeout=900, branches=[leg("a", NORTH)])
    world.start_node()
    await world.wait(4)
    world.nodes[0].crash()
    world.nodes[-1].process.pause()  # The one that the cluster has started in its place.
    assert (await world.post("/t/commit"))[0] == 200


@story
async def test_a_payout_that_may_have_been_made_is_not_made_again(world):
    steps = leg("a", NORTH, slow=True), leg("b", SOUTH), {"name": "pay", "action": PAYOUT, "compensate": None}
    await world.restore(await world.copy_then_go_on(*steps, mode="saga", timeout=900))
    view = await world.show()
    assert (view["stuck"], view["branches"][-1]["needs_operator"], world.other_calls) == (True, True, ["action"])
    assert (await world.post("/t/branches/pay/complete", result=1))[1]["state"] == "committed"


@story
async def test_a_lost_signal_is_asked_for_again_and_does_not_time_out(world):
    steps = [leg("a", NORTH), {"name": "approval", "signal": "ok", "timeout": 10}, leg("b", SOUTH)]
    await world.post("", id="t", mode="saga", branches=steps, wait=0.5)
    copy = world.store.sqlite.serialize()
    await world.post("/t/signals/ok", data=1)
    await world.wait(1)
    await world.restore(copy)
    view = await world.show()
    assert (view["state"], view["stuck"]) == ("running", True)
    await world.post("/t/signals/ok", data=1)
    await world.wait(1)
    view = await world.show()
    assert (view["state"], view["stuck"], world.effects()) == ("committed", False, {"a": ["try"], "b": ["try"]})


@story
async def test_an_abort_waits_for_a_person_if_it_cannot_reach_a_step_that_ran(world):
    steps = leg("a", NORTH, slow=True), leg("b", OLD), leg("c", SOUTH, refuses=True)
    await world.restore(await world.copy_then_go_on(*steps, mode="saga"))
    view = await world.show()
    [held] = view["questions"]
    assert (view["state"], view["stuck"], "'b' took effect" in held["last_error"]) == ("aborting", True, True)
    await world.post("/t/resolve", branch=held["name"], note="b was compensated")
    await world.wait(1)
    assert (await world.show())["state"] == "aborted"


async def refund_after_the_copy(world, order, *first):
    """The wait timed out and the refund was made. The restored saga is still waiting."""
    either = leg("refund", SOUTH) | {"when": "w.timed_out"}, leg("ship", WEST) | {"when": "!(w.timed_out)"}
    wait = {"name": "w", "signal": "ok", "timeout": 3, "on_timeout": "continue"}
    await world.restore(await world.copy_then_go_on(*first, wait, *either[::order], mode="saga", timeout=900))


@pytest.mark.parametrize("state", ["running", "committing"])
@pytest.mark.parametrize("order", [1, -1])
@story
async def test_a_saga_does_not_take_a_second_path_after_a_restore(world, order, state):
    await refund_after_the_copy(world, order, leg("a", NORTH) | {"pivot": state == "committing"})
    await world.post("/t/signals/ok", data=1)
    await world.wait(3)
    view = await world.show()
    [ship] = (branch for branch in view["branches"] if branch["name"] == "ship")
    assert (view["state"], ship["needs_operator"], set(world.effects())) == (state, True, {"a", "refund"})
    await world.post("/t/branches/ship/complete", result=1)
    view = await world.show()
    assert (view["stuck"], "'refund' took effect" in view["questions"][0]["last_error"]) == (True, True)
    await world.post("/t/resolve", branch="@ask:@unreached", note="the refund stays")
    view = await world.show()
    assert (view["state"], view["stuck"]) == ("committed", False)


@pytest.mark.parametrize("order", [1, -1])
@story
async def test_a_person_can_say_that_a_wait_had_timed_out(world, order):
    await refund_after_the_copy(world, order)
    await world.post("/t/branches/w/complete", result={"data": None, "timed_out": True})
    await world.wait(3)
    view = await world.show()
    assert (view["state"], view["stuck"], world.effects()) == ("committed", False, {"refund": ["try"]})


@story
async def test_a_lost_completion_shows_as_stuck_with_no_timeout(world):
    await world.post("", id="t", mode="saga", wait=0.5, branches=[leg("a", NORTH, slow=True), leg("b", SOUTH)])
    copy = world.store.sqlite.serialize()
    await world.post("/t/branches/a/complete", result=1)
    await world.wait(1)
    await world.restore(copy)
    await world.wait(60)
    assert (await world.show())["stuck"]
    await world.post("/t/branches/a/complete", result=1)
    await world.wait(1)
    view = await world.show()
    assert (view["state"], view["stuck"], world.effects()["b"]) == ("committed", False, ["try"])


async def lose(world, *branches, commit_without=None, **options):
    """Starts a transaction after the copy, and restores that copy while it is held."""
    await world.show("nothing")
    copy = world.store.sqlite.serialize()
    await world.post("", id="t", branches=branches, wait=0.5, **options)
    if commit_without:
        world.down = commit_without
        await world.post("/t/commit")
        world.down = None
    await world.restore(copy, 0)


@story
async def test_a_hold_is_not_cancelled_if_a_participant_that_was_not_asked_may_have_confirmed(world):
    await lose(world, leg("a", NORTH), leg("b", SOUTH), open=True, commit_without="south")
    assert await world.found(SOUTH, WEST, apply=True) == [("open_hold", "person", None)]
    assert await world.found(*URLS) == [("open_hold", "provable", "confirm")]
    assert world.effects()["b"] == ["try"]
    [finding] = await world.reconcile(URLS, apply=True)
    settlement = await world.show(finding["settled_by"])
    assert (settlement["state"], settlement["undo_of"], actions(settlement)) == ("committed", "t", ["reconcile"])
    assert (world.effects()["b"], await world.found(*URLS)) == (["try", "confirm"], [])


@story
async def test_the_holds_of_an_open_transaction_are_cancelled_only_on_the_operators_word(world):
    await lose(world, leg("a", NORTH), open=True)
    assert await world.found(*URLS, apply=True) == [("open_hold", "person", None)]
    assert await world.found(*URLS, apply=True, no_others=True) == [("open_hold", "settled", "cancel")]
    assert world.effects() == {"a": ["try", "cancel"]}


@pytest.mark.parametrize(
    ("run", "age_days", "expected"),
    [
        ("OURS002" + "0" * 22, 1, ("settled", "cancel")),
        ("OURS003" + "0" * 22, 1, ("person", None)),  # Its third branch is elsewhere.
        ("OURS002" + "0" * 22, 8, ("person", None)),  # It may have been purged.
        ("OURS002" + "0" * 22, -1, ("person", None)),  # A coordinator on a copy of the store made it.
        ("fffffff002" + "0" * 22, 1, ("foreign", None)),
        ("0" * 24, 1, ("person", None)),
    ],
)
@story
async def test_only_this_stores_lost_holds_are_cancelled(world, run, age_days, expected, monkeypatch):
    await world.show("nothing")
    monkeypatch.setattr("tests.support.ledger.time.time", world.now)
    shared_settings.register(world.reader, world.settings, is_server=True, is_new_store=True)
    for name, bank in ("a", "north"), ("b", "south"):
        identity = {"run": run.replace("OURS", world.nodes[0].engine.origin), "branch": name, "age_days": age_days}
        world.banks.participants[bank].handle("try", headers_for("try", "t", **identity), b'{"amount": 1}')
    assert await world.found(*URLS, apply=True) == [("open_hold", *expected)]
    assert world.effects() == {name: ["try", "cancel"] if expected[1] else ["try"] for name in "ab"}


@story
async def test_a_lost_saga_is_listed_unless_all_of_its_steps_are_done(world):
    await world.show("nothing")
    copy = world.store.sqlite.serialize()
    await world.post("", id="whole", mode="saga", branches=[leg("a", NORTH), leg("b", SOUTH)])
    await world.post("", id="half", mode="saga", wait=1, branches=[leg("a", NORTH), leg("b", SOUTH, slow=True)])
    await world.restore(copy)
    [finding] = await world.reconcile(URLS, apply=True, no_others=True)
    assert (finding["transaction_id"], finding["kind"], finding["status"]) == ("half", "lost_saga", "person")


@story
async def test_a_restored_participant_gets_its_confirm_again_and_its_lost_hold_is_listed(world):
    rows = world.banks.participants["north"].backend.rows
    await world.post("", id="t", open=True, branches=[leg("a", NORTH)])
    copy = dict(rows)
    await world.post("/t/commit")
    await world.post("", id="held", open=True, timeout=900, branches=[leg("a", NORTH), leg("b", SOUTH)])
    await world.post("", id="paid", mode="saga", branches=[leg("a", NORTH)])
    rows.clear()
    rows.update(copy)
    findings = {one["transaction_id"]: (one["kind"], one["status"]) for one in await world.reconcile(URLS, apply=True)}
    assert findings == {"t": ("open_hold", "settled"), "held": ("lost_hold", "person"), "paid": ("lost_hold", "person")}
    assert [row.state for row in rows.values()] == ["confirmed"]


@story
async def test_a_restored_participant_gets_the_compensation_of_an_undo_again(world):
    rows = world.banks.participants["north"].backend.rows
    await world.post("", id="t", mode="saga", branches=[leg("a", NORTH)])
    copy = dict(rows)
    await world.post("/t/undo")
    rows.update(copy)
    assert await world.found(*URLS, apply=True) == [("differs", "settled", "compensate")]
    assert [row.state for row in rows.values()] == ["cancelled"]


@story
async def test_nobody_can_take_the_id_of_an_undo_or_a_settlement(world):
    await world.post("", id="t", mode="saga", branches=[leg("a", NORTH)])
    run = (await world.show())["run"]
    for id, status in (f"undo-{run}", 400), (f"reconcile-{run}-1", 400), (f"undo-{'f' * 32}", 200):
        assert (await world.post("", id=id, branches=[leg("a", NORTH)]))[0] == status


@pytest.mark.parametrize("urls", [[NORTH], [NORTH, SOUTH], [SOUTH, NORTH]])
@story
async def test_a_hold_that_a_repair_left_behind_is_listed_and_not_confirmed(world, urls):
    await world.post("", id="t", open=True, timeout=900, wait=0.5, branches=[leg("a", NORTH, slow=True)])
    rows = world.banks.participants["north"].backend.rows
    rows |= {key: row._replace(state="tried") for key, row in rows.items()}  # Its reply was lost.
    world.is_slow, world.down = False, "north"
    await world.post("/t/retry", branch="a", url=SOUTH)
    assert (await world.post("/t/commit"))[1]["state"] == "committed"
    world.down = None
    assert await world.found(*urls, apply=True) == [("open_hold", "person", None)]


@story
async def test_a_hold_is_not_cancelled_if_its_transactions_confirm_may_have_been_purged(world):
    await lose(world, leg("a", NORTH), leg("b", SOUTH), open=True, commit_without="south")
    north = world.banks.participants["north"].backend
    north.horizon = lambda participant: int(world.now() * 1000)
    north.rows.clear()
    assert await world.found(*URLS, apply=True, no_others=True) == [("open_hold", "person", None)]
    assert world.effects()["b"] == ["try"]


@story
async def test_live_traffic_gives_no_finding(world):
    async def traffic(number):
        await asyncio.sleep(number / 20)
        branches = [leg("a", NORTH), leg("b", SOUTH, refuses=number % 3 == 0)]
        await world.post("", id=f"t{number}", mode=("tcc", "saga")[number % 2], branches=branches)
        await world.post(f"/t{number}/undo")

    callers = [world.loop.start(traffic(number)) for number in range(30)]
    while not all(caller.done() for caller in callers):
        assert await world.found(*URLS, apply=True, no_others=True) == []


@pytest.mark.parametrize(("url", "code"), [(OLD, "no_questions"), (SOUTH, "no_answer"), ("ftp://x", "invalid_url")])
@story
async def test_a_participant_that_does_not_answer_stops_the_comparison(world, url, code):
    await lose(world, leg("a", NORTH), open=True)
    world.down = "south"
    body = {"urls": [NORTH, url], "apply": True, "no_others": True}
    assert (await world.request("POST", "/v1/reconcile", body))[1]["code"] == code
    assert world.effects() == {"a": ["try"]}
