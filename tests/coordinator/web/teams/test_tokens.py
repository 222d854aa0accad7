"""Named tokens: their life, their limits, and the names that they leave behind."""

import time
from pathlib import Path

import pytest

from coordinator.service.access.gate import TRUSTED_SECONDS
from coordinator.settings import FILE_FORMS, SettingsError, load_settings
from tcc import Client
from tcc.errors import RequestError
from tcc.protocol import format_time, new_id
from tests.support.databases import PostgresServer
from tests.support.incidents import Incidents
from tests.support.processes import run_tcc, wait_until
from tests.support.recorder import Recorder
from tests.support.teams import ROOT_TOKEN

MACHINE = {"StartState": "end", "States": {"end": {"Type": "Succeed"}}}


def refusal(reply):
    return reply.status_code, reply.json()["code"], reply.json().get("field")


def publish(admin, name, definition=MACHINE, **services):
    return admin.ask(
        "PUT", f"/v1/machines/{name}", json={"definition": definition | {"Name": name}, "services": services}
    )


def test_a_token_works_everywhere_at_once_and_ends_everywhere(company, start_coordinator, holder):
    second = start_coordinator(database=company.database, env=company.env)
    assert holder("viewer").ask("GET", "/v1/transactions").status_code == 200
    user = holder("caller")
    user.url = second.url
    ways_in = [
        lambda: user.ask("GET", "/v1/transactions"),
        lambda: user.ask("GET", f"/key/{user.key}/api/ping"),
        lambda: user.get(f"{second.url}/console/"),
    ]
    user.sign_in()
    assert [way().status_code for way in ways_in] == [200] * 3

    company.client.request("DELETE", f"/v1/tokens/{user.name}")
    time.sleep(TRUSTED_SECONDS)

    assert TRUSTED_SECONDS < 2
    assert [way().status_code for way in ways_in] == [401] * 3
    holder("caller", name=user.name)  # The name is free again, and does not bring the old token back.
    assert [way().status_code for way in ways_in] == [401] * 3


def test_a_token_expires(company, holder):
    user = holder("viewer", expires_at=format_time(time.time() + 0.7))

    wait_until(lambda: user.ask("GET", "/v1/transactions").status_code == 401)

    listed = {one["name"]: one for one in company.client.request("GET", "/v1/tokens")["tokens"]}
    assert listed[user.name]["expired"]


def test_neither_the_store_nor_the_log_holds_a_token(company, holder):
    user, store = holder("caller"), Path(company.database.removeprefix("sqlite:///"))
    kept = b"".join(file.read_bytes() for file in store.parent.glob("tcc.db*") if file.is_file())
    kept += (company.output + str(company.client.request("GET", "/v1/tokens"))).encode()

    assert user.name.encode() in kept
    assert [secret for secret in (user.token[4:], user.key, ROOT_TOKEN) if secret.encode() in kept] == []


@pytest.mark.long
def test_a_named_token_is_not_trusted_while_the_store_is_down(start_coordinator, start, holder):
    server = start(PostgresServer())
    user = holder("caller", at=start_coordinator(database=server.new_database(), token=ROOT_TOKEN))
    assert user.ask("GET", "/api/ping").status_code == 200

    server.stop()
    time.sleep(TRUSTED_SECONDS)
    assert user.ask("GET", "/api/ping").status_code == user.ask("GET", "/openapi.json").status_code == 503

    server.start()
    wait_until(lambda: user.ask("GET", "/api/ping").status_code == 200)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"role": "root"}, "role"),
        ({"name": "TCC_TOKEN"}, "name"),
        ({"name": "sso:somebody"}, "name"),
        ({"name": "a b"}, "name"),
        ({"team": ""}, "team"),
        ({"allow_hosts": "stock"}, "allow_hosts"),
        ({"allow_hosts": ["http://stock"]}, "allow_hosts.0"),
        ({"expires_at": "2001-01-01T00:00:00Z"}, "expires_at"),
        ({"expires_at": "9999-12-31T23:59:59-23:00"}, "expires_at"),
    ],
)
def test_a_faulty_token_is_not_made(holder, fields, field):
    reply = holder(token=ROOT_TOKEN).ask("POST", "/v1/tokens", json={"name": new_id(), "role": "caller"} | fields)
    assert refusal(reply) == (400, "invalid", field)


