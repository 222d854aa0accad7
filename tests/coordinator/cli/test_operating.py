"""The operators' commands, and the pages that describe them."""

import json
import os
import re
import shlex
import subprocess

import pytest
from click.testing import CliRunner

from coordinator.cli import bulk, main, remote
from tests.support.incidents import Incidents
from tests.support.ports import free_port
from tests.support.processes import ROOT, TCC, environment
from tests.support.recorder import Answer


@pytest.fixture
def incidents(shared_coordinator, recorder):
    return Incidents(shared_coordinator, recorder)


def tcc(incidents, *arguments, status=0, input=None):
    variables = {"TCC_URL": incidents.coordinator.url, "TCC_TOKEN": None}
    result = CliRunner().invoke(main, arguments, env=variables, input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def on_a_terminal(incidents, *arguments, typed=b""):
    ours, theirs = os.openpty()
    variables = environment({"TCC_URL": incidents.coordinator.url, "TERM": "xterm", "COLUMNS": "120"})
    with subprocess.Popen([*TCC, *arguments], env=variables, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        os.write(ours, typed)
        output = subprocess.run(["cat"], stdin=ours, capture_output=True, timeout=60).stdout
    os.close(ours)
    return process.returncode, output.decode()


def test_list_pages_through_what_matches(incidents, monkeypatch):
    monkeypatch.setattr("coordinator.cli.transactions.LARGEST_PAGE", 2)
    ids = [incidents.stuck() for _ in range(3)][::-1]
    incidents.committed_saga()
    ours = "list", "--participant", incidents.host

    rows = tcc(incidents, *ours, "--stuck", "--since", "1h").stdout.splitlines()[1:]

    assert [row.split()[0] for row in rows] == ids
    assert all("committing, stuck" in row and row.endswith(f"{incidents.host} confirm HTTP 404") for row in rows)
    assert len(json.loads(tcc(incidents, *ours, "--limit", "0", "--json").stdout)["transactions"]) == 4
    assert "--limit 0" in tcc(incidents, *ours, "--limit", "3").stderr
    assert tcc(incidents, *ours, "--until", "1h").stdout == ""


def test_show_keeps_digits_and_shows_foreign_text_as_text(incidents, recorder):
    recorder.script("/card/confrim", Answer(404, {"message": "[bold]no[/nothing] route :smile:"}))
    recorder.script("/card/try", Answer(200, '{"amount": 12345678901234567.80, "note": "\u009b2J"}'.encode()))
    id = incidents.stuck()
    tcc(incidents, "resolve", id, "--branch", "card", "--note", "paid\x1b[2J by hand")

    shown = tcc(incidents, "show", id).stdout

    for expected in ("[bold]no[/nothing] route :smile:", "12345678901234567.80", "paid [2J by hand", incidents.wrong):
        assert expected in shown
    assert "\u009b" not in shown
    assert "12345678901234567.80" in tcc(incidents, "show", id, "--json").stdout


def test_retry_works_through_every_batch(incidents, monkeypatch):
    monkeypatch.setattr(bulk, "PREVIEW_BATCH", 2)
    monkeypatch.setattr(bulk, "APPLY_BATCH", 2)
    ids = [incidents.stuck() for _ in range(5)]
    repair = "retry", "--stuck", "--participant", incidents.host, "--replace-url", incidents.wrong, incidents.right

    assert re.search(r"^5 +would change", tcc(incidents, *repair, "--dry-run").stdout, re.MULTILINE)
    assert all(incidents.get(id)["audit"] == [] for id in ids)
    results = json.loads(tcc(incidents, *repair, "--json").stdout)["results"]

    assert {result["id"]: result["outcome"] for result in results} == dict.fromkeys(ids, "changed")
    assert {incidents.ending(id)["state"] for id in ids} == {"committed"}
    tcc(incidents, *repair, status=remote.NOT_FOUND)


def test_a_headers_value_can_be_typed_unseen(incidents, recorder):
    id = incidents.stuck()

    result = tcc(incidents, "retry", id, "--participant", incidents.host, "--header", "X-Key", input="a: secret\n")

    assert recorder.wait_for("/card/confrim", 2)[1].headers["X-Key"] == "a: secret"
    assert "secret" not in result.output


def test_what_cannot_be_taken_back_is_confirmed_first(incidents):
    id = incidents.undecided()
    abort = "abort", "--participant", incidents.host

    assert "--yes" in tcc(incidents, *abort, status=remote.USAGE).stderr
    assert on_a_terminal(incidents, *abort, typed=b"n\n")[0] == 1
    assert incidents.get(id)["state"] == "running"

    status, screen = on_a_terminal(incidents, *abort, typed=b"y\n")

    assert (status, incidents.ending(id)["state"]) == (0, "aborted")
    assert "would change" in screen
    assert "1/1" in screen  # The progress bar.


def test_exit_codes_tell_failures_apart(incidents, recorder, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_SECONDS", 0)
    id = incidents.stuck()
    recorder.script("/v1/transactions", 503)
    recorder.script(f"/other/v1/transactions/{id}", 404)

    for status, message, *arguments in [
        (remote.REFUSED, "decided as a commit", "abort", id),
        (remote.REFUSED, "must look like", "retry", id, "--replace-url", incidents.wrong, "nonsense"),
        (remote.USAGE, "give transaction ids", "retry"),
        (remote.USAGE, "--participant is empty", "abort", "--participant", "", "--state", "running"),
        (remote.USAGE, "needs --branch", "retry", id, "--header", "A: b"),
        (remote.USAGE, "an id is", "show", "../metrics"),
        (remote.USAGE, "give a time", "list", "--since", "yesterday"),
        (remote.USAGE, "host:port", "pause", "stock"),
        (remote.NOT_FOUND, "no transaction", "show", "no-such"),
        (remote.NOT_FOUND, "applies to none", "retry", id, "--replace-url", f"{recorder.url}/x", incidents.right),
        (remote.NO_ANSWER, "no answer", "list", "--url", recorder.url),
        (remote.NO_ANSWER, "is unknown", "machines", "run", "order", "--url", recorder.url),
        (remote.NO_ANSWER, "not a coordinator", "show", id, "--url", f"{recorder.url}/other"),
        (remote.USAGE, "no such route", "show", id, "--url", f"{incidents.coordinator.url}/v1"),
        (remote.USAGE, "no such route", "show", id, "--url", f"{incidents.coordinator.url}/console/"),
    ]:
        assert message in tcc(incidents, *arguments, status=status).output


def test_a_coordinator_that_is_not_running_is_named_once(incidents, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_SECONDS", 0)
    url = f"http://127.0.0.1:{free_port()}"
    output = tcc(incidents, "list", "--url", url, status=remote.NO_ANSWER).output
    assert output == f"Error: no answer from {url}: Connection refused\n"


@pytest.mark.parametrize("page", ["cli.md", "runbook.md"])
def test_the_examples_in_the_manual(page, start_coordinator, recorder):
    incidents = Incidents(start_coordinator(), recorder)
    incidents.stuck("order-7")
    incidents.undecided()
    incidents.committed_saga("trip-3")
    text = re.sub(
        r"pay(ments)?:8000", lambda m: incidents.host + "/v2" * bool(m[1]), (ROOT / "docs" / page).read_text()
    )
    documents = [json.loads(block) for block in re.findall(r"```json\n(.*?)```", text, re.DOTALL)]

    for request, reply in zip(documents[::2], documents[1::2], strict=True):
        assert incidents.post("/v1/bulk/retry", **request) == reply
    for line in re.findall(r"^tcc (.*)", text, re.MULTILINE):
        assert tcc(incidents, *shlex.split(line)).stdout

    assert incidents.ending("order-7")["state"] == "committed"
