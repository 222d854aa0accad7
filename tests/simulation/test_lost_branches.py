"""A TCC that gained branches after the copy, at participants that its restored record does not name."""

import pytest

from coordinator.core import witnesses
from coordinator.testing.network import Passage
from tests.simulation.restores import URLS
from tests.simulation.stories import NORTH, OLD, PAYOUT, SOUTH, WEST, actions, leg, story

ENDINGS = pytest.mark.parametrize(("state", "ending"), [("committed", "confirm"), ("aborted", "cancel")])
WAYS = pytest.mark.parametrize("way", ["stopped", "running"])


async def use(world, *urls):
    """Lets the store know these participants."""
    await world.post("", id="earlier", branches=[leg(f"x{number}", url) for number, url in enumerate(urls)])


async def open_and_copy(world, *branches, timeout=30):
    await world.post("", id="t", open=True, timeout=timeout, branches=branches)
    return world.store.sqlite.serialize()


async def go_back(world, copy, way):
    await world.wait(3)
    await (world.restore_while_stopped(copy, 0) if way == "stopped" else world.restore_under_them(copy))
    world.down = None


@WAYS
@ENDINGS
@pytest.mark.parametrize("in_copy", [[], ["a"]])
@story
async def test_it_gets_its_outcome_and_its_branches_back_with_no_operator(world, in_copy, state, ending, way):
    await use(world, NORTH, SOUTH)
    copy = await open_and_copy(world, *(leg(name, NORTH) for name in in_copy))
    for branch in leg("a", NORTH), leg("b", SOUTH):
        if branch["name"] not in in_copy:
            await world.post("/t/branches", **branch)
    world.down = "north"
    await world.post("/t/commit" if state == "committed" else "/t/abort")
    await go_back(world, copy, way)
    await world.wait(60)
    view = await world.show()
    assert (view["state"], view["stuck"], await world.found(*URLS)) == (state, False, [])
    assert world.effects() == {name: ["try", ending] for name in "ab"}
    assert [branch["name"] for branch in view["branches"]] == (["a", "b"] if state == "committed" else ["a"])


@story
async def test_a_caller_cannot_commit_an_empty_record_whose_branches_were_cancelled(world):
    await use(world, SOUTH)
    copy = await open_and_copy(world, timeout=900)
    await world.post("/t/branches", **leg("b", SOUTH))
    await world.post("/t/abort")
    await go_back(world, copy, "stopped")
    status, view = await world.post("/t/commit")
    assert (status, view["reason"]["code"]) == (409, "aborted_earlier")


@story
async def test_a_caller_that_goes_on_confirms_the_lost_branch_too(world):
    await use(world, SOUTH)
    copy = await open_and_copy(world, leg("a", NORTH))
    await world.post("/t/branches", **leg("b", SOUTH))
    await go_back(world, copy, "stopped")
    assert (await world.post("/t/commit?tried=2"))[1]["state"] == "committed"
    assert world.effects() == {name: ["try", "confirm"] for name in "ab"}


@story
async def test_an_abort_after_a_seen_loss_does_not_cancel_what_may_have_committed(world):
    await add_after_the_copy(world, "b", commits=True)
    assert await world.post("/t/abort", attempts=3) == (None, None)
    view = await world.show()
    assert (view["state"], view["stuck"], actions(view)) == ("running", True, ["abort"])
    await world.reconcile(URLS, apply=True)
    assert world.effects() == {name: ["try", "confirm"] for name in "ab"}


@pytest.mark.parametrize("in_copy", [[], [leg("a", NORTH)]])
@pytest.mark.parametrize("was", ["held", "committed", "aborted"])
@story
async def test_a_commit_that_counts_more_branches_than_anybody_shows_waits_for_reconcile(world, in_copy, was):
    copy, world.down = await open_and_copy(world, *in_copy, timeout=900), "north"
    await world.post("/t/branches", **leg("b", SOUTH))
    if was != "held":
        await world.post("/t/commit" if was == "committed" else "/t/abort")
    await go_back(world, copy, "stopped")
    assert await world.post(f"/t/commit?tried={len(in_copy) + 1}", attempts=3) == (None, None)
    view = await world.show()
    assert (view["state"], view["stuck"]) == ("running", True)
    await world.reconcile(URLS, apply=True, no_others=True)
    await world.wait(5)
    status, view = await world.post(f"/t/commit?tried={len(in_copy) + 1}")
    ending = "confirm" if was == "committed" else "cancel"
    assert (status, view["stuck"]) == (200 if was == "committed" else 409, False)
    assert all(effects == ["try", ending] for effects in world.effects().values())


