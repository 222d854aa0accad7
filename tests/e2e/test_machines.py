"""State machines as users meet them: over HTTP, from the command line, and in their own process."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import count

import pytest
import requests
from sqlalchemy import create_engine

from coordinator import Coordinator
from tcc import Aborted, Participant, Refused, RequestError
from tests.support.machines import FAIL, call, catch, machine, task, trigger, update
from tests.support.processes import ROOT, CoordinatorProcess, run_tcc, wait_until
from tests.support.recorder import Answer

EXAMPLE = ROOT / "docs" / "examples" / "machines"
_numbers = count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with CoordinatorProcess(f"sqlite:///{tmp_path_factory.mktemp('machines')}/coordinator.db") as server:
        yield server


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture
def name():
    return f"machine-{next(_numbers)}"


def publish(client, name, states, url):
    body = {"definition": machine(states), "services": {"shop": url}}
    return client.request("PUT", f"/v1/machines/{name}", body)["version"]


def test_task_and_compensation_share_a_branch_and_keep_digits_and_text(client, recorder, name):
    states = {
        "Pay": update("pay", "No", Input=["$.[order]"]),
        "undo_pay": task("undo_pay", Input=["$.[order]"]),
        "No": FAIL,
    }
    publish(client, name, states, recorder.url + "/shop/")
    with pytest.raises(Aborted, match="nothing left"):
        client.machine(name, {"order": {"sum": Decimal("12345678901234567.10"), "n": 2**63 + 1, "note": "{result.id}"}})
    assert [(c.path, c.headers["TCC-Branch"], c.headers["TCC-Operation"]) for c in recorder.calls()] == [
        ("/shop/pay", "Pay", "action"),
        ("/shop/undo_pay", "Pay", "compensate"),
    ]
    expected = b'{"sum":12345678901234567.10,"n":9223372036854775809,"note":"{result.id}"}'
    assert {c.body for c in recorder.calls()} == {expected}


def test_running_instance_keeps_its_versions_across_a_crash_and_new_ones_take_the_latest(start_coordinator, recorder):
    first, second = start_coordinator(), start_coordinator()
    recorder.script("/approve", Answer(202, headers={"Retry-After": 3600}), 200)
    publish(first.client, "child", {"A": task("old")}, recorder.url)
    publish(first.client, "parent", {"Approve": task("approve", "Sub"), "Sub": call("child")}, recorder.url)
    waiting = first.client.submit(mode="machine", machine="parent")
    wait_until(lambda: first.client.get(waiting.id).branches["Approve"].next_attempt_at)

    assert publish(second.client, "child", {"A": task("new")}, recorder.url) == 2
    assert recorder.paths(first.client.machine("parent").id) == ["/approve", "/new"]
    first.kill()
    second.client.complete(waiting.id, "Approve", result={"by": "finance"})
    assert second.client.wait(waiting.id).committed
    assert recorder.paths(waiting.id) == ["/approve", "/old"]


def test_undo_compensates_a_committed_machine_under_its_keys(client, recorder, name):
    each = update("pay", Loop={"Collection": "$.[items]", "Parallel": 2})
    states = {"Look": task("look", "Pay"), "Pay": each, "undo_pay": task("undo_pay", Input=["$.[loopElement]"])}
    publish(client, name, states, recorder.url)
    done = client.machine(name, {"items": ["a", "b"]})
    assert client.undo(done.id).committed
    undone = [(c.headers["TCC-Branch"], c.json) for c in recorder.calls("/undo_pay", done.id)]
    assert undone == [("Pay-loop-1", "b"), ("Pay-loop-0", "a")]


def test_undo_does_not_take_a_result_that_status_calls_a_failure_for_done(client, recorder, name):
    recorder.script("/undo_pay", Answer(body=False), Answer(body=True))
    states = {"Pay": update("pay"), "undo_pay": task("undo_pay", Status={"#root": "SU", "!#root": "FA"})}
    publish(client, name, states, recorder.url)
    undone = client.wait(client.undo(client.machine(name).id).id)
    assert (undone.state, recorder.paths()) == ("committed", ["/pay", "/undo_pay", "/undo_pay"])


def test_repair_moves_a_failing_compensation_to_a_new_base_address(client, recorder, name):
    recorder.script("/old/undo_pay", 404)
    states = {"Pay": update("pay", "No"), "No": FAIL, "undo_pay": task("undo_pay", Input=[7])}
    publish(client, name, states, recorder.url + "/old")
    id = client.submit(mode="machine", machine=name).id
    wait_until(lambda: client.get(id).stuck)
    client.retry(id, "Pay", url=recorder.url + "/new")
    assert client.wait(id).state == "aborted"
    assert recorder.calls("/new/undo_pay")[0].json == 7


def test_ending_that_forward_recovery_cannot_mend_is_listed_as_stuck_and_can_be_aborted(client, recorder, name):
    publish(client, name, {"Pay": update("pay", "No"), "No": FAIL}, recorder.url)
    id = client.submit(mode="machine", machine=name, recovery="forward").id
    wait_until(lambda: id in [found.id for found in client.list(stuck=True)])
    assert client.get(id).machine["error"]["code"] == "SOLD_OUT"
    client.abort(id)
    assert (client.wait(id).stuck, recorder.paths()) == (False, ["/pay", "/undo_pay"])


def test_bad_definition_is_refused_with_every_fault_and_nothing_is_stored(server, name):
    definition = machine({"A": task("a", "Nowhere", ServiceName="unbound"), "B": call("unpublished")})
    body = {"definition": definition, "services": {"shop": "ftp://shop"}}
    url = f"{server.url}/v1/machines"
    refusal, verdict = requests.put(f"{url}/{name}", json=body), requests.post(f"{url}/validate", json=body).json()
    assert (refusal.status_code, refusal.json()["code"], verdict["valid"]) == (400, "invalid_machine", False)
    assert refusal.json()["faults"] == verdict["faults"]
    assert [(fault["state"], fault["field"]) for fault in verdict["faults"]] == [
        ("A", "Next"),
        ("A", "ServiceName"),
        ("B", "StateMachineName"),
        (None, "services.shop"),
    ]
    assert requests.get(f"{url}/{name}").status_code == 404
    with pytest.raises(RequestError, match="no machine named"):
        server.client.machine(name)


def test_warning_needs_a_go_ahead_from_the_api_and_the_command_line(server, name, tmp_path):
    definition = machine({"Pay": task("pay", CompensationState="Refund"), "Refund": task("refund")})
    body = {"definition": definition, "services": {"shop": server.url}}
    url = f"{server.url}/v1/machines"
    refusal, verdict = requests.put(f"{url}/{name}", json=body), requests.post(f"{url}/validate", json=body).json()
    assert (refusal.status_code, verdict["valid"], refusal.json()["warnings"]) == (400, False, verdict["warnings"])
    assert [(w["state"], w["field"]) for w in verdict["warnings"]] == [("Pay", "CompensationState"), ("Refund", None)]
    assert "ignore_warnings" in refusal.json()["detail"]

    (path := tmp_path / f"{name}.json").write_text(json.dumps(definition))
    for command in ("validate", "publish"):
        arguments = ("machines", command, path, f"-sshop={server.url}")
        held = run_tcc(*arguments, env={"TCC_URL": server.url})
        assert (held.returncode, "did you mean 'CompensateState'" in held.stderr) == (1, True)
        assert requests.get(f"{url}/{name}").status_code == 404
        assert run_tcc(*arguments, "--ignore-warnings", env={"TCC_URL": server.url}).returncode == 0
    assert requests.put(f"{url}/{name}", json=body).json()["version"] == 1  # It is published, so nothing changes.


def test_versions_are_immutable_and_numbered_without_gaps_on_every_database(database_url, recorder):
    with Coordinator(database_url) as coordinator, ThreadPoolExecutor(4) as pool:
        versions = list(pool.map(lambda n: publish(coordinator, "m", {"A": task(f"a{n}")}, recorder.url), range(8)))
        assert sorted(versions) == list(range(1, 9))
        assert publish(coordinator, "m", {"A": task(f"a{versions.index(8)}")}, recorder.url) == 8
        assert publish(coordinator, "M", {"A": task("other")}, recorder.url) == 1
        oldest = coordinator.request("GET", "/v1/machines/m?version=1")
        assert oldest["definition"]["States"]["A"]["ServiceMethod"] == f"a{versions.index(1)}"
        listed = coordinator.request("GET", "/v1/machines")["machines"]
        assert [(found["name"], found["version"]) for found in listed] == [("M", 1), ("m", 8)]
        assert recorder.paths(coordinator.machine("m").id) == [f"/a{versions.index(8)}"]


def test_command_line_validates_publishes_lists_runs_and_draws(server, recorder, tmp_path):
    def tcc(*arguments):
        return run_tcc("machines", *arguments, env={"TCC_URL": server.url})

    parent = tmp_path / "checkout.json"
    parent.write_text(json.dumps(machine({"Order": call("order", Input=["$.#root"])})))
    unbound = tcc("validate", EXAMPLE / "order.yaml", "-s", f"stock={recorder.url}")
    assert (unbound.returncode, unbound.stderr.count("'wallet' is not bound")) == (1, 2)
    published = tcc(
        "publish", parent, EXAMPLE / "order.yaml", "-s", f"stock={recorder.url}", "-s", f"wallet={recorder.url}"
    )
    assert published.stdout == "published order version 1\npublished checkout version 1\n"
    assert "Take the stock, then the money" in tcc("list").stdout
    assert '-.->|"NoFunds"|' in tcc("graph", "order").stdout

    recorder.script("/charge", 200, Answer(409, {"code": "NoFunds"}))
    runs = [tcc("run", "checkout", "--input", '{"count": 2, "price": 1.10}', "--id", f"cli-{n}") for n in range(2)]
    assert [(run.returncode, json.loads(run.stdout)["state"]) for run in runs] == [(0, "committed"), (1, "aborted")]
    assert recorder.calls("/charge")[0].body == b'["cli-0",2.20]'
    assert tcc("run", "checkout", "--input", '{"count": 2, "price": 1.10}', "--id", "cli-0").stdout == runs[0].stdout


def test_command_line_does_not_wait_for_an_abort_that_is_stuck(server, recorder):
    def tcc(*arguments):
        return run_tcc("machines", *arguments, env={"TCC_URL": server.url})

    for method in ("reduce", "restore"):
        recorder.script(f"/mistyped/{method}", 404)
    services = [f"-s{name}={recorder.url}/mistyped" for name in ("stock", "wallet")]
    tcc("publish", EXAMPLE / "order.yaml", "--name", "mistyped", *services)

    run = tcc("run", "mistyped", "--input", '{"count": 2, "price": 1}', "--wait", "3600")

    view = json.loads(run.stdout)
    assert (run.returncode, view["state"], view["stuck"]) == (1, "aborting", True)


def test_example_runs_over_python_objects_with_no_server(tmp_path):
    output = subprocess.check_output([sys.executable, EXAMPLE / "order.py"], cwd=tmp_path, text=True)
    assert output == "balance: 40.30\ndeclined: Charge: 99.50 is more than the balance\nstock taken: 3\n"


def test_python_exception_is_caught_by_its_class_name_and_the_method_is_not_repeated():
    calls = []

    class Shop:
        def pay(self, items):
            calls.append(items)
            raise LookupError("no such card")

        def undo_pay(self):
            calls.append("undone")

    half_done = {"#root == null": "SU", "$Exception{LookupError}": "UN"}
    pay = update("pay", Input=[[1, 2]], Catch=catch("Back", "LookupError"), Status=half_done)
    states = {"Pay": pay, "Back": trigger()}
    with Coordinator() as coordinator:
        coordinator.publish(machine(states, Name="m"), {"shop": Shop()})
        with pytest.raises(Aborted) as aborted:
            coordinator.machine("m")
    assert (calls, aborted.value.transaction.machine["compensation_status"]) == ([[1, 2], "undone"], "SU")


def test_participants_barrier_compensates_only_the_elements_that_took_effect(tmp_path):
    shop, undone = Participant("shop", create_engine(f"sqlite:///{tmp_path}/shop.db")), []

    @shop.method("pay")
    def pay(session, branch):
        if branch.payload == "b":
            raise Refused

    @pay.compensate("undo_pay")
    def undo_pay(session, branch):
        undone.append(branch.payload)

    shop.create_tables()
    each = update("pay", Loop={"Collection": ["a", "b"]}, Input=["$.[loopElement]"])
    definition = machine({"Pay": each, "undo_pay": task("undo_pay", Input=["$.[loopElement]"])}, Name="m")
    with Coordinator() as coordinator:
        coordinator.publish(definition, {"shop": shop})
        with pytest.raises(Aborted):
            coordinator.machine("m")
    assert undone == ["a"]
