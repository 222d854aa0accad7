"""Erasure and encryption, checked against the bytes of a real store's files."""

import json

import pytest
import requests
from click.testing import CliRunner

from coordinator.cli import main
from tcc import Client, RequestError
from tests.support import api
from tests.support.processes import CoordinatorProcess, run_tcc
from tests.support.recorder import Answer

KEY = "a key of sixteen or more"


@pytest.fixture(scope="module", params=["clear", "encrypted"])
def coordinator(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("erasure")
    key = {"encryption_key": KEY} if request.param == "encrypted" else {}
    with CoordinatorProcess(f"sqlite:///{directory}/store.db", **key) as process:
        process.is_encrypted, process.directory = bool(key), directory
        yield process


def files(coordinator):
    return b"".join(path.read_bytes() for path in coordinator.directory.glob("store.db*") if path.is_file())


def erase(coordinator, *arguments, status=0):
    variables = {"TCC_URL": coordinator.url, "TCC_TOKEN": None}
    result = CliRunner().invoke(main, ["erase", "--json", *arguments], env=variables)
    assert result.exit_code == status, result.output
    return {one["id"]: one["outcome"] for one in json.loads(result.stdout)["results"]}


def requests_with(name, recorder, coordinator):
    """One request of each kind, with the name wherever a user can put it."""
    url, common = recorder.url, {"labels": {"customer": name}, "notify": f"{recorder.url}/notify/{name}"}
    for path in ("a/try", "a/action", "a/charge", f"pay/{name}"):
        recorder.script(f"/{path}", Answer(200, json.dumps({"for": name}).encode()))
    recorder.script("/no/try", Answer(409, json.dumps({"detail": f"{name} is poor", "details": [name]}).encode()))
    own = {"name": "a", "url": f"{url}/a", "payload": {"name": name * 1000}, "headers": {"X-User": name}}
    foreign = {
        "name": "pay",
        "action": {"url": f"{url}/pay/{name}?who={name}", "body": [name]},
        "compensate": f"{url}/x",
    }
    task = {"Type": "ServiceTask", "ServiceName": "a", "ServiceMethod": "charge", "Input": ["$.[name]"]}
    definition = {"Name": "m", "StartState": "t", "States": {"t": task | {"Next": "end"}, "end": {"Type": "Succeed"}}}
    draft = {"definition": definition, "services": {"a": f"{url}/a"}, "ignore_warnings": True}
    Client(coordinator.url).request("PUT", "/v1/machines/m", draft)
    loop = {"name": "each", "url": f"{url}/a", "for_each": "input.names", "inputs": {"name": "item"}}
    kinds = {
        "tcc": {"branches": [own]},
        "refused": {"branches": [own, {"name": "no", "url": f"{url}/no"}]},
        "saga": {"mode": "saga", "branches": [own, foreign]},
        "machine": {"mode": "machine", "machine": "m", "input": {"name": name}},
        "long": {
            "mode": "saga",
            "input": {"names": [name]},
            "branches": [{"name": "s", "signal": "go"}, loop],
            "wait": 0,
        },
    }
    return {kind: {"id": kind, **common, **body} for kind, body in kinds.items()}


def test_only_the_outcome_is_left(coordinator, recorder):
    name, client = "Zebediah", Client(coordinator.url)
    bodies = requests_with(name, recorder, coordinator)
    for body in bodies.values():
        api.post(coordinator, body=body)
    client.signal("long", "go", {"by": name})
    client.submit([], id="open", open=True, labels={"customer": name})
    undo = client.undo("saga").id
    for id in bodies:
        api.wait_until(lambda id=id: api.get(coordinator, id).get("notification", {}).get("state") == "done")
    states = {id: api.get(coordinator, id)["state"] for id in bodies}
    assert (name.encode() in files(coordinator)) is not coordinator.is_encrypted

    assert erase(coordinator, "saga") == {"saga": "changed", undo: "changed"}
    left = erase(coordinator, "--label", f"customer:{name}", "--yes", status=1)
    assert left == dict.fromkeys(("tcc", "refused", "machine", "long"), "changed") | {"open": "refused"}
    client.abort("open", f"{name} has left")
    assert erase(coordinator, "open", "tcc") == {"open": "changed", "tcc": "skipped"}

    assert name.encode() not in files(coordinator)
    assert name not in requests.get(f"{coordinator.url}/v1/export", timeout=30).text
    assert client.list(labels={"customer": name}) == []
    calls = len(recorder.calls())
    for id, body in bodies.items():
        repeat = api.post(coordinator, body=body).json()
        assert repeat["code"] == "undone" if id == "saga" else repeat["state"] == states[id] and repeat["erased_at"]
        assert api.post(coordinator, body=body | {"timeout": 77}).json()["code"] == "id_reused"
        assert requests.get(f"{coordinator.url}/console/transactions/{id}", timeout=30).status_code == 200
    for id in ("machine", "long"):
        with pytest.raises(RequestError, match="was erased"):
            client.undo(id)
    assert len(recorder.calls()) == calls
    assert [entry["action"] for entry in api.get(coordinator, "open")["audit"]] == ["abort", "erase"]


def test_a_repeated_block_does_nothing_after_its_erasure(coordinator, recorder):
    for _ in range(2):
        with Client(coordinator.url).transaction("block") as block:
            block.try_("a", f"{recorder.url}/a", {"amount": 1})
        erase(coordinator, "block")

    assert [call.path for call in recorder.calls()] == ["/a/try", "/a/confirm"]


@pytest.mark.parametrize("coordinator", ["encrypted"], indirect=True)
def test_a_start_without_the_key_ends_in_one_line_and_a_migration_needs_none(coordinator):
    database = ["--database", f"sqlite:///{coordinator.directory}/store.db"]
    refused = run_tcc("worker", *database)

    assert (refused.returncode, refused.stderr) == (
        1,
        "Error: this store is encrypted; set TCC_ENCRYPTION_KEY to its key\n",
    )
    assert CliRunner().invoke(main, ["migrate", *database]).exit_code == 0