@pytest.mark.parametrize("by", ["a person", "reconcile"])
@story
async def test_a_short_record_that_is_vouched_for_aborts_before_its_caller_can_commit_it(world, by):
    copy = await open_and_copy(world, *([leg("a", NORTH)] if by == "a person" else []), timeout=900)
    await world.restore(copy, 0)
    await world.post("/t/commit?tried=2", attempts=2)
    if by == "a person":
        await world.post("/t/resolve", branch="@ask:@unreached", note="it never committed")
    else:
        await world.reconcile(URLS, apply=True, no_others=True)
    status, view = await world.post("/t/commit?tried=2")
    assert (status, view["reason"]["code"]) == (409, "restored")


@pytest.mark.parametrize("known", [True, False])
@story
async def test_a_commit_finds_a_loss_that_no_coordinator_has_seen(world, known):
    await use(world, SOUTH if known else WEST)
    await open_and_copy(world, leg("a", NORTH), timeout=900)
    await world.wait(3)
    [row] = world.store.sqlite.execute("SELECT version, record FROM tcc_transactions WHERE id = 't'")
    await world.post("/t/branches", **leg("b", SOUTH))
    await world.wait(3)
    world.store.sqlite.execute("UPDATE tcc_transactions SET version = ?, record = ? WHERE id = 't'", row)
    world.store.sqlite.commit()
    await world.post("/t/commit?tried=2", attempts=2)
    view = await world.show()
    assert (view["state"], view["stuck"]) == (("committed", False) if known else ("running", True))
    assert world.effects() == {name: ["try", "confirm"] if known else ["try"] for name in "ab"}


@story
async def test_after_a_seen_loss_a_branch_that_cannot_be_asked_about_is_no_reason_to_abort(world):
    copy = await open_and_copy(world, leg("a", NORTH), leg("x", OLD))
    await go_back(world, copy, "running")
    await world.wait(60)
    [finding] = await world.reconcile(URLS, apply=True, no_others=True)
    assert (finding["status"], "no barrier has shown 'x'" in finding["reason"]) == ("person", True)
    assert ((await world.show())["stuck"], world.effects(), world.other_calls) == (True, {"a": ["try"]}, ["try"])


@story
async def test_a_lost_branch_cannot_be_added_again_at_another_participant(world):
    await use(world, SOUTH)
    copy = await open_and_copy(world)
    await world.post("/t/branches", **leg("b", SOUTH))
    await go_back(world, copy, "stopped")
    assert (await world.post("/t/branches", **leg("b", WEST)))[1]["code"] == "branch_reused"


@story
async def test_a_lost_branch_with_a_dot_in_its_name_follows_the_commit(world):
    await use(world, SOUTH)
    copy = await open_and_copy(world, leg("a", NORTH))
    await world.post("/t/branches", **leg("pay.card", SOUTH))
    world.down = "south"
    await world.post("/t/commit")
    await go_back(world, copy, "stopped")
    await world.wait(60)
    assert world.effects() == {name: ["try", "confirm"] for name in ("a", "pay.card")}


@story
async def test_with_no_sign_of_a_loss_a_later_outage_does_not_delay_the_timeout(world):
    await world.restore(await open_and_copy(world, leg("a", NORTH), leg("b", SOUTH)), 0)
    await world.post("/t/branches", **leg("c", WEST))
    world.down = "south"
    await world.wait(60)
    assert ((await world.show())["state"], world.effects()["a"]) == ("aborting", ["try", "cancel"])


@story
async def test_questions_do_not_count_as_branches(world, monkeypatch):
    monkeypatch.setattr("coordinator.modes.tcc.MAX_BRANCHES", 2)
    await use(world, SOUTH, WEST)
    await world.restore(await open_and_copy(world, leg("a", NORTH), timeout=900), 0)
    assert [(await world.post("/t/branches", **leg(name, NORTH)))[0] for name in "bc"] == [200, 400]


