"""The coordinator with a broker: queue branches, triggers, the saga listener, and the shop example."""

import re
import sys
from decimal import Decimal

import pytest
import requests
import sqlalchemy as sa

from tcc import Aborted, Branch, Participant, Refused, RequestError, Step
from tcc.events import QueueServer, failed_messages
from tcc.events.brokers import Message
from tcc.events.calls import REPLY_QUEUE
from tcc.protocol import new_id, sign
from tests.support.events import Service, record
from tests.support.ledger import Ledger
from tests.support.ports import free_port
from tests.support.processes import ROOT, CoordinatorProcess, Process, run_tcc, wait_until
from tests.support.recorder import Answer

SECRET = "s3cret"
SHOP = ROOT / "docs/examples/shop"
SHOP_OUTPUT = """\
order-1 confirmed: 3 in stock, 3000 cents in the wallet
order-2 failed: 3 in stock, 3000 cents in the wallet
order-3 failed: 3 in stock, 3000 cents in the wallet
"""
FULFIL = {
    "Name": "fulfil",
    "StartState": "Pack",
    "States": {
        "Pack": {"Type": "ServiceTask", "ServiceName": "depot", "ServiceMethod": "pack", "Input": ["$.[order]"]},
    },
}


@pytest.fixture(scope="module", params=["embedded", "amqp"])
def coordinator(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("coordinator")
    is_embedded = request.param == "embedded"
    broker = f"sqlite:///{directory}/broker.db" if is_embedded else request.getfixturevalue("rabbitmq_server").new_url()
    settings = {"broker": broker, "secret": SECRET, "saga_timeout": 0.5, "triggers": "parcel.*=fulfil"}
    with CoordinatorProcess(f"sqlite:///{directory}/coordinator.db", **settings) as coordinator:
        yield coordinator


@pytest.fixture
def service(coordinator, tmp_path):
    with Service(f"sqlite:///{tmp_path}/service.db", coordinator.env["TCC_BROKER"]) as service:
        yield service


@pytest.fixture
def ledger(service, tmp_path):
    """A participant that is serving the queue at `ledger.url`."""
    ledger = Ledger(sa.create_engine(f"sqlite:///{tmp_path}/ledger.db"), f"q{new_id()}", secret=SECRET)
    ledger.url = f"queue:{ledger.participant.name}"
    with QueueServer(ledger.participant, broker=service.broker_url):
        yield ledger


def reply(service, correlation_id, status, body=b"{}", secret=SECRET):
    headers = {"TCC-Status": status}
    if secret:
        headers["TCC-Signature"] = sign(secret, {**headers, "TCC-Correlation": correlation_id}, body)
    assert service.broker.publish([Message(new_id(), REPLY_QUEUE, body, headers, True, None, correlation_id)]) == [None]


def test_queue_and_http_branches_commit_together(coordinator, ledger, recorder):
    ledger.hooks["try"] = lambda session, branch: branch.payload
    branches = [Branch("stock", ledger.url, {"price": Decimal("1.10")}), Branch("card", f"{recorder.url}/card")]
    done = coordinator.client.run(branches)
    assert (done.state, str(done.branches["stock"].result["price"])) == ("committed", "1.10")
    assert ledger.effects(done.id) == ["try", "confirm"]


def test_a_refusal_from_a_queue_compensates_and_a_committed_saga_can_be_undone(coordinator, ledger):
    def act(session, branch):
        if branch.payload == "no":
            raise Refused("out of stock", "no_stock")

    ledger.hooks["action"] = act
    with pytest.raises(Aborted) as aborted:
        coordinator.client.saga([Step("a", ledger.url), Step("b", ledger.url, "no")])
    assert (aborted.value.reason.code, aborted.value.reason.message) == ("no_stock", "out of stock")
    assert ledger.effects(aborted.value.id) == ["action", "compensate"]
    done = coordinator.client.saga([Step("a", ledger.url)])
    assert coordinator.client.undo(done.id).state == "committed"
    assert ledger.effects(done.id) == ["action", "compensate"]


def test_late_repeated_and_malformed_replies_are_harmless(coordinator, service):
    name = f"q{new_id()}"
    tap = service.tap(name=name)
    id = coordinator.client.submit([Step("a", f"queue:{name}", pivot=True)], call_timeout=600).id
    [first] = tap.wait_for(1)
    assert (first.reply_to, first.headers["TCC-Operation"]) == (REPLY_QUEUE, "action")
    reply(service, first.correlation_id, "500")
    second = tap.wait_for(2)[1]
    for correlation_id, status in [
        (first.correlation_id, "409"),  # The second attempt may yet succeed, and a pivot cannot be undone.
        (f"{id}/{'0' * 32}", "409"),
        (f"unknown/{'0' * 32}", "200"),
        (second.correlation_id, "OK"),
        (None, "409"),
    ]:
        reply(service, correlation_id, status)
    coordinator.wait_for_output(f"{second.correlation_id}', which lacks a status code")
    for _ in range(3):
        reply(service, second.correlation_id, "200", b"<not json>")
    assert coordinator.client.wait(id).state == "committed"


@pytest.mark.parametrize("secret", [None, "another"])
def test_a_reply_without_the_signature_decides_nothing_and_the_branch_says_why(coordinator, service, secret):
    tap = service.tap(name=f"q{new_id()}")
    id = coordinator.client.submit([Step("a", f"queue:{tap.name}")], call_timeout=600).id
    reply(service, tap.wait_for(1)[0].correlation_id, "200", b'"forged"', secret)
    second = tap.wait_for(2)[1]
    assert "TCC_SECRET" in wait_until(lambda: coordinator.client.get(id).branches["a"].last_error)
    reply(service, second.correlation_id, "200", b'"genuine"')
    assert coordinator.client.wait(id).branches["a"].result == "genuine"


def test_the_answer_to_a_question_is_signed_too(coordinator, ledger):
    coordinator.client.wait(coordinator.client.submit([Branch("a", ledger.url)]).id)
    assert coordinator.client.request("POST", "/v1/reconcile", {"urls": [ledger.url]})["rows"] == 1


def test_an_unanswered_call_is_repeated_and_then_undone_when_its_participant_appears(coordinator, service, tmp_path):
    name = f"q{new_id()}"
    retry = {"attempts": 2, "interval": 0.01}
    id = coordinator.client.submit([Branch("a", f"queue:{name}")], call_timeout=0.3, retry=retry).id
    wait_until(lambda: coordinator.client.get(id).state == "aborting")
    late = Ledger(sa.create_engine(f"sqlite:///{tmp_path}/late.db"), name, secret=SECRET)
    with QueueServer(late.participant, broker=service.broker_url):
        assert coordinator.client.wait(id).reason.code == "unanswered"
    assert late.effects(id) in ([], ["try", "cancel"])


def test_a_queue_reply_completes_an_http_step_that_answered_202(coordinator, service, recorder):
    recorder.script("/slow/action", Answer(202, headers={"Retry-After": "600"}))
    id = coordinator.client.submit([Step("slow", f"{recorder.url}/slow")]).id
    wait_until(lambda: coordinator.client.get(id).branches["slow"].last_error)
    [call] = recorder.calls("/slow/action")
    reply(service, f"{call.headers['TCC-Transaction']}/{call.headers['Idempotency-Key']}", "200", b'{"n": 7}')
    assert coordinator.client.wait(id).branches["slow"].result == {"n": 7}


def test_a_forged_or_unreadable_call_is_answered_and_has_no_effect(service, ledger):
    tap = service.tap(name=f"q{new_id()}")
    headers = {"TCC-Operation": "try", "TCC-Transaction": "forged"}
    service.broker.publish([Message("m", ledger.participant.name, b"<xml/>", headers, True, tap.name, "c")])
    [answer] = tap.wait_for(1)
    assert (answer.correlation_id, answer.headers["TCC-Status"], ledger.effects("forged")) == ("c", "401", [])


def test_an_event_starts_a_machine_once_even_if_that_is_published_later(coordinator, service):
    depot = Participant("depot", service.engine, secret=SECRET)
    depot.method("pack")(lambda session, branch: record(session, branch.payload))
    service.enter_context(QueueServer(depot, broker=service.broker_url))
    for id in ("m1", "m1", "not a name", "not a name"):
        service.send("parcel.ordered", {"order": id}, id=id)
    service.send("parcel.ordered", body=b"<xml/>", id="xml")
    store = sa.create_engine(coordinator.database)
    wait_until(lambda: len(failed_messages.list_failed(store)) == 3)
    coordinator.client.request(
        "PUT", "/v1/machines/fulfil", {"definition": FULFIL, "services": {"depot": "queue:depot"}}
    )
    wait_until(lambda: [message.id for message in failed_messages.list_failed(store)] == ["xml"])
    wait_until(lambda: len(coordinator.client.list(mode="machine", state="committed")) == 2)
    assert sorted(service.effects()) == ["m1", "not a name"]
    assert coordinator.client.get("fulfil:m1").committed


def test_a_submission_starts_only_if_its_transaction_commits(coordinator, service, ledger):
    client, id = coordinator.client, new_id()
    with service.engine.connect() as connection:
        client.submit([Step("a", ledger.url)], id=f"{id}-no", session=connection)
        connection.rollback()
        client.submit([Step("a", ledger.url)], id=id, session=connection)
        connection.commit()
    service.relay(coordinator.url)
    wait_until(lambda: failed_messages.undelivered(service.engine)[0] == 0)
    assert client.wait(id).committed and ledger.effects(f"{id}-no") == []
    with service.engine.begin() as connection:
        client.submit([Step("a", ledger.url, "other", headers={"Token": "hunter2"})], id=id, session=connection)
    [parked] = service.wait_for_parked()
    assert parked.error.startswith("id_reused") and b"hunter2" not in failed_messages.content(service.engine, id)[1]


def test_the_listener_flags_a_saga_with_no_end_and_hides_no_unroutable_event(coordinator, service):
    service.publish("nobody.listens", saga="lonely")
    service.broker.publish([Message("junk", "tcc.sagas", b"[", direct=True)])
    service.relay()

    def find_overdue():
        sagas = coordinator.client.request("GET", "/v1/sagas?state=overdue")["sagas"]
        return [saga for saga in sagas if saga["id"] == "lonely"]

    [overdue] = wait_until(find_overdue)
    assert (overdue["id"], overdue["state"], overdue["overdue"]) == ("lonely", "running", True)
    assert wait_until(lambda: failed_messages.list_failed(service.engine))[0].topic == "nobody.listens"
    assert requests.get(f"{coordinator.url}/v1/sagas/nope", timeout=60).status_code == 404


def run_example(name, directory, **env):
    with Process([sys.executable, SHOP / name], env=env, cwd=directory) as example:
        assert (example.wait(), example.output) == (0, SHOP_OUTPUT)


def test_the_shop_by_choreography(coordinator, tmp_path):
    run_example("choreography.py", tmp_path, TCC_BROKER=coordinator.env["TCC_BROKER"])

    def read():
        return requests.get(f"{coordinator.url}/v1/sagas/order-2", timeout=60).json()

    wait_until(lambda: read().get("finished_at") and len(read()["events"]) == 4)
    saga = read()
    assert (saga["state"], saga["overdue"]) == ("aborted", False)
    assert [(event["depth"], event["source"], event["topic"]) for event in saga["events"]] == [
        (0, None, "order.created"),
        (1, "inventory", "stock.reserved"),
        (2, "payment", "payment.failed"),
        (3, "inventory", "stock.released"),
    ]


def test_the_shop_by_orchestration(coordinator, tmp_path):
    run_example("orchestration.py", tmp_path, TCC_URL=coordinator.url, **coordinator.env)


def test_a_queue_branch_is_refused_without_a_broker(shared_coordinator):
    with pytest.raises(RequestError) as refusal:
        shared_coordinator.client.submit([Branch("a", "queue:stock")], id="needs-a-broker")
    assert (refusal.value.status, refusal.value.code) == (400, "no_broker")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--triggers", "order.created"], "is not TOPIC=MACHINE"),
        (["--broker", "redis://x"], "a broker's URL looks like"),
    ],
)
def test_a_bad_setting_stops_the_coordinator_with_one_line(tmp_path, arguments, complaint):
    result = run_tcc("serve", "--port", free_port(), *arguments, cwd=tmp_path)
    assert result.returncode == 1 and complaint in result.stderr and "Traceback" not in result.stderr


def test_the_first_example_runs_on_a_fresh_machine_and_runs_again(tmp_path):
    for _ in range(2):
        with Process([sys.executable, SHOP.parent / "outbox_and_inbox.py"], cwd=tmp_path) as example:
            assert (example.wait(), example.output) == (0, "invoiced order-7\n")


def test_the_manual_quotes_the_examples():
    def unindented(text):
        return "\n".join(line.strip() for line in text.splitlines())

    examples = unindented(
        "".join(path.read_text() for path in [*SHOP.glob("*.py"), SHOP.parent / "outbox_and_inbox.py"])
    )
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/events.md").read_text(), re.DOTALL)
    assert blocks and [block for block in blocks if unindented(block) not in examples] == []
