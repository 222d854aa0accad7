"""The outbox relay against a bare AMQP client, aio-pika. Alone: `python -m tests.benchmarks.relay`."""

import asyncio
import random
import statistics
import tempfile
import time

import aio_pika
import sqlalchemy as sa

from tcc import events, exact_json
from tcc.events import Relay, outbox, tables
from tcc.events.brokers import Queue, open_broker
from tcc.events.brokers.amqp_publisher import EXCHANGE
from tcc.protocol import format_time, new_id
from tests.support.broker import RabbitMQServer
from tests.support.databases import MariaDBServer, PostgresServer

TOPIC = "order.created"
QUEUE = Queue("benchmark", (TOPIC,))
PAYLOAD = {"order": "order-7", "sku": "A1", "quantity": 2, "note": "x" * 150}
WINDOW = 500  # Publishes that the bare client has in flight.
TIME_LIMIT_SECONDS = 120


def measure_relay(broker_url, database_url, messages=5000, keys=1000, rounds=3, samples=50):
    """Messages a second of the relay and of the bare client, and idle milliseconds from commit to delivery.

    Both publish the same persistent, mandatory messages to one durable queue, taking turns. Rates are medians, and
    include connecting. `keys=0` publishes without keys.
    """
    engine = sa.create_engine(database_url)
    events.create_tables(engine)
    broker = open_broker(broker_url)
    try:
        broker.declare(QUEUE)
        bare, relayed = [], []
        for _ in range(rounds):
            bare.append(messages / asyncio.run(_time_bare_client(broker_url, messages, keys)))
            asyncio.run(_empty_queue(broker_url, messages))
            relayed.append(messages / _time_relay(engine, broker_url, messages, keys))
            asyncio.run(_empty_queue(broker_url, messages))
        latencies = _idle_latencies(engine, broker, broker_url, samples)
    finally:
        broker.close()
        engine.dispose()
    return {
        "bare_per_second": statistics.median(bare),
        "relay_per_second": statistics.median(relayed),
        "ratio": statistics.median(ours / theirs for ours, theirs in zip(relayed, bare, strict=True)),
        "idle_median_ms": statistics.median(latencies) * 1000,
        "idle_worst_ms": max(latencies) * 1000,
    }


async def _time_bare_client(url, count, keys):
    body, published = exact_json.dumps(PAYLOAD), {"TCC-Published": format_time(time.time())}
    prepared = [(new_id(), {**published, "TCC-Key": str(n % keys)} if keys else published) for n in range(count)]
    waiting = iter(prepared)

    async def keep_publishing(exchange):
        for id, headers in waiting:
            properties = {"headers": headers, "message_id": id, "content_type": "application/json", "delivery_mode": 2}
            await exchange.publish(aio_pika.Message(body, **properties), TOPIC, mandatory=True)

    began = time.perf_counter()
    async with await aio_pika.connect(url) as connection:
        exchange = await (await connection.channel(on_return_raises=True)).get_exchange(EXCHANGE)
        await asyncio.gather(*(keep_publishing(exchange) for _ in range(WINDOW)))
        return time.perf_counter() - began


def _time_relay(engine, url, count, keys):
    with engine.begin() as connection:
        for number in range(count):
            outbox.publish(connection, TOPIC, PAYLOAD, key=number % keys if keys else None)
    relay = Relay(engine, broker=url)
    began = time.perf_counter()
    with relay:
        while _has_rows(engine):
            if time.perf_counter() - began > TIME_LIMIT_SECONDS:
                raise TimeoutError("the relay did not empty the outbox")
            time.sleep(0.02)
        return time.perf_counter() - began


def _has_rows(engine):
    with engine.connect() as connection:
        return connection.scalar(sa.select(sa.func.max(tables.outbox.c.position))) is not None


async def _empty_queue(url, expected):
    async with await aio_pika.connect(url) as connection:
        queue = await (await connection.channel()).get_queue(QUEUE.name)
        found = (await queue.purge()).message_count
    assert found == expected, f"the queue held {found} messages, not {expected}"


def _idle_latencies(engine, broker, url, samples):
    pauses, latencies = random.Random(1), []
    subscription = broker.subscribe(QUEUE)
    with Relay(engine, broker=url):
        for number in range(samples + 1):
            time.sleep(pauses.uniform(0.03, 0.07))  # Out of step with the relay's polling.
            with engine.begin() as connection:
                outbox.publish(connection, TOPIC, PAYLOAD, key=number)
                committing = time.perf_counter()
            [delivery] = subscription.receive(TIME_LIMIT_SECONDS)
            latencies.append(time.perf_counter() - committing)
            subscription.acknowledge(delivery)
    subscription.close()
    return latencies[1:]  # The first includes connecting.


def main():
    with (
        RabbitMQServer() as broker,
        PostgresServer(durable=True) as postgres,
        MariaDBServer(durable=True) as mariadb,
        tempfile.TemporaryDirectory() as directory,
    ):
        databases = {
            "SQLite": f"sqlite:///{directory}/service.db",
            "PostgreSQL": postgres.new_database(),
            "MariaDB": mariadb.new_database(),
        }
        for name, url in databases.items():
            figures = measure_relay(broker.new_url(), url)
            print(name, *(f"{label}={value:.2f}" for label, value in figures.items()), flush=True)


if __name__ == "__main__":
    main()