@pytest.mark.parametrize(("amount", "state"), [(1, "committed"), (2, "aborting")])
@story
async def test_a_caller_can_try_the_lost_branch_again_with_the_same_payload_only(world, amount, state):
    await use(world, SOUTH)
    copy = await open_and_copy(world)
    await world.post("/t/branches", **leg("b", SOUTH))
    await go_back(world, copy, "stopped")
    await world.post("/t/branches", **leg("b", SOUTH, amount=amount))
    assert (await world.post("/t/commit"))[1]["state"] == state
    assert world.effects() == {"b": ["try", "confirm"] if state == "committed" else ["try"]}


@story
async def test_a_hold_that_two_addresses_show_is_not_ended_at_either(world):
    world.banks.participants["alias"] = world.banks.participants["south"]
    await use(world, SOUTH, "http://alias/bank")
    copy = await open_and_copy(world, leg("a", NORTH))
    await world.post("/t/branches", **leg("b", SOUTH))
    await go_back(world, copy, "stopped")
    await world.post("/t/commit")
    assert world.effects()["b"] == ["try"]
    assert await world.found(*URLS, apply=True) == [("open_hold", "settled", "confirm")]


@pytest.mark.parametrize("branches", [[], [leg("a", NORTH)]])
@pytest.mark.parametrize("known", [SOUTH, OLD])
@story
async def test_an_abandoned_transaction_times_out_after_an_ordinary_restart(world, branches, known):
    await use(world, known)
    await world.restore(await open_and_copy(world, *branches))
    view = await world.show()
    assert (view["state"], view["reason"]["code"], actions(view)) == ("aborted", "timeout", [])


@pytest.mark.parametrize("silence", ["down", "hung", "paused"])
@story
async def test_a_caller_hardly_waits_for_a_participant_that_is_not_its_own(world, silence):
    await use(world, SOUTH)
    await world.restore(await open_and_copy(world, leg("a", NORTH), timeout=900), 0)
    call, began = world.call, world.loop.time()
    if silence == "paused":
        assert (await world.request("POST", "/v1/participants/pause", {"participant": "south:80"}))[0] == 200
    elif silence == "down":
        world.down = "south"
    else:

        async def hang_at_south(node, request):
            world.weather.passage = lambda: Passage(reply_delay=None) if "south" in request.url else Passage()
            return await call(node, request)

        world.call = hang_at_south
    assert (await world.post("/t/commit", attempts=1))[1]["state"] == "committed"
    assert world.loop.time() - began < (5 if silence == "hung" else 1)


@story
async def test_a_silent_witness_does_not_count_as_down(world, monkeypatch):
    monkeypatch.setattr("coordinator.engine.hosts.DOWN_AFTER_FAILURES", 2)
    monkeypatch.setattr("coordinator.engine.hosts.DOWN_AFTER_SECONDS", 0)
    await use(world, SOUTH)
    await world.restore(await open_and_copy(world, leg("a", NORTH), timeout=900), 0)
    world.down = "south"
    await world.post("/t/commit")
    assert not any(host.down for host in world.nodes[-1].engine.dispatcher.hosts.values())


@story
async def test_an_empty_record_waits_while_any_participant_is_silent(world):
    await use(world, NORTH, SOUTH)
    copy, world.down = await open_and_copy(world), "south"
    await world.restore(copy)
    view = await world.show()
    assert (view["state"], view["stuck"]) == ("running", True)
    world.down = None
    await world.wait(70)
    view = await world.show()
    assert (view["state"], view["stuck"]) == ("aborted", False)


@story
async def test_an_empty_record_waits_if_there_are_too_many_participants_to_ask(world, monkeypatch):
    monkeypatch.setattr(witnesses, "MOST", 2)
    await use(world, *URLS)
    await world.restore(await open_and_copy(world))
    assert (await world.show())["stuck"]


