"""Who gets into the console, over plain HTTP."""

import html

import pytest
import requests

from tests.support.databases import PostgresServer
from tests.support.incidents import Incidents
from tests.support.processes import CoordinatorProcess, Gunicorn, wait_until
from tests.support.visitor import Visitor

TOKEN, READ_TOKEN = "may-act", "may-look"
ACTIONS = ["retry", "address", "header", "abort", "resolve", "undo", "approve", "complete", "refuse", "force", "input"]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    database = f"sqlite:///{tmp_path_factory.mktemp('access')}/tcc.db"
    with CoordinatorProcess(database, token=TOKEN, read_token=READ_TOKEN) as coordinator:
        yield coordinator


def test_scenario_25_no_page_opens_without_the_token(guarded, recorder):
    id = Incidents(guarded, recorder).stuck()
    pages = ["", "transactions", f"transactions/{id}", f"transactions/{id}/json", "participants", "sagas", "nowhere"]
    visitor = Visitor(guarded)

    replies = [visitor.get(visitor.home + page) for page in [*pages, "actions/retry?stuck=true"]]
    replies += [visitor.submit("actions/retry", previewed=id), visitor.submit("sign-in", token="wrong")]

    assert {reply.status_code for reply in replies} == {401}
    assert not any(recorder.url in reply.text for reply in replies)
    assert visitor.get(f"{guarded.url}/metrics").status_code == 401
    assert visitor.get(visitor.home, headers={"Authorization": f"Bearer {READ_TOKEN}"}).status_code == 200
    assert Visitor(guarded, TOKEN).get(f"{guarded.url}/v1/transactions").status_code == 401  # The API takes no cookie.


@pytest.mark.parametrize("has_token", [True, False])
def test_scenario_25_a_forged_form_changes_nothing(guarded, shared_coordinator, recorder, has_token):
    coordinator, token = (guarded, TOKEN) if has_token else (shared_coordinator, None)
    incidents = Incidents(coordinator, recorder)
    id, visitor = incidents.undecided(), Visitor(coordinator, token)
    url, own, other = f"{visitor.home}actions/abort", visitor.csrf(), Visitor(coordinator, token).csrf()

    for csrf, headers in [(None, {}), ("é", {}), (other, {}), (own, {"Sec-Fetch-Site": "same-site"})]:
        assert visitor.post(url, {"previewed": id, "csrf": csrf}, headers=headers).status_code == 403
    assert incidents.get(id)["state"] == "running"

    assert "Aborted 1 transaction." in visitor.submit("actions/abort", previewed=id).text


def test_without_a_token_the_console_answers_only_as_localhost(shared_coordinator):
    home = f"{shared_coordinator.url}/console/"
    assert requests.get(home, headers={"Host": "rebound.example"}).status_code == 403
    reply = requests.get(shared_coordinator.url)
    assert (reply.status_code, reply.url, reply.headers["Cache-Control"]) == (200, home, "no-store")
    assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    assert "unsafe" not in reply.headers["Content-Security-Policy"]


def test_the_read_only_token_can_do_nothing(guarded, recorder):
    incidents, visitor = Incidents(guarded, recorder), Visitor(guarded, READ_TOKEN)
    id = incidents.undecided()

    replies = [visitor.submit(f"actions/{name}", previewed=id) for name in ACTIONS]
    replies += [visitor.submit("participants/pause", participant=incidents.host)]
    bearer = {"Authorization": f"Bearer {READ_TOKEN}"}
    replies += [requests.post(f"{guarded.url}/v1/bulk/abort", json={"ids": [id]}, headers=bearer)]

    assert {reply.status_code for reply in replies} == {403}
    assert incidents.get(id)["audit"] == []
    assert visitor.submit("sign-out").status_code == 401


@pytest.mark.parametrize("wanted", ["//other.example/console/", "https://other.example", "/console/\r\nX: y", "/v1"])
def test_signing_in_leads_nowhere_but_the_console(guarded, wanted):
    visitor = Visitor(guarded)
    fields = {"csrf": visitor.csrf(), "token": f" {TOKEN}\n", "next": wanted}

    reply = visitor.post(f"{visitor.home}sign-in", fields, allow_redirects=False)

    assert reply.headers["Location"] == "/console/"
    assert "HttpOnly" in reply.headers["Set-Cookie"]


def test_a_session_works_on_every_server_of_the_store_until_the_token_changes(guarded, start, start_coordinator):
    settings = {"TCC_DATABASE": guarded.database, "TCC_TOKEN": TOKEN, "TCC_READ_TOKEN": READ_TOKEN}
    twin = start(Gunicorn("coordinator:create_app()", env=settings))
    rotated = start_coordinator(database=guarded.database, token="another", read_token=READ_TOKEN)
    visitor = Visitor(guarded, TOKEN)

    fields = {"csrf": visitor.csrf(), "participant": "unused:1"}
    assert "are resumed" in visitor.post(f"{twin.url}/console/participants/resume", fields).text
    assert visitor.get(f"{rotated.url}/console/").status_code == 401


@pytest.mark.parametrize(
    ("page", "status", "text"),
    [
        ("transactions?state=lost", 400, "Must be one of"),
        ("transactions?cursor=x", 400, "earlier page"),
        ("transactions?participant=%00", 400, "Participant"),
        ("transactions?id=%00%ff", 200, "No transaction matches"),
        ("transactions?since=2030-01-31T03:00&mode=", 200, "No transaction matches"),
        ("transactions/no-such", 404, "no transaction 'no-such'"),
        ("actions/retry", 200, "Select some transactions"),
        ("actions/retry?id=%00", 400, "Must be"),
        ("actions/address?state=lost", 400, "Must be one of"),
        ("participants/pause?participant=stock", 400, "host:port"),
        ("sagas?state=lost", 400, "Must be one of"),
        ("?window=never", 200, "Overview"),
    ],
)
def test_a_mistyped_address_gets_a_page_that_says_so(shared_coordinator, page, status, text):
    reply = requests.get(f"{shared_coordinator.url}/console/{page}")
    assert (reply.status_code, reply.headers["Content-Type"]) == (status, "text/html; charset=utf-8")
    assert text in html.unescape(reply.text)


def test_an_outage_of_the_database_is_shown_as_one(start_coordinator, start):
    server = start(PostgresServer())
    home = f"{start_coordinator(database=server.new_database()).url}/console/"
    server.stop()

    reply = requests.get(home)
    assert (reply.status_code, "database does not answer" in reply.text) == (503, True)

    server.start()
    wait_until(lambda: requests.get(home).status_code == 200)
