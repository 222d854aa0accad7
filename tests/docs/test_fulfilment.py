"""The page on long sagas, and its fulfilment flow under kills and a deploy."""

import importlib.util
import json
import re
import sys
from collections import Counter
from contextlib import suppress

import pytest
import requests

from tcc import Step, exact_json, protocol
from tests.docs.test_pages import blocks
from tests.support.api import post
from tests.support.processes import ROOT, Process, run_tcc, wait_until
from tests.support.recorder import Answer

EXAMPLES = ROOT / "docs/examples/fulfilment"
DAY = 86400
ORDER = {"amount": 900, "parcels": ["p1", "p2"]}
SHIPPED = ["charge 900", "pack", "remind", "ship p1", "ship p2"]
GIVEN_UP = ["charge 900", "pack", "remind", "unpack", "refund 900"]


def load(name):
    spec = importlib.util.spec_from_file_location(name, EXAMPLES / f"{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_the_page(shared_coordinator, recorder, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TCC_URL", shared_coordinator.url)
    monkeypatch.chdir(tmp_path)
    names = {f"{name}_url": f"{recorder.url}/{name}" for name in ("card", "ship", "pack")}
    for _, block in blocks("docs/long-sagas.md", "python"):
        exec(block, names)
    assert capsys.readouterr().out.splitlines() == ["committed", "50", "2 {}"]
    assert recorder.wait_for("/pack/action")[0].json == {"callback": names["link"]}

    request = json.loads(re.sub(r"http://\w+:8000", recorder.url, blocks("docs/long-sagas.md", "json")[0][1]))
    id = post(shared_coordinator, "", request | {"wait": 0, "name": "page"}).json()["id"]
    assert run_tcc("versions", "--retire", "page@1", "--url", shared_coordinator.url).returncode == 1
    assert "is stored" in run_tcc("signal", id, "approved", "--data", "1", "--url", shared_coordinator.url).stdout
    assert shared_coordinator.client.wait(id).branches["ship"].result == [{}, {}]


def test_over_http_the_warehouse_needs_no_token(start_coordinator, recorder, start):
    server = start_coordinator(token="secret")
    recorder.script("/warehouse/action", lambda call: requests.post(call.json["callback"], json={"kg": 2}).status_code)
    variables = {"TCC_URL": server.url, "TCC_TOKEN": "secret"}
    program = start(Process([sys.executable, EXAMPLES / "over_http.py", recorder.url], env=variables))
    assert (program.wait(), program.output) == (0, "committed\n")
    assert recorder.paths() == ["/payments/action", "/warehouse/action", "/shipping/action", "/shipping/action"]


CALLS = [(step, "action") for step in ("charge", "pack", "remind", "ship.0", "ship.1")]
CALLS += [("pack", "compensate"), ("charge", "compensate")]


@pytest.mark.parametrize("style", ["over_http", "in_process"])
@pytest.mark.parametrize(("branch", "operation"), CALLS)
def test_crash_in_each_call_and_each_wait(tcc_coordinator, style, branch, operation):
    kit, example, effects = tcc_coordinator, load(style), {}

    def serve(operation, headers, body):
        if operation not in ("action", "compensate"):
            return 404, {}, b"{}"
        name, sent = headers[protocol.BRANCH_HEADER], exact_json.loads(body)
        verb = name.partition(".")[0] if operation == "action" else {"charge": "refund", "pack": "unpack"}[name]
        effects[headers[protocol.IDEMPOTENCY_HEADER]] = (
            f"{verb} {sent.get('amount') or sent.get('parcel') or ''}".strip()
        )
        return 200, {}, b"{}"

    def crash_then_wait(seconds):
        kit.stage.nodes[0].crash()
        kit.advance(seconds)

    example.do = lambda what, ctx: effects.setdefault(ctx.idempotency_key, what)
    for service in ("payments", "warehouse", "mail", "shipping"):
        kit.mount(f"http://shop/{service}", serve)
    kit.fail(branch, operation, "coordinator_crash")
    id = kit.submit(example.fulfilment("http://shop") if style == "over_http" else example.fulfilment, input=ORDER).id
    kit.advance(60)
    crash_then_wait(DAY)
    kit.signal(id, "approved")
    kit.advance(DAY / 2)
    crash_then_wait(DAY)
    crash_then_wait(DAY)
    if operation == "action":
        kit.signal(id, "packed")
    kit.drain()
    state, expected = ("committed", SHIPPED) if operation == "action" else ("aborted", GIVEN_UP)
    assert (kit.get(id).state, Counter(effects.values())) == (state, Counter(expected))