def test_a_coordinator_with_no_token_makes_none(shared_coordinator):
    with pytest.raises(RequestError, match="set TCC_TOKEN"):
        shared_coordinator.client.request("POST", "/v1/tokens", {"name": "a", "role": "viewer"})


def test_a_token_reaches_no_further_than_its_maker(holder):
    maker, outsider = holder("admin", team="makers", allow_hosts=["stock", "card"]), holder("viewer")

    def make(**fields):
        return maker.ask("POST", "/v1/tokens", json={"name": new_id(), "role": "admin"} | fields)

    made = make(team=None, allow_hosts=[]).json()
    assert (made["team"], made["allow_hosts"], made["created_by"]) == ("makers", ["stock", "card"], maker.name)
    assert refusal(make(team="others")) == (403, "forbidden", "team")
    assert refusal(make(allow_hosts=["stock", "*"])) == (403, "forbidden", "allow_hosts")
    assert refusal(make(name=outsider.name)) == refusal(make(name=maker.name)) == (409, "name_taken", "name")


def test_a_token_names_only_its_own_hosts(holder, recorder, start):
    other = start(Recorder())
    user = holder("admin", team=new_id(), allow_hosts=[recorder.url.removeprefix("http://")])
    incidents, branch = Incidents(user, recorder), {"name": "a", "url": recorder.url}
    undecided, stuck = incidents.undecided(), incidents.stuck()
    moved = {"ids": [stuck], "replace_url": {"old": recorder.url, "new": other.url}}
    task = {"StartState": "a", "States": {"a": {"Type": "ServiceTask", "ServiceName": "s", "ServiceMethod": "m"}}}
    bodies = [
        ("/v1/transactions", {"branches": [branch | {"url": other.url}]}),
        ("/v1/transactions", {"branches": [branch | {"cancel": other.url}]}),
        ("/v1/transactions", {"branches": [branch], "notify": other.url}),
        (f"/v1/transactions/{undecided}/branches", branch | {"url": other.url}),
        (f"/v1/transactions/{stuck}/retry", {"branch": "card", "confirm": other.url}),
        ("/v1/bulk/retry", moved),
        ("/api/dtmsvr/submit", {"gid": "g", "trans_type": "saga", "steps": [{"action": other.url}], "payloads": [""]}),
    ]

    replies = [
        *(user.ask("POST", path, json=body) for path, body in bodies),
        publish(user, new_id(), task, s=other.url),
    ]

    assert [reply.url for reply in replies if "this token's allow_hosts" not in reply.text] == []
    assert other.calls() == []


def test_counts_are_of_the_own_team(holder, recorder):
    first, second = (holder("admin", team=new_id()) for _ in "12")
    for admin, count in ((first, 1), (second, 2)):
        for _ in range(count):
            Incidents(admin, recorder).stuck()

    counted = [admin.ask("GET", "/v1/participants").json()["participants"] for admin in (first, second)]

    assert [[(one["stuck"], one["calls"]) for one in found if not one["paused_since"]] for found in counted] == [
        [(1, 0)],
        [(2, 0)],
    ]


def test_a_machine_and_all_of_its_runs_are_the_teams(company, holder):
    owner, other = (holder("admin", team=new_id()) for _ in "12")
    name, shared = f"m{new_id()}", f"m{new_id()}"
    calling = {"StartState": "a", "States": {"a": {"Type": "SubStateMachine", "StateMachineName": name}}}
    publish(owner, name).raise_for_status()
    publish(holder(token=ROOT_TOKEN), shared).raise_for_status()

    run = company.client.machine(name, {})

    assert owner.client.get(run.id).raw["started_by"] == "TCC_TOKEN"
    assert refusal(publish(other, name)) == refusal(publish(other, shared)) == (409, "name_taken", "name")
    assert refusal(publish(other, f"m{new_id()}", calling))[:2] == (400, "invalid_machine")


