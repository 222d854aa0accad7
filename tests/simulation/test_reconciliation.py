"""What a reconciliation finds and settles after a store or a participant has gone back."""

import asyncio

import pytest

from coordinator.store import shared_settings
from coordinator.transports import Response
from tests.simulation.restores import URLS
from tests.simulation.stories import NORTH, OLD, SOUTH, WEST, actions, leg, story
from tests.support.ledger import headers_for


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
async def test_a_proxy_cannot_settle_a_hold(world):
    await lose(world, leg("a", NORTH), leg("b", SOUTH), open=True, commit_without="south")
    world.lies["confirm"] = [Response(200, b'{"status": "ok"}')]
    await world.found(*URLS, apply=True)
    assert world.effects()["b"] == ["try", "confirm"]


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
