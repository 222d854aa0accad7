import json
import re
import shlex
import signal
import socket
import sqlite3
from contextlib import closing

import psutil
import pytest
import requests
from click.testing import CliRunner

from coordinator.cli import main
from coordinator.cli.demo import cluster, scenes
from coordinator.cli.demo.audit import audit
from coordinator.cli.demo.catalogue import COORDINATOR, SERVICES
from coordinator.cli.demo.services import create_app
from tcc import Client
from tests.support.processes import TCC, Process, is_alive, wait_until


def tamper(directory, service, statement):
    with closing(sqlite3.connect(directory / f"{service}.db")) as database, database:
        database.execute(statement)


@pytest.fixture
def demo(start, tmp_path):
    # Settings meant for another coordinator must not reach the demo's.
    env = {"TMPDIR": tmp_path, "TCC_TOKEN": "another", "TCC_DATABASE": "sqlite:///elsewhere.db", "COLUMNS": 80}
    return start(Process([*TCC, "demo", "--port", 0], env=env, cwd=tmp_path))


def end(demo, number, directory):
    """Signal the demo alone, and see that it leaves neither a process nor a file."""
    children = psutil.Process(demo.pid).children(recursive=True)
    assert len(children) >= 5
    demo.popen.send_signal(number)
    status = demo.wait()
    wait_until(lambda: not any(map(is_alive, children)), "the demo's processes to end")
    assert list(directory.iterdir()) == []
    assert "Traceback" not in demo.output
    return status


def test_it_tells_its_stories_and_stays_up(demo, tmp_path):
    demo.wait_for_output("Ctrl-C")
    lines = [" ".join(line.split()) for line in demo.output.splitlines()]
    story = [
        "order-1 committed",
        "try wallet 409 not enough funds",
        "order-2 aborted (wallet: not enough funds)",
        "cancel stock 200 nothing to do",
        "order-4 committed",
        "confirm wallet ... lost in the network",
        "order-5 committed",
        "compensate hotel 200 gave back 3",
        "compensate flight 200 gave back 2",
        "wallet account-1 5000 4880 0 120 120",
        "The audit holds.",
    ]
    assert [line for line in lines if line in story] == story

    _, url, _, _, _, order = shlex.split(next(line for line in lines if line.startswith("curl ")))
    assert requests.post(url, json=json.loads(order), timeout=60).json()["state"] == "committed"

    client = Client(url.removesuffix("/v1/transactions"), token="")
    assert [stuck.id for stuck in client.list(stuck=True)] == [scenes.STUCK_ID]
    client.retry(scenes.STUCK_ID, "shipping", confirm=re.search(r"http://\S+/shipping/confirm", demo.output)[0])
    assert client.wait(scenes.STUCK_ID, 60).state == "committed"
    links = [line for line in lines if "/console/" in line]
    assert [requests.get(link, timeout=60).status_code for link in links] == [200, 200]

    assert end(demo, signal.SIGTERM, tmp_path) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_in_mid_story_leaves_nothing_behind(demo, tmp_path, number):
    demo.wait_for_output("1. ")
    assert end(demo, number, tmp_path) != 0


def test_once_exits_1_when_a_service_contradicts_the_outcome(monkeypatch):
    def undo_behind_the_coordinator_s_back(stage):
        scenes.commit(stage)
        tamper(stage.cluster.directory, "stock", "UPDATE balances SET used = 0, available = 100")
        tamper(stage.cluster.directory, "shipping", "DELETE FROM movements WHERE operation = 'confirm'")

    monkeypatch.setattr(scenes, "SCENES", {"Tampering": undo_behind_the_coordinator_s_back})
    result = CliRunner().invoke(main, ["demo", "--once", "--port", "0"], catch_exceptions=False)
    assert result.exit_code == 1
    for finding in ("kettle has 0 used, not 1", "shipping ran try for order-1", "The audit FAILED."):
        assert finding in result.output


@pytest.mark.parametrize(
    ("change", "violation"),
    [
        ("available = available - 1", "kettle adds up to 99, not 100"),
        ("available = available - 1, held = 1", "kettle has 1 held"),
        ("available = available - 1, used = 1", "kettle has 1 used, not 0"),
    ],
)
def test_each_rule_of_the_audit_can_fail(tmp_path, change, violation):
    for service in SERVICES:
        create_app(tmp_path, service)
    assert audit(tmp_path, []).holds
    tamper(tmp_path, "stock", f"UPDATE balances SET {change}")
    assert [found for found in audit(tmp_path, []).violations.values() if found] == [[violation]]


def test_a_taken_port_is_avoided_unless_it_was_asked_for(monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        monkeypatch.setattr(cluster, "DEFAULT_PORT", port)
        assert cluster.Cluster(tmp_path, None).url(COORDINATOR) != f"http://127.0.0.1:{port}"
        result = CliRunner().invoke(main, ["demo", "--port", str(port)])
        assert (result.exit_code, result.output) == (
            1,
            f"Error: cannot listen on port {port}: Address already in use\n",
        )
    assert cluster.Cluster(tmp_path, None).url(COORDINATOR) == f"http://127.0.0.1:{port}"