def test_the_machine_pages_offer_only_what_the_role_may_do(holder):
    team, name = new_id(), f"m{new_id()}"
    publish(holder("admin", team=team), name).raise_for_status()

    def offers(role):
        visitor = holder(role, team=team)
        listing, page = (visitor.ask("GET", f"/console/machines/{path}").text for path in ("", f"published/{name}"))
        assert name in listing and name in page
        return "New machine" in listing, 'id="run"' in page

    assert [offers(role) for role in ("viewer", "caller", "admin")] == [(False, False), (False, True), (True, True)]


def test_an_undo_stays_with_the_team_and_names_who_asked(holder, recorder):
    caller, operator = holder("caller", team=new_id()), holder("operator")
    incidents = Incidents(caller, recorder)

    undo = incidents.get(operator.client.undo(incidents.committed_saga()).id)

    assert (undo["team"], undo["started_by"]) == (caller.team, operator.name)


def test_a_lock_does_not_name_a_holder_from_another_team(holder, recorder):
    first, second = (Incidents(holder("caller", team=new_id()), recorder) for _ in "12")
    release, lock = recorder.hold("/slow/action"), new_id()
    holding = first.submit(first.branch("slow"), mode="saga", locks=[lock], wait=0)
    recorder.wait_for("/slow/action")
    waiting = second.submit(second.branch("a"), mode="saga", locks=[lock], wait=0.2)

    pages = [f"/v1/transactions/{waiting}", "/v1/transactions", f"/console/transactions/{waiting}", "/console/"]
    shown = "".join(second.coordinator.ask("GET", page).text for page in pages)
    release.set()

    assert holding not in shown
    assert second.ending(waiting)["state"] == "committed"


@pytest.mark.long
def test_the_commands(company):
    name, variables = new_id(), {"TCC_URL": company.url, "TCC_TOKEN": ROOT_TOKEN}

    token = run_tcc("tokens", "create", name, "--role", "admin", "--team", name, "--days", 1, env=variables).stdout
    own = variables | {"TCC_TOKEN": token}

    assert run_tcc("tokens", "list", env=own).stdout.split()[7:11] == [name, "admin", name, "(all)"]
    assert run_tcc("audit", env=own).stdout.split()[7:] == ["TCC_TOKEN", "create", "token", name, "admin", name]
    assert [run_tcc("tokens", "revoke", name, env=variables).returncode for _ in "12"] == [0, 3]


@pytest.mark.parametrize("form", ["token_file", "secret_file", "database_file", "broker_file"])
def test_a_secret_can_be_a_file(tmp_path, monkeypatch, form):
    (file := tmp_path / "secret").write_bytes(b"\xef\xbb\xbfhunter2\r\n")
    (config := tmp_path / "tcc.toml").write_text(f"{form} = '{file}'")
    name = FILE_FORMS[form]
    assert getattr(load_settings(config), name) == getattr(load_settings(**{form: file}), name) == "hunter2"

    monkeypatch.setenv(f"TCC_{form.upper()}", str(file))
    assert (getattr(load_settings(), name), getattr(load_settings(**{name: "own"}), name)) == ("hunter2", "own")

    monkeypatch.setenv(f"TCC_{name.upper()}", "hunter3")
    with pytest.raises(SettingsError, match="keep one"):
        load_settings()


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "cannot read"), (b" \n", "is empty"), (b"hunter2\nb", "one line"), (b"\xffhunter2", "not text in UTF-8")],
)
def test_a_faulty_secret_file_is_an_error_and_not_an_absent_secret(tmp_path, monkeypatch, content, message):
    if content:
        (tmp_path / "secret").write_bytes(content)
    monkeypatch.setenv("TCC_TOKEN_FILE", str(tmp_path / "secret"))

    for read in (load_settings, Client):
        with pytest.raises(ValueError, match=f"TCC_TOKEN_FILE: .*{message}") as raised:
            read()
        assert "hunter2" not in str(raised.value)
