"""What the coordinator does by itself after its store has gone back."""

import pytest

from coordinator.core.inquiry import InquiryRules
from coordinator.store import nodes
from coordinator.testing.network import Passage
from coordinator.transports import Response
from tcc.participant import questions
from tests.simulation.stories import NORTH, OLD, PAYOUT, SOUTH, WEST, actions, leg, story
from tests.support.machines import machine, task, update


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


@pytest.mark.parametrize(("mode", "ending"), [("tcc", "confirm"), ("saga", "compensate")])
@story
async def test_a_proxy_cannot_end_a_branch_that_is_known_only_from_an_answer(world, mode, ending):
    world.down = "north"
    branches = [leg("a", NORTH), leg("b", NORTH, refuses=mode == "saga")]
    await world.post("", id="t", mode=mode, wait=0.1, branches=branches)
    copy, world.down = world.store.sqlite.serialize(), None
    world.lies[ending] = [Response(503)]
    while world.lies[ending]:
        await world.wait(0.1)
    await world.wait(0.1)
    world.lies[ending] = [Response(200, b'{"status": "ok"}')] * 2
    await world.restore(copy, 0)
    assert (await world.show())["state"] == ("committed" if mode == "tcc" else "aborted")
    both = {"a": ["try", "confirm"], "b": ["try", "confirm"]}
    assert world.effects() == (both if mode == "tcc" else {"a": ["try", "cancel"]})


@story
async def test_a_passing_server_error_does_not_mean_that_the_question_is_lacking(world):
    world.down = "north"
    await world.post("", id="t", timeout=20, wait=0.1, branches=[leg("a", NORTH)])
    copy, world.down = world.store.sqlite.serialize(), None
    await world.wait(5)
    world.lies["@rows"] = [Response(500, b"{}")] * 2
    await world.restore(copy)
    assert (await world.show())["state"] == "committed"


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


@story
async def test_a_second_gap_clears_a_step_that_is_no_longer_unreached(world):
    await world.post("", id="t", mode="saga", wait=0.5, branches=[leg("a", NORTH, slow=True), leg("b", SOUTH)])
    copy = world.store.sqlite.serialize()
    await world.post("/t/branches/a/complete", result=1)
    await world.wait(1)
    await world.restore(copy)
    await world.wait(60)
    assert (await world.show())["stuck"]
    world.banks.participants["south"].backend.rows.clear()  # It has gone back too.
    world.is_slow = False
    await world.restore(world.store.sqlite.serialize())
    await world.wait(60)
    view = await world.show()
    assert (view["state"], view["stuck"]) == ("committed", False)


async def start_machine(world, states, **options):
    body = {"definition": machine(states), "services": {"shop": NORTH}}
    assert (await world.request("PUT", "/v1/machines/m", body))[0] == 200
    await world.post("", id="t", mode="machine", machine="m", wait=0.5, **options)


@story
async def test_a_restart_does_not_take_an_unfinished_task_of_a_parallel_loop_for_a_lost_one(world):
    loop, body = {"Collection": [{"amount": 1, "refuses": True}, {"amount": 1}], "Parallel": 2}, ["$.[loopElement]"]
    retry = [{"Exceptions": ["refused"], "MaxAttempts": 99}]
    states = {"a": update("post", Input=body, Loop=loop, Retry=retry), "undo_post": task("undo_post", Input=body)}
    await start_machine(world, states, timeout=20)
    await world.restore(world.store.sqlite.serialize(), 0)
    await world.wait(30)
    view = await world.show()
    assert (view["state"], view["stuck"], world.effects()) == ("aborted", False, {"a-loop-1": ["try", "cancel"]})


@story
async def test_a_signal_that_was_kept_during_the_questions_beats_a_machines_timeout(world):
    states = {"a": update("post", "w", Input=[{"amount": 1}]), "w": {"Type": "Wait", "Signal": "ok"}}
    await start_machine(world, states, timeout=20)
    world.down = "north"
    await world.restore(world.store.sqlite.serialize(), 0)
    assert (await world.post("/t/signals/ok", data=1))[0] == 200
    await world.wait(30)
    world.down = None
    await world.wait(70)
    assert (await world.show())["state"] == "committed"
