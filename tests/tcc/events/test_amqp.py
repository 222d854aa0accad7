"""What only RabbitMQ's client has to get right."""

import asyncio
import ssl
from urllib.parse import urlsplit

import aio_pika
import pytest

from tcc.events.brokers import UNROUTABLE, BrokerUnavailable, BrokerURLError, Message, Queue, open_broker
from tcc.events.brokers.amqp_link import read_url
from tests.support.certificates import certify
from tests.support.events import Service, record
from tests.support.processes import wait_until


@pytest.fixture
def service(rabbitmq_server, tmp_path):
    with Service(f"sqlite:///{tmp_path}/service.db", rabbitmq_server.new_url()) as service:
        yield service


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("amqp://broker", ("broker", 5672, "/", "guest", "guest", 10)),
        ("amqp://a%40b:p%2F%3A@broker:1/%2F?heartbeat=3", ("broker", 1, "/", "a@b", "p/:", 3)),
        ("amqps://u:p@[::1]/shop%2Feu", ("::1", 5671, "shop/eu", "u", "p", 10)),
    ],
)
def test_a_url_is_read(url, expected):
    found = read_url(url)
    login = found.credentials.username, found.credentials.password
    assert (found.host, found.port, found.virtual_host, *login, found.heartbeat) == expected


@pytest.mark.parametrize("query", ["heartbeat=soon", "heartbeat=-1", "cafile=missing.pem"])
def test_a_wrong_option_is_refused_at_once(query):
    with pytest.raises(BrokerURLError):
        open_broker(f"amqps://127.0.0.1/?{query}")


def test_each_message_of_a_batch_has_its_own_outcome(service):
    service.broker.declare(Queue("tap", ("t",)))
    batch = [Message(f"m{number}", "t" if number % 3 else "nowhere", b"") for number in range(600)]
    *reasons, too_long = service.broker.publish([*batch, Message("m" * 256, "t", b"")])
    assert reasons == [UNROUTABLE, None, None] * 200
    assert "255 bytes" in too_long
    assert service.broker.publish(batch[:2]) == [UNROUTABLE, None]


def test_an_acknowledgement_never_covers_a_message_that_is_still_being_handled(service):
    def take(subscription, count):
        found = []
        wait_until(lambda: found.extend(subscription.receive(0.05)) or len(found) >= count)
        return found

    first = service.broker.subscribe(Queue("work", ("t",)))
    ids = [service.send("t") for _ in range(6)]
    held = take(first, 6)
    for position in (1, 0, 5, 3, 3):
        first.acknowledge(held[position])
    first.close()
    second = service.broker.subscribe(Queue("work"))
    assert [delivery.message.id for delivery in take(second, 2)] == [ids[2], ids[4]]
    second.close()


def test_a_broker_on_the_callers_loop_pushes_messages_there_in_order(service):
    async def main():
        loop, pushed = asyncio.get_running_loop(), []
        broker = open_broker(service.broker_url, loop)
        subscription = await asyncio.to_thread(broker.subscribe, Queue("work", ("t",)))

        async def publish(*ids):
            assert await broker.publish_async([Message(id, "t", b"") for id in ids]) == [None] * len(ids)

        def take(deliveries):
            pushed.extend((delivery.message.id, asyncio.get_running_loop()) for delivery in deliveries)

        await publish("a", "b")
        await asyncio.to_thread(subscription.push_to, take)
        await publish("c")
        await asyncio.to_thread(wait_until, lambda: len(pushed) == 3)
        assert pushed == [(id, loop) for id in "abc"]
        await asyncio.to_thread(subscription.close)
        await asyncio.to_thread(broker.close)  # It must not stop a loop that it was given.
        await publish("d")
        await broker.close_async()

    asyncio.run(main())


def test_a_message_whose_headers_cannot_be_read_is_kept(service):
    async def publish(headers):
        async with await aio_pika.connect(service.broker_url) as connection:
            exchange = await (await connection.channel()).get_exchange("tcc.events")
            await exchange.publish(aio_pika.Message(b"7", headers=headers), "t")

    subscriber, nested = service.subscriber(), {}
    subscriber.on("t")(lambda session, event: record(session, event.payload))
    subscriber.start()
    for _ in range(200):
        nested = {"a": nested}
    asyncio.run(publish(nested))
    assert "has no id" in service.wait_for_parked()[0].error


def test_tls_trusts_only_the_given_authority(service, tmp_path):
    certify(tmp_path, "broker", certify(tmp_path, "authority"))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "broker.pem", tmp_path / "broker.key")
    plain = urlsplit(service.broker_url)

    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def forward(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(plain.hostname, plain.port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    def publish(url):
        broker = open_broker(url)
        try:
            return broker.publish([Message("m", "nowhere", b"")])
        finally:
            broker.close()

    async def main():
        async with await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context) as proxy:
            port = proxy.sockets[0].getsockname()[1]
            url = service.broker_url.replace("amqp:", "amqps:").replace(f":{plain.port}/", f":{port}/")
            assert await asyncio.to_thread(publish, f"{url}?cafile={tmp_path}/authority.pem") == [UNROUTABLE]
            with pytest.raises(BrokerUnavailable, match=r"(?i)certificate"):
                await asyncio.to_thread(publish, url)

    asyncio.run(main())
