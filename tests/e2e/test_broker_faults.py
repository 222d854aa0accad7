"""Real processes are killed on either side of each commit and acknowledgement. Nothing is lost or done twice."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from tcc import Branch, Step
from tcc.events import QueueServer, failed_messages, tables
from tests.support.events import Service, record
from tests.support.ledger import Ledger
from tests.support.processes import ROOT, Process, wait_until

pytestmark = pytest.mark.long

# Only the timeout may end the retries: on a busy machine, a killed broker can be down for hundreds of attempts.
PATIENT = {"timeout": 600, "retry": {"attempts": 100_000, "interval": 0.05, "max_interval": 0.2}}

# Processes are slow to start. The embedded broker's part in recovery is the same as in the tests that run on both.
on_rabbitmq = pytest.mark.parametrize("broker_url", ["amqp"], indirect=True)


@pytest.fixture
def service(broker_url, tmp_path):
    with Service(f"sqlite:///{tmp_path}/service.db", broker_url) as service:
        yield service


@pytest.fixture
def ledger(tmp_path):
    return Ledger(sa.create_engine(f"sqlite:///{tmp_path}/ledger.db", connect_args={"timeout": 60}))


def doomed(broker_url, when, target, *command):
    program = [sys.executable, "-m", "tests.support.doomed", when, target]
    return Process([*program, *command], env={"TCC_BROKER": broker_url}, cwd=ROOT)


def die_at_each(points, broker_url, command, add_work):
    """Runs the command once for each point, and keeps it busy until it has died there."""
    for when, target in points:
        with doomed(broker_url, when, target, *command) as process:
            for _ in range(100):
                add_work()
                if wait_for_exit(process, 0.5):
                    break
            assert process.wait() == -signal.SIGKILL, process.output


def wait_for_exit(process, seconds):
    try:
        return wait_until(lambda: not process.running, timeout=seconds)
    except AssertionError:
        return False


def in_broker(url, name):
    module, broker = ("amqp", "AMQPBroker") if url.startswith("amqp") else ("embedded", "EmbeddedBroker")
    return f"tcc.events.brokers.{module}.{broker if name == 'publish' else '_Subscription'}.{name}"


def around(*targets):
    return [(when, target) for target in targets for when in ("before", "after")]


def by_key(payloads):
    return sorted(payloads, key=lambda payload: payload[0])


@on_rabbitmq
def test_a_relay_is_killed(service):
    tap, sent = service.tap("t"), []

    def add_work():
        for key in "abab":
            sent.append(f"{key}{len(sent)}")
            service.publish("t", sent[-1], key=key)

    command = ["relay", "--database", service.database_url]
    points = around(in_broker(service.broker_url, "publish"), "tcc.events.sender.OutboxSender._settle")
    die_at_each(points, service.broker_url, command, add_work)
    with doomed(service.broker_url, "never", "", *command) as survivor:
        add_work()
        assert by_key(tap.payloads(len(sent))) == by_key(sent)
        wait_until(lambda: service.count(tables.outbox) == 0)
        assert survivor.stop() == 0
    assert len(tap.messages) > len(sent), "no kill fell between a confirm and its commit"


def test_a_subscriber_is_killed(service):
    sent = []

    def add_work():
        for key in "abab":
            sent.append(f"{key}{len(sent)}")
            service.send("t", sent[-1], headers={"TCC-Key": key})

    stand_in = service.subscriber()
    stand_in.on("t")(lambda session, event: None)
    stand_in.declare()
    command = ["subscriber", service.database_url]
    points = [("after", "tcc.events.inbox.Inbox._run"), *around(in_broker(service.broker_url, "acknowledge"))]
    die_at_each(points, service.broker_url, command, add_work)
    with doomed(service.broker_url, "never", "", *command):
        add_work()
        assert by_key(service.wait_for_effects(len(sent))) == by_key(sent)
    assert (service.count(tables.outbox), service.count(tables.backlog)) == (len(sent), 0)


def test_a_message_that_ends_the_process_is_parked(tmp_path):
    with Service(f"sqlite:///{tmp_path}/service.db", f"sqlite:///{tmp_path}/broker.db") as service:
        stand_in = service.subscriber()
        stand_in.on("t")(lambda session, event: None)
        stand_in.declare()
        service.send("t")
        with doomed(service.broker_url, "never", "", "poisoned", service.database_url) as process:
            for _ in range(2):  # On first delivery, and in its one attempt from the backlog.
                assert process.wait() == -signal.SIGKILL
                process.start()
            assert "the process ended" in service.wait_for_parked()[0].error


def test_a_participant_is_killed(broker_url, start_coordinator, ledger):
    client, ids = start_coordinator(broker=broker_url).client, []

    def add_work():
        # No call is repeated by the coordinator: only the broker can bring it back.
        ids.append(
            client.submit([Branch("a", "queue:stock"), Branch("b", "queue:stock")], timeout=600, call_timeout=600).id
        )

    command = ["participant", ledger.engine.url]
    points = [("after", "tcc.barrier.leave"), ("before", in_broker(broker_url, "publish"))]
    die_at_each(points + around(in_broker(broker_url, "acknowledge")), broker_url, command, add_work)
    with QueueServer(ledger.participant, broker=broker_url):
        for id in ids:
            assert client.wait(id).committed
            assert ledger.effects(id) == ["try", "try", "confirm", "confirm"]


@on_rabbitmq
def test_a_coordinator_is_killed(broker_url, start_coordinator, ledger):
    front = start_coordinator(broker=broker_url)
    steps = [Step(name, "queue:stock") for name in "abcdefghijkl"]
    points = [
        *around("coordinator.transports.queue.QueueTransport.send", "coordinator.service.broker._apply_reply"),
        ("after", in_broker(broker_url, "acknowledge")),
    ]
    ids = [front.client.submit(steps, call_timeout=1, **PATIENT).id for _ in range(4)]
    front.stop()
    with QueueServer(ledger.participant, broker=broker_url):
        die_at_each(points, broker_url, ["worker", "--database", front.database], lambda: None)
        front.start()
        for id in ids:
            assert front.client.wait(id).committed
            assert ledger.effects(id) == ["action"] * len(steps)


@on_rabbitmq
def test_a_reply_outlives_its_coordinator_and_reaches_any_other(broker_url, start_coordinator, ledger):
    first = start_coordinator(broker=broker_url)
    ids = [first.client.submit([Step("a", "queue:stock")], call_timeout=600).id for _ in range(20)]
    wait_until(lambda: all(first.client.get(id).branches["a"].next_attempt_at for id in ids), "the calls to be queued")
    first.kill()
    with QueueServer(ledger.participant, broker=broker_url):
        wait_until(lambda: all(map(ledger.effects, ids)))
        others = [start_coordinator(broker=broker_url) for _ in range(2)]
        for id in ids:
            assert others[0].client.wait(id).branches["a"].attempts == 1
        branches = [Branch(name, "queue:stock") for name in "abc"]
        for coordinator in others * 5:
            assert coordinator.client.run(branches, timeout=600, call_timeout=600).committed


def test_the_broker_is_killed_and_restarted_under_load(rabbitmq_server, start_coordinator, ledger, tmp_path):
    url, enough, sent, ids = rabbitmq_server.new_url(), threading.Event(), [], []
    client = start_coordinator(broker=url).client

    def load(service):
        for number in range(3000):
            sent.append(f"{number % 5} {number}")
            service.publish("t", sent[-1], key=number % 5)
            if number % 25 == 0:
                ids.append(client.submit([Branch("a", "queue:stock")], call_timeout=2, **PATIENT).id)
            if enough.wait(0.02):
                return

    with Service(f"sqlite:///{tmp_path}/service.db", url) as service, ThreadPoolExecutor() as pool:
        subscriber = service.subscriber()
        subscriber.on("t")(lambda session, event: record(session, event.payload))
        subscriber.start()
        service.relay()
        service.enter_context(QueueServer(ledger.participant, broker=url))
        loading = pool.submit(load, service)
        try:
            service.wait_for_effects(30)
            rabbitmq_server.kill()
            rabbitmq_server.start()
            service.wait_for_effects(len(sent))
        finally:
            enough.set()
        loading.result()
        assert by_key(service.wait_for_effects(len(sent))) == by_key(sent)
        for id in ids:
            ended = client.wait(id)
            assert (ended.state, ledger.effects(id)) == ("committed", ["try", "confirm"]), ended.reason
        assert failed_messages.list_failed(service.engine) == []
