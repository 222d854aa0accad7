"""Every variant of `tcc new`, started as its README says, against a real coordinator."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from click.testing import CliRunner

from coordinator.cli.check import check
from participants_template import create
from tcc import Aborted, Branch, Step
from tests.support.databases import new_database
from tests.support.ports import free_port
from tests.support.processes import CoordinatorProcess, Process, environment, wait_until

SECRET = "shared by both sides"
SERVICE = [sys.executable, "-m", "stock"]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with CoordinatorProcess(f"sqlite:///{tmp_path_factory.mktemp('signing')}/tcc.db", secret=SECRET) as coordinator:
        yield coordinator.client


@pytest.mark.parametrize(
    ("framework", "kind", "database"),
    [
        ("flask", "tcc", "sqlite"),
        pytest.param("flask", "saga", "mariadb", marks=pytest.mark.long),
        ("fastapi", "tcc", "postgresql"),
        pytest.param("fastapi", "saga", "sqlite", marks=pytest.mark.long),
        ("django", "tcc", "postgresql"),
        pytest.param("django", "saga", "mariadb", marks=pytest.mark.long),
    ],
)
def test_a_new_service_never_oversells(framework, kind, database, client, start, request, tmp_path, monkeypatch):
    directory, port = tmp_path / "stock", free_port()
    create(directory, framework, kind, database.replace("mariadb", "mysql"))
    env = {"STOCK_DATABASE_URL": new_database(request, database, tmp_path), "STOCK_PORT": port, "TCC_SECRET": SECRET}
    subprocess.run([*SERVICE, "restock", "A1", "50"], cwd=directory, env=environment(env), check=True)
    service = start(Process(SERVICE, port=port, env=env, cwd=directory))
    url, probe = f"{service.url}/stock", f"{service.url}/items/A1"
    run, part = (client.run, Branch) if kind == "tcc" else (client.saga, Step)

    def order(*quantities):
        try:
            return run([part(f"line-{n}", url, {"sku": "A1", "quantity": q}) for n, q in enumerate(quantities)]).state
        except Aborted as aborted:
            client.wait(aborted.id, 60)
            return aborted.reason.code

    assert requests.get(f"{service.url}/healthz", timeout=60).status_code == 200
    monkeypatch.setenv("TCC_SECRET", SECRET)
    checked = CliRunner().invoke(
        check, [url, f"--kind={kind}", '--payload={"sku":"A1"}', f"--probe={probe}", "--rounds=1"]
    )
    assert checked.exit_code == 0, checked.output
    assert (order(2, 51), order(0)) == ("out_of_stock", "invalid_payload")
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(order, [12] * 8)) == ["committed"] * 4 + ["out_of_stock"] * 4
    wait_until(lambda: requests.get(probe, timeout=60).json()["sold"] == 48)
    assert {"held": 0} | requests.get(probe, timeout=60).json() == {"sku": "A1", "available": 2, "held": 0, "sold": 48}


@pytest.mark.parametrize(
    ("env", "message"),
    [({"STOCK_DATABASE_URL": "stock.db"}, "STOCK_DATABASE_URL: the database URL is malformed"), ({}, "already in use")],
)
def test_a_service_that_cannot_start_says_why_in_one_line(env, message, tmp_path):
    create(tmp_path / "stock")
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        env = environment({**env, "STOCK_PORT": taken.getsockname()[1]})
        ended = subprocess.run(SERVICE, cwd=tmp_path / "stock", env=env, capture_output=True, text=True, timeout=60)
    [line] = ended.stderr.splitlines()
    assert (ended.returncode, message in line) == (1, True)
