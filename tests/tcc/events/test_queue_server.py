import asyncio

import pytest
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import create_async_engine

from tcc import Participant
from tcc.events import QueueServer
from tcc.events.brokers import Message
from tests.support.events import effects
from tests.support.ledger import Ledger, headers_for


def call(service, body):
    """The reply's status and body."""
    with service.tap(name="back") as tap:
        service.broker.publish([Message("m", "stock", body, headers_for("try", "t1"), True, "back", "c")])
        [reply] = tap.wait_for(1)
    return reply.headers["TCC-Status"], reply.body


def test_a_body_that_is_not_json_is_refused_in_the_reply(sqlite_service, tmp_path):
    ledger = Ledger(create_engine(f"sqlite:///{tmp_path}/ledger.db"))
    with QueueServer(ledger.participant, broker=sqlite_service.broker_url):
        status, body = call(sqlite_service, b"\xff")
    assert status == "400" and b"invalid_json" in body and ledger.effects("t1") == []


def test_an_async_participant_is_served_on_its_own_loop(sqlite_service):
    async def serve():
        engine = create_async_engine(sqlite_service.engine.url.set(drivername="sqlite+aiosqlite"))
        stock = Participant("stock", engine)

        @stock.try_
        async def reserve(session, branch):
            await session.execute(effects.insert().values(what="held"))
            return branch.payload

        with pytest.raises(TypeError, match="async with"):
            QueueServer(stock, broker=sqlite_service.broker_url).start()
        async with QueueServer(stock, broker=sqlite_service.broker_url):
            replies = [await asyncio.to_thread(call, sqlite_service, b"1.10") for _ in range(2)]
        await engine.dispose()
        return replies

    assert asyncio.run(serve()) == [("200", b"1.10")] * 2
    assert sqlite_service.effects() == ["held"]
