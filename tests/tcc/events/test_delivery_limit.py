"""A quorum queue drops a message that was given back too often, so a consumer must not take what it cannot keep."""

import asyncio
import time

import aio_pika
import pytest
import sqlalchemy as sa

from tcc.events import Subscriber, failed_messages, tables
from tests.support.events import Service, record
from tests.support.processes import wait_until

pytestmark = pytest.mark.long

LIMIT = 3
EVENTS = 100


@pytest.fixture
def service(rabbitmq_server, tmp_path):
    async def declare(url):
        async with await aio_pika.connect(url) as connection:
            arguments = {"x-queue-type": "quorum", "x-delivery-limit": LIMIT, "x-single-active-consumer": True}
            await (await connection.channel()).declare_queue("tcc.events.service", durable=True, arguments=arguments)

    with Service(f"sqlite:///{tmp_path}/service.db", rabbitmq_server.new_url()) as service:
        asyncio.run(declare(service.broker_url))
        subscriber(service, service.engine).declare()
        for number in range(EVENTS):
            service.send("t", number, headers={"TCC-Key": "k"})
        yield service


def subscriber(service, engine):
    subscriber = Subscriber("service", engine, broker=service.broker_url)
    subscriber.on("t")(lambda session, event: record(session, event.payload))
    return subscriber


def assert_all_arrive_in_order(service):
    service.send("t", EVENTS, headers={"TCC-Key": "k"})
    with subscriber(service, service.engine):
        wait_until(lambda: str(EVENTS) in service.effects())
    assert service.effects() == [str(number) for number in range(EVENTS + 1)]
    assert failed_messages.list_failed(service.engine) == []


@pytest.mark.parametrize("database", ["gone/service.db", "empty.db", "service.db?mode=ro"])
def test_restarts_while_the_database_is_unusable_lose_nothing(service, tmp_path, caplog, database):
    broken = sa.create_engine(f"sqlite:///file:{tmp_path}/{database}{'&' if '?' in database else '?'}uri=true")
    for _ in range(LIMIT + 2):
        caplog.clear()
        with subscriber(service, broken):
            wait_until(lambda: "will try again" in caplog.text)
    broken.dispose()
    assert_all_arrive_in_order(service)


def test_restarts_that_come_faster_than_the_work_lose_nothing(service):
    slow = sa.create_engine(service.database_url)
    sa.event.listen(slow, "commit", lambda _: time.sleep(0.02))
    for _ in range(LIMIT + 2):
        taken = service.count(tables.inbox)
        with subscriber(service, slow):
            wait_until(lambda taken=taken: service.count(tables.inbox) > taken or len(service.effects()) == EVENTS)
    slow.dispose()
    assert_all_arrive_in_order(service)
