"""Participants inside a FastAPI app."""

import asyncio
import threading
from contextlib import asynccontextmanager
from datetime import timedelta

import httpx2
import pytest
from fastapi import FastAPI
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine

from tcc import Participant, Pending, Refused, protocol
from tests.support.ledger import Ledger, effect, headers_for

ASYNC_DRIVERS = {"sqlite": "aiosqlite", "postgresql": "psycopg", "mysql": "aiomysql"}


def mounted(participant):
    app = FastAPI()
    app.mount("/stock", participant.asgi())
    client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://service/stock")

    def post(operation, id, body=b"{}"):
        return client.post(f"/{operation}", headers=headers_for(operation, id), content=body)

    return client, post


async def write_and_obey(session, branch):
    assert isinstance(session, AsyncSession)
    await session.execute(effect(branch))
    await asyncio.sleep(0)
    match branch.payload:
        case "refuse":
            raise Refused("no")
        case "pending":
            raise Pending(5)
        case "commit":
            await session.commit()
        case "rollback":
            await session.rollback()
        case "hang":
            asyncio.current_task().cancel()
            await asyncio.Event().wait()
    return {"after": branch.result}


@asynccontextmanager
async def async_stock(engine, wrap=lambda engine: engine):
    async_engine = create_async_engine(engine.url.set(drivername=f"{engine.name}+{ASYNC_DRIVERS[engine.name]}"))
    stock = Participant("stock", wrap(async_engine))
    for register in stock.try_, stock.confirm, stock.cancel:
        register(write_and_obey)
    try:
        await stock.create_tables_async()
        yield stock, mounted(stock)[1]
        assert async_engine.pool.checkedout() == 0
    finally:
        await async_engine.dispose()


@pytest.mark.parametrize("wrap", [lambda engine: engine, async_sessionmaker], ids=["engine", "sessionmaker"])
def test_scenario_10_async_duplicates_have_one_effect(ledger, id, wrap):
    async def story():
        async with async_stock(ledger.engine, wrap) as (stock, post):
            assert stock.is_async
            for operation, result in ("try", {"after": None}), ("cancel", None):
                replies = await asyncio.gather(*(post(operation, id) for _ in range(16)))
                assert [(reply.status_code, reply.json()) for reply in replies] == [(200, result)] * 16
            assert (await post("confirm", id)).status_code == 409
            assert await stock.purge_async(timedelta(days=1)) == 0

    asyncio.run(story())
    assert ledger.effects(id) == ["try", "cancel"]


def test_scenario_11_async_handlers_stay_atomic(ledger, id):
    async def story():
        async with async_stock(ledger.engine) as (_, post):
            with pytest.raises(asyncio.CancelledError):
                await asyncio.create_task(post("try", id, b'"hang"'))
            for order, status in (b'"refuse"', 409), (b'"commit"', 500), (b'"rollback"', 500):
                assert (await post("try", id, order)).status_code == status
            assert ledger.effects(id) == []
            reply = await post("try", id, b'"pending"')
            assert (reply.status_code, reply.headers["Retry-After"], ledger.effects(id)) == (202, "5", ["try"])

    asyncio.run(story())


def test_a_blocking_handler_does_not_hold_up_the_event_loop(sqlite):
    ledger, entered, released = Ledger(sqlite), threading.Event(), threading.Event()
    ledger.hooks["try"] = lambda *_: entered.set() or released.wait(30)

    async def story():
        reply = asyncio.create_task(mounted(ledger.participant)[1]("try", "t"))
        await asyncio.to_thread(entered.wait, 30)
        released.set()
        assert (await reply).json() is True

    asyncio.run(story())


def test_other_requests_are_turned_away(sqlite):
    ledger = Ledger(sqlite)
    client, post = mounted(ledger.participant)

    async def endless():
        while True:
            yield b" " * 65536

    async def story():
        assert (await client.get("/try")).status_code == 405
        assert (await client.post("/other/try", headers=headers_for("try", "t"))).status_code == 404
        assert (await post("try", "t", endless())).status_code == 413
        assert ledger.effects("t") == []
        assert (await post("try", "t", b"1".ljust(protocol.MAX_REQUEST_BYTES))).status_code == 200

    asyncio.run(story())
