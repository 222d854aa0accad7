"""A long saga on each kind of store, with two coordinators, queue steps and the async client."""

import asyncio
from datetime import datetime

import pytest
import requests
import sqlalchemy as sa

from tcc import AsyncClient, Sleep, Step, Wait
from tcc.events import QueueServer
from tests.support.databases import DATABASES, new_database
from tests.support.ledger import Ledger, effects_of
from tests.support.processes import wait_until


@pytest.mark.long
@pytest.mark.parametrize("kind", [*DATABASES, "redis_alone"])
def test_another_coordinator_takes_the_signal_and_fires_the_timer(request, kind, start_coordinator, tmp_path):
    is_sql = kind in DATABASES
    database = new_database(request, kind, tmp_path) if is_sql else request.getfixturevalue(kind).new_database()
    settings = {"database": database, "broker": f"sqlite:///{tmp_path}/broker.db", "secret": "s3cret"}
    first, second = start_coordinator(**settings), start_coordinator(**settings)
    ledger = Ledger(sa.create_engine(f"sqlite:///{tmp_path}/ledger.db"), "depot", secret="s3cret")
    steps = [Wait("packed"), Sleep("cool", 3), Step("ship", "queue:depot", for_each="packed.data", parallel=2)]

    async def begin():
        async with AsyncClient(first.url) as client:
            await client.submit(steps, id="order", name="order", version=2)
            assert await client.versions() == {("order", 2): 1}
            return await client.link("order", signal="packed")

    with QueueServer(ledger.participant, broker=settings["broker"]):
        link = asyncio.run(begin())
        assert [run.id for run in second.client.list(name="order", version=2, waiting="signal")] == ["order"]
        assert requests.post(link.replace(first.url, second.url), json=["a", "b", "c"]).ok
        second.kill()
        wait_until(lambda: first.client.get("order").finished)

    run = first.client.get("order")
    cool, ship = (datetime.fromisoformat(run.raw["branches"][n]["started_at"]) for n in (1, 3))
    assert (ship - cool).total_seconds() >= 2.999
    assert (run.state, effects_of(ledger.engine, "order"), first.client.versions()) == ("committed", ["action"] * 3, {})
