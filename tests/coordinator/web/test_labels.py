"""Labels, by every way in, and the export."""

import json
import re
from decimal import Decimal

import pytest
import requests
from click.testing import CliRunner

from coordinator import Coordinator, Saga
from coordinator.cli import export, main
from tcc import Branch, Client, exact_json
from tcc.protocol import new_id
from tests.support import api
from tests.support.processes import ROOT


def run(coordinator, *arguments, status=0):
    result = CliRunner().invoke(main, arguments, env={"TCC_URL": coordinator.url, "TCC_TOKEN": None})
    assert result.exit_code == status, result.output
    return result.stdout


def test_every_label_of_a_search_must_match(shared_coordinator, recorder):
    customer, client = f"é: {new_id()}&", Client(shared_coordinator.url)
    branches = [Branch("a", f"{recorder.url}/a")]
    eu, us = (client.run(branches, labels={"customer": customer, "region": region}) for region in ("eu", "us"))
    client.run(branches, labels={"customer": customer.upper(), "region": "eu"})
    both = [f"customer:{customer}", "region:eu"]

    assert eu.labels == client.get(eu.id).labels == {"customer": customer, "region": "eu"}
    assert [one["id"] for one in api.listed(shared_coordinator, label=both[0])] == [us.id, eu.id]
    assert [one["id"] for one in api.listed(shared_coordinator, label=both)] == [eu.id]
    assert [one.labels for one in client.list(labels=eu.labels)] == [eu.labels]
    assert client.list(labels=eu.labels, state="aborted") == []
    assert run(shared_coordinator, "list", "--label", both[0], "--label", both[1]).splitlines()[1].startswith(eu.id)
    preview = client.request("POST", "/v1/bulk/retry", {"filter": {"label": both}, "dry_run": True})
    assert [result["id"] for result in preview["results"]] == [eu.id]


def test_the_manual(shared_coordinator, recorder):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/labels.md").read_text(), re.DOTALL)
    names = {"client": shared_coordinator.client, "Branch": Branch, "stock_url": f"{recorder.url}/stock"}
    exec(example.replace("order-7", "labels-7"), names)

    assert "labels-7" in [one.id for one in names["orders"]]


def test_a_repeat_with_other_labels_joins_and_keeps_the_first(shared_coordinator, recorder):
    body = api.tcc(recorder, "a", labels={"attempt": "1"})
    api.post(shared_coordinator, body=body)

    assert api.post(shared_coordinator, body=body | {"labels": {"attempt": "2"}}).json()["labels"] == {"attempt": "1"}


@pytest.mark.parametrize(
    "labels",
    [
        ["a:b"],
        {"a": 42},
        {"a": ""},
        {"a:b": "c"},
        {"a": "b\nteam:x"},
        {"a": "b" * 257},
        dict.fromkeys("abcdefghijklmnopq", "x"),
    ],
)
def test_bad_labels_are_refused(shared_coordinator, recorder, labels):
    reply = api.post(shared_coordinator, body=api.tcc(recorder, "a", labels=labels))

    assert (reply.status_code, reply.json()["field"]) == (400, "labels")


@pytest.mark.parametrize("label", ["customer", "customer:", ":42"])
def test_half_a_label_does_not_match_everything(shared_coordinator, label):
    assert requests.get(f"{shared_coordinator.url}/v1/transactions", {"label": label}, timeout=30).status_code == 400
    run(shared_coordinator, "abort", "--yes", "--label", label, status=2)


def test_an_undo_in_this_process_has_the_labels_of_its_saga():
    saga = Saga("labelled")
    saga.step(lambda _: None, lambda _: None, name="one")
    with Coordinator() as coordinator:
        done = coordinator.saga(saga, labels={"customer": "42"})
        coordinator.saga(saga, labels={"customer": "43"})
        undo = coordinator.undo(done.id)

        assert [one.id for one in coordinator.list(labels={"customer": "42"})] == [undo.id, done.id]


def test_the_export_has_each_match_once_with_its_digits(shared_coordinator, recorder, monkeypatch):
    monkeypatch.setattr(export, "PAGE_SIZE", 7)
    client, labels = Client(shared_coordinator.url), {"batch": new_id()}
    payloads = [{"amount": Decimal(f"{n}.10"), "text": "x" * (900_000 if n > 2 else 1)} for n in range(9)]
    for payload in payloads:
        client.run([Branch("a", f"{recorder.url}/a", payload)], labels=labels)

    lines = run(shared_coordinator, "export", "--label", f"batch:{labels['batch']}").splitlines()

    assert [exact_json.loads(line.encode())["branches"][0]["payload"] for line in lines] == payloads[::-1]
    assert '"amount":0.10' in lines[-1] and json.loads(lines[0])["labels"] == labels
    assert len(client.request("GET", f"/v1/export?label=batch:{labels['batch']}")["transactions"]) == 5