@pytest.mark.parametrize(("state", "action"), [("committed", "commit"), ("aborted", "abort")])
@story
async def test_reconcile_brings_the_outcome_from_a_participant_that_the_store_never_knew(world, state, action):
    copy = await open_and_copy(world)
    await world.post("/t/branches", **leg("b", SOUTH))
    await world.post(f"/t/{action}")
    await world.restore(copy)
    view = await world.show()
    assert (view["state"], view["stuck"]) == ("running", True)
    assert "tcc reconcile --apply" in view["questions"][0]["last_error"]
    assert await world.found(NORTH, apply=True) == [("undecided", "person", None)]
    assert await world.found(*URLS) == [("undecided", "provable", action)]
    assert await world.found(*URLS, apply=True) == [("undecided", "settling", action)]
    view = await world.show()
    assert (view["state"], view["stuck"], await world.found(*URLS)) == (state, False, [])


@pytest.mark.parametrize("has_purged", [False, True])
@story
async def test_reconcile_aborts_a_record_with_no_branch_anywhere_on_the_operators_word(world, has_purged):
    await world.restore(await open_and_copy(world))
    if has_purged:
        world.banks.participants["west"].backend.horizon = lambda participant: int(world.now() * 1000)
    expected = ("person", None) if has_purged else ("settling", "abort")
    assert await world.found(*URLS, apply=True, no_others=True) == [("undecided", *expected)]
    view = await world.show()
    assert (view["state"], actions(view)) == (("running", []) if has_purged else ("aborted", ["resolve"]))


@story
async def test_asking_again_and_again_does_not_grow_the_record(world):
    await use(world, NORTH, WEST)
    await go_back(world, await open_and_copy(world), "running")
    await world.wait(120)
    before = world.stored()["t"].branches.keys()
    await world.wait(300)
    assert (world.stored()["t"].branches.keys(), world.stored()["t"].stuck) == (before, True)


@pytest.mark.parametrize("state", ["running", "committing"])
@story
async def test_after_a_loss_that_no_barrier_shows_a_payout_is_not_made_again(world, state):
    first = leg("a", NORTH) | {"pivot": state == "committing"}
    steps = [first, {"name": "approval", "signal": "ok"}, {"name": "pay", "action": PAYOUT, "compensate": None}]
    await world.post("", id="t", mode="saga", wait=0.5, branches=steps)
    copy = world.store.sqlite.serialize()
    await world.post("/t/signals/ok", data=1)
    await go_back(world, copy, "running")
    await world.wait(15)
    await world.post("/t/signals/ok", data=1)
    await world.wait(1)
    view = await world.show()
    assert (view["state"], view["branches"][-1]["needs_operator"], world.other_calls) == (state, True, ["action"])


async def add_after_the_copy(world, added, commits):
    """The copy lacks the second branch and its bank. If the transaction commits, only that branch is confirmed."""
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
@ENDINGS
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
async def test_a_caller_does_not_wait_for_a_record_that_waits_for_reconcile(world):
    branches = [leg("a", NORTH, slow=True)]
    await world.post("", id="t", timeout=30, wait=0.1, branches=branches)
    copy = world.store.sqlite.serialize()
    rows = world.banks.participants["north"].backend.rows
    rows |= {key: row._replace(state="tried", children=f"a.child{row.children}") for key, row in rows.items()}
    await world.restore(copy)
    began = world.loop.time()

    _, joined = await world.post("", id="t", timeout=30, wait=60, branches=branches)

    assert world.loop.time() - began < 1
    for view in (joined, await world.show()):
        [branch] = view["branches"]
        assert (view["state"], branch["state"], branch["needs_operator"]) == ("running", "trying", True)
        assert "tcc reconcile --apply" in branch["last_error"]


@story
async def test_a_person_can_let_a_record_that_may_lack_branches_go_on(world):
    await add_after_the_copy(world, "b", commits=False)
    await world.wait(60)
    await world.post("/t/resolve", branch="@ask:@unreached", note="its caller never committed")
    await world.wait(5)
    assert ((await world.show())["state"], world.effects()["a"]) == ("aborted", ["try", "cancel"])


@story
async def test_a_caller_can_go_on_with_its_open_transaction_after_a_loss(world):
    await add_after_the_copy(world, "b", commits=False)
    await world.post("/t/branches", **leg("b", SOUTH))
    assert (await world.post("/t/commit"))[1]["state"] == "committed"