# The example as a service that kills itself once before and once after each effect. From its fourth start it is a new
# release, in which version 2 has a step more.
SERVICE = """
import os, signal, sys
from pathlib import Path
import in_process
from coordinator import Coordinator, Saga

def note(file, line):
    with open(file, "a") as lines:
        lines.write(line + "\\n")

def die_once(point):
    if point not in Path("deaths").read_text().splitlines():
        note("deaths", point)
        os.kill(os.getpid(), signal.SIGKILL)

def do(what, ctx):
    die_once(f"before {what}")
    note("effects", f"{what}|{ctx.idempotency_key}")
    die_once(f"after {what}")

in_process.do = do
with Coordinator("sqlite:///orders.db") as coordinator:
    coordinator.register(in_process.fulfilment)
    if len(Path("deaths").read_text().splitlines()) >= 3:
        new = Saga("fulfilment", version=2).step(lambda ctx: 5, name="tax").step(in_process.charge, when="tax > `9`")
        assert coordinator.saga(new, id="new").committed
    coordinator.submit(in_process.fulfilment, {"amount": 900, "parcels": ["p1", "p2"]}, id="order")
    coordinator.signal("order", "approved")
    if sys.argv[1] == "committed" and "after remind" in Path("deaths").read_text():
        coordinator.signal("order", "packed")
    while not (order := coordinator.wait("order", 0.05)).finished:
        for name, branch in order.branches.items():
            if branch.signal:
                die_once(f"while {name}")
    print(order.state, order.version)
"""


@pytest.mark.long
@pytest.mark.timeout(300)
@pytest.mark.parametrize(("state", "expected"), [("committed", SHIPPED), ("aborted", GIVEN_UP)])
def test_in_process_survives_a_kill_at_each_point_and_a_deploy(start, tmp_path, state, expected):
    (tmp_path / "deaths").touch()
    variables = {"DAY": 0.5, "PYTHONPATH": f"{EXAMPLES}:{ROOT}"}
    service = start(Process([sys.executable, "-c", SERVICE, state], env=variables, cwd=tmp_path))
    while service.wait() == -9:
        service.start()
    assert service.output.endswith(f"{state} 1\n")
    effects = dict.fromkeys((tmp_path / "effects").read_text().splitlines())
    assert [line.partition("|")[0] for line in effects] == expected
    assert len((tmp_path / "deaths").read_text().splitlines()) >= 2 * len(expected) + 1


@pytest.mark.long
@pytest.mark.timeout(300)
def test_over_http_survives_a_kill_at_each_call(start_coordinator, recorder, monkeypatch):
    monkeypatch.setenv("DAY", "5")
    server, seen, steps = start_coordinator(), set(), load("over_http").fulfilment(recorder.url)

    def kill_at_first(call):
        if (key := call.headers[protocol.IDEMPOTENCY_HEADER]) not in seen:
            seen.add(key)
            server.signal(9)
        return Answer()

    def ask(method, url):
        """The reply, or None if the coordinator died first."""
        if not server.running:
            server.start(wait=False)
        with suppress(requests.RequestException):
            return (reply := requests.request(method, url, timeout=5)).ok and reply.json()

    def has_reached(step, state):
        view = ask("GET", f"{server.url}/v1/transactions/order")
        return view and (step, state) in [(branch["name"], branch["state"]) for branch in view["branches"]]

    release = recorder.hold("/payments/action")
    server.client.submit(steps, id="order", input=ORDER)
    recorder.default = kill_at_first
    recorder.script("/payments/action", kill_at_first)
    server.kill()
    release.set()
    wait_until(lambda: has_reached("approval", "running"))
    server.kill()
    wait_until(lambda: ask("POST", f"{server.url}/v1/transactions/order/signals/approved"))
    wait_until(lambda: has_reached("packed_late", "running"))
    server.kill()
    wait_until(lambda: ask("POST", recorder.calls("/warehouse/action")[0].json["callback"]))
    wait_until(lambda: has_reached("ship", "done"))
    assert server.client.wait("order").committed
    assert len(seen) == len(SHIPPED) and not [path for path in recorder.paths() if path.endswith("compensate")]


@pytest.mark.long
@pytest.mark.parametrize("state", ["committed", "aborted"])
def test_over_http_survives_a_deploy(start_coordinator, recorder, state):
    """The coordinator restarts, and version 2 adds a step that a later one reads, and moves the payments."""
    server, old = start_coordinator(), load("over_http").fulfilment(recorder.url)
    client, tax = server.client, Step("tax", f"{recorder.url}/tax")
    new = [tax, Step("charge", f"{recorder.url}/billing", inputs={"amount": "tax.gross"}), *old[1:]]
    recorder.script("/tax/action", Answer(200, {"gross": 1080}))

    def place(id, steps, version):
        client.submit(steps, id=id, input=ORDER, name="fulfilment", version=version)
        client.signal(id, "approved")
        return recorder.wait_for("/warehouse/action", transaction_id=id)[0].json["callback"]

    def may_retire():
        return run_tcc("versions", "--retire", "fulfilment@1", "--url", server.url).returncode == 0

    callback = place("old", old, 1)
    wait_until(lambda: client.get("old").branches["pack"].state == "done")
    server.restart()
    requests.post(place("new", new, 2)).raise_for_status()
    assert client.wait("new").committed
    assert [call.json for call in recorder.calls("/billing/action")] == [{"amount": 1080}]
    assert (client.versions(), may_retire()) == ({("fulfilment", 1): 1}, False)

    if state == "committed":
        requests.post(callback).raise_for_status()  # The link is from before the deploy.
    else:
        client.signal("old", "packed", refused="out of stock")
    order = client.wait("old")
    rest = ["/shipping/action"] * 2 if state == "committed" else ["/warehouse/compensate", "/payments/compensate"]
    assert (order.state, order.version, may_retire()) == (state, 1, True)
    assert recorder.paths("old") == ["/payments/action", "/warehouse/action", *rest]
