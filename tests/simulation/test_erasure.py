"""An erasure and the linked transactions that copy the data, on virtual time."""

import asyncio

import pytest

from coordinator.core.erasure import COPY_SECONDS
from coordinator.service import transactions
from tcc.errors import RequestError
from tests.simulation.restores import URLS
from tests.simulation.stories import NORTH, leg, story

NAME = "Zebediah"
BY_LABEL = {"filter": {"label": ["customer:42"]}}


async def start(world, **options):
    await world.post("", id="t", branches=[leg("a", NORTH, who=NAME)], labels={"customer": "42"}, **options)


async def erase(world, selection):
    _, batch = await world.request("POST", "/v1/bulk/erase", selection)
    return {result["id"]: result["outcome"] for result in batch["results"]}


async def holds_data(world):
    return NAME in str((await world.request("GET", "/v1/export"))[1])


@pytest.mark.parametrize("selection", [{"ids": ["t"]}, BY_LABEL, {"filter": {"mode": "saga"}}], ids=str)
@pytest.mark.parametrize("undo", [("/v1/transactions/t/undo", {}), ("/v1/bulk/undo", {"ids": ["t"]})], ids=str)
@pytest.mark.parametrize("slow_request", ["t", "undo-"])
@story
async def test_an_undo_that_starts_during_an_erasure_keeps_no_copy(world, selection, undo, slow_request):
    await start(world, mode="saga")
    engine = world.nodes[0].engine
    request = engine.request

    async def slowly(id, answer, **options):
        if id.startswith(slow_request) and type(options.get("event")).__name__ != "Erase":
            await asyncio.sleep(2)
        return await request(id, answer, **options)

    engine.request = slowly
    undoing = world.loop.start(world.request("POST", *undo))
    await asyncio.sleep(1)
    first = await erase(world, selection)
    await undoing
    await world.wait(1)

    assert first == {"t": "changed" if slow_request == "t" else "refused"}
    assert world.effects() == {"a": ["try"] if slow_request == "t" else ["try", "cancel"]}
    if first["t"] == "refused":
        assert list((await erase(world, selection)).values()) == ["changed", "changed"]
    assert not await holds_data(world)


@story
async def test_an_undo_that_was_never_stored_only_delays_the_erasure(world, monkeypatch):
    async def fail_after(*arguments, note_copy=transactions.note_copy):
        await note_copy(*arguments)
        raise RequestError(503, "unavailable", "the coordinator stops")

    await start(world, mode="saga")
    monkeypatch.setattr(transactions, "note_copy", fail_after)
    await world.post("/t/undo", attempts=1)

    assert await erase(world, BY_LABEL) == {"t": "refused"}
    await world.wait(COPY_SECONDS)
    assert await erase(world, BY_LABEL) == {"t": "changed"}


@pytest.mark.parametrize("selection", [{"ids": ["t"]}, BY_LABEL], ids=str)
@story
async def test_a_settlement_is_erased_with_its_original(world, selection):
    rows = world.banks.participants["north"].backend.rows
    await start(world, open=True)
    held = dict(rows)
    await world.post("/t/commit")
    rows.update(held)  # The participant is restored.
    [finding] = await world.reconcile(URLS, apply=True)

    erased = await erase(world, selection)

    assert not await holds_data(world)
    assert erased == {"t": "changed", finding["settled_by"]: "changed"}
