"""A real coordinator on a restored SQLite file, with one participant over HTTP and one behind a queue."""

import json
import shutil
import sqlite3
from contextlib import closing

import flask
import pytest
import requests
from sqlalchemy import create_engine

from tcc import Branch, Client, OutcomeUnknown
from tcc.events import QueueServer
from tests.support.ledger import Ledger
from tests.support.processes import run_tcc, wait_until
from tests.support.wsgi import serving

SECRET = "s" * 32


def back_up(directory):
    with closing(sqlite3.connect(directory / "coordinator.db")) as store:
        store.execute("VACUUM INTO ?", [str(directory / "backup.db")])


def restore(coordinator, directory):
    coordinator.kill()
    for path in directory.glob("coordinator.db*"):
        path.unlink()
    shutil.copy(directory / "backup.db", directory / "coordinator.db")
    coordinator.start()


def test_a_block_is_not_told_committed_if_the_restore_has_lost_its_branch(start, start_coordinator, tmp_path):
    stock, app = Ledger(create_engine(f"sqlite:///{tmp_path}/a.db"), "a"), flask.Flask("stock")
    app.register_blueprint(stock.participant.blueprint(), url_prefix="/stock")
    url, coordinator = f"{start(serving(app))}/stock", start_coordinator()
    client = Client(coordinator.url, retry_for=1)

    with pytest.raises(OutcomeUnknown, match="tcc reconcile"), client.transaction(id="t") as block:
        back_up(tmp_path)
        block.try_("stock", url, {})
        restore(coordinator, tmp_path)

    assert "witnesses" not in requests.get(f"{coordinator.url}/v1/participants").text
    assert run_tcc("reconcile", url, "--apply", "--no-others", "--url", coordinator.url).returncode == 0
    assert (client.wait("t").state, stock.effects("t")) == ("aborted", ["try", "cancel"])


def test_a_restore_is_survived_and_reconciled(start, start_coordinator, tmp_path):
    stock, card = (Ledger(create_engine(f"sqlite:///{tmp_path}/{name}.db"), name, secret=SECRET) for name in "ab")
    app, broker = flask.Flask("stock"), f"sqlite:///{tmp_path}/broker.db"
    app.register_blueprint(stock.participant.blueprint(), url_prefix="/stock")
    urls = [f"{start(serving(app))}/stock", "queue:card"]
    start(QueueServer(card.participant, "card", broker=broker))
    coordinator = start_coordinator(broker=broker, secret=SECRET)
    client, branches = (
        coordinator.client,
        [Branch("stock", urls[0], {"sku": "A1"}), Branch("card", urls[1], {"pay": 5})],
    )

    client.submit([branches[1]], id="known", open=True, timeout=600)
    wait_until(lambda: card.effects("known"))
    client.run([branches[0]], id="earlier")
    with client.transaction(id="empty") as block:
        back_up(tmp_path)
        for branch in branches:
            block.try_(branch.name, branch.url, branch.payload)
    client.commit("known")
    client.submit(branches, id="lost", open=True, timeout=600)
    wait_until(lambda: stock.effects("lost") and card.effects("lost"))
    restore(coordinator, tmp_path)

    refusal = requests.post(f"{coordinator.url}/v1/transactions/known/abort", json={})
    assert refusal.json()["code"] == "already_committed"
    assert client.wait("known").raw["audit"][0]["action"] == "adopt"
    assert requests.post(f"{coordinator.url}/v1/transactions/empty/abort", json={}).status_code == 409
    found_again = {name: branch.state for name, branch in client.wait("empty").branches.items()}
    assert found_again == {"card": "confirmed", "stock": "confirmed"}
    assert [hold.transaction_id for hold in stock.participant.holds()] == ["lost"]

    listed = run_tcc("reconcile", *urls, "--apply", "--url", coordinator.url)
    assert (listed.returncode, stock.effects("lost")) == (7, ["try"])
    for words in ("lost  open hold, age 0:00:", "--no-others", "tried      card at queue:card", "1 left to a person"):
        assert words in listed.stdout
    assert "may have committed at a participant" in requests.get(f"{coordinator.url}/console/reconcile").text

    seen = []
    card.hooks["cancel"] = lambda session, branch: seen.append(branch.payload)
    applied = run_tcc("reconcile", *urls, "--apply", "--no-others", "--json", "--url", coordinator.url)
    assert (applied.returncode, client.wait(json.loads(applied.stdout)["settled_by"]).committed) == (0, True)
    assert (stock.effects("lost"), card.effects("lost"), seen) == (["try", "cancel"], ["try", "cancel"], [{"pay": 5}])
    assert card.effects("known") == ["try", "confirm"]
