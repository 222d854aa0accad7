"""Secrets, headers, limits and teams that the coordinator keeps for single participants."""

import contextlib
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from sqlalchemy import create_engine

from coordinator.service import participant_settings
from coordinator.settings import Settings, SettingsError
from coordinator.transports.participants import Participants, ParticipantSettings
from tcc import Participant, protocol
from tests.support.api import Guarded
from tests.support.incidents import Incidents
from tests.support.processes import ROOT, CoordinatorProcess, run_tcc, wait_until
from tests.support.recorder import Answer, Recorder
from tests.support.teams import ROOT_TOKEN, Holder

KEY = "sk_live_first"
FILE = """
["{site}/stock"]
secret = "of-the-stock"
["{site}/wallet"]
secret_file = "wallet.secret"
["{provider}"]
header_files = {{Authorization = "pay.key"}}
headers = {{Pay-Version = "2026-01-01"}}
limit = 2
teams = ["shop"]
["{site}/open"]
headers = {{X-Key = "not-for-dtm"}}
"""


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    directory = tmp_path_factory.mktemp("participants")
    with contextlib.ExitStack() as stack:
        site, provider = stack.enter_context(Recorder()), stack.enter_context(Recorder())
        (file := directory / "participants.toml").write_text(FILE.format(site=site.url, provider=provider.url))
        (directory / "wallet.secret").write_text("of-the-wallet\n")
        (directory / "pay.key").write_text(f"Bearer {KEY}\n")
        settings = {"token": ROOT_TOKEN, "secret": "shared", "participants": file}
        coordinator = stack.enter_context(CoordinatorProcess(f"sqlite:///{directory}/tcc.db", **settings))
        shop, other = (stack.enter_context(Holder(coordinator, "admin", team=team)) for team in ("shop", "other"))
        yield SimpleNamespace(**locals())


def test_a_call_to_one_participant_is_useless_at_another(setup, tmp_path):
    incidents = Incidents(setup.shop, setup.site)
    stock, wallet = (Guarded(setup.site, tmp_path, name) for name in ("stock", "wallet"))
    stock.participant.secret, wallet.participant.secret = "of-the-stock", "of-the-wallet"

    id = incidents.submit(*map(incidents.branch, ("stock", "wallet", "stock-2")))

    assert stock.effects(id) == wallet.effects(id) == ["try", "confirm"]
    to_stock, to_unlisted = (setup.site.calls(path, id)[0] for path in ("/stock/try", "/stock-2/try"))
    assert wallet.answer(to_stock).status == wallet.answer(to_unlisted).status == 401
    assert to_unlisted.headers["TCC-Signature"] == protocol.sign("shared", to_unlisted.headers, to_unlisted.body)


def test_a_key_passes_through_no_caller_and_no_store_and_a_new_one_reaches_unfinished_work(setup):
    provider, incidents = setup.provider, Incidents(setup.shop, setup.provider)
    provider.script("/pay/try", lambda call: Answer(200, dict(call.headers)))
    provider.script("/pay/confirm", lambda call: 200 if KEY not in str(call.headers) else Answer(401, KEY.encode()))
    id = incidents.submit(incidents.branch("pay", headers={"authorization": "the caller's"}))

    [branch] = incidents.get(id)["branches"]
    assert provider.calls("/pay/try", id)[0].headers.get_all("Authorization") == [f"Bearer {KEY}"]
    assert (branch["result"]["Authorization"], branch["result"]["Pay-Version"]) == ("[hidden]", "2026-01-01")
    assert branch["last_error"] == "HTTP 401: [hidden]"

    (setup.directory / "pay.key").write_text("Bearer sk_live_second")

    assert incidents.ending(id)["state"] == "committed"
    stored = b"".join(file.read_bytes() for file in setup.directory.glob("tcc.db*") if file.is_file())
    assert b"sk_live" not in stored + setup.coordinator.output.encode()


def test_its_headers_follow_no_repair_to_another_host(setup):
    incidents = Incidents(setup.shop, setup.provider)
    id = incidents.stuck()

    incidents.post(f"/v1/transactions/{id}/retry", branch="card", confirm=f"{setup.site.url}/moved")

    [before], [after] = setup.provider.calls("/card/confrim", id), setup.site.wait_for("/moved", transaction_id=id)
    assert ("Authorization" in before.headers, "Authorization" in after.headers) == (True, False)


def test_the_calls_of_dtm_get_headers_only_where_teams_are_named(setup):
    steps = [{"action": f"{setup.site.url}/open/dtm"}, {"action": f"{setup.provider.url}/dtm"}]
    saga = {"gid": "dtm", "trans_type": "saga", "steps": steps, "payloads": ["", ""], "wait_result": True}

    setup.shop.ask("POST", f"/key/{setup.shop.key}/api/dtmsvr/submit", json=saga).raise_for_status()

    assert "X-Key" not in setup.site.calls("/open/dtm")[0].headers
    assert "Authorization" in setup.provider.calls("/dtm")[0].headers


def test_a_limit_holds_further_calls_back(setup):
    incidents, release = Incidents(setup.shop, setup.provider), setup.provider.hold("/slow/try")

    id = incidents.submit(*({"name": f"b{n}", "url": f"{setup.provider.url}/slow"} for n in range(5)), wait=0.3)
    assert len(setup.provider.wait_for("/slow/try", 2)) == 2
    release.set()

    assert incidents.ending(id)["state"] == "committed"


def test_a_closed_participant_is_its_teams_alone(setup):
    url, incidents = f"{setup.provider.url}/closed", Incidents(setup.other, setup.site)
    refused = setup.other.ask("POST", "/v1/transactions", json={"branches": [{"name": "a", "url": url}]})
    assert (refused.status_code, "is closed to the team other" in refused.text) == (400, True)

    id = incidents.stuck()  # An admin of all teams may name the address, but the call is still the team's.
    setup.coordinator.client.request("POST", f"/v1/transactions/{id}/retry", {"branch": "card", "confirm": url})
    wait_until(lambda: "is closed to the team other" in incidents.get(id)["branches"][1]["last_error"])
    assert setup.provider.calls(transaction_id=id) == []

    def status(holder, verb, recorder):
        return holder.ask("POST", f"/v1/participants/{verb}", json={"participant": recorder.url}).status_code

    assert status(setup.other, "pause", setup.provider) == status(setup.shop, "pause", setup.site) == 403
    assert status(setup.shop, "pause", setup.provider) == status(setup.shop, "resume", setup.provider) == 200


@pytest.mark.long
def test_a_file_that_becomes_faulty_changes_nothing(setup):
    incidents, right = Incidents(setup.shop, setup.site), setup.file.read_text()

    setup.file.write_text("")
    setup.coordinator.wait_for_output("settings stay as they were")
    id = incidents.submit(incidents.branch("open"))
    setup.file.write_text(right)

    assert setup.site.calls("/open/try", id)[0].headers["X-Key"] == "not-for-dtm"


@pytest.mark.long
def test_a_server_of_the_same_store_does_not_start_without_the_file(setup):
    started = run_tcc("worker", "--database", setup.coordinator.database, "--secret", "shared")
    assert (started.returncode, "set TCC_PARTICIPANTS here too" in started.stderr) == (1, True)


@pytest.mark.parametrize(
    ("url", "found"),
    [
        ("https://pay.example/v1/charges?a=/..", "https://pay.example/v1"),
        ("https://PAY.example:443/v1", "https://pay.example/v1"),
        ("https://pay.example/v1/refunds/1", "https://pay.example/v1/refunds/"),
        ("http://stock/any/../path", "http://stock"),
        ("queue:stock/reserve", "queue:stock"),
        *(
            (url, None)
            for url in ("https://pay.example/v10", "http://pay.example:443/v1", "https://pay.example.test/v1")
        ),
        *(
            (f"https://pay.example/v1/{way}/admin", None)
            for way in ("..", "%2e%2E", "..;", "a%2f..%2f..", "%252e%252e")
        ),
        ("queue:stock2", None),
    ],
)
def test_a_url_gets_the_settings_of_the_longest_address_that_it_is_under(url, found):
    addresses = ("https://pay.example/v1", "https://pay.example/v1/refunds/", "http://stock", "queue:stock")
    entry = Participants(map(ParticipantSettings, addresses)).find(url)
    assert (entry and entry.address) == found


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('["stock:8000"]', "must be an address in quotes"),
        ('["http://user:hunter2@a"]', "must be an address in quotes"),
        ('["http://a?key=hunter2"]', "must be an address in quotes"),
        ('"http://a" = "hunter2"', "Must be an object"),
        ('["http://a"]\nsecrets = "hunter2"', "secrets: Unknown field"),
        ('["http://a"]\nsecret = "shared"', "its secret is that of TCC_SECRET"),
        ('["http://a"]\nsecret = "hunter2"\n["http://b"]\nsecret = "hunter2"', "its secret is that of http://a"),
        ('["http://a"]\n["http://A:80/"]', "the same address as http://a"),
        ('["http://a"]\nsecret_file = "missing"', "cannot read"),
        ('["http://a"]\nsecond_secret = "hunter2"', "needs a secret"),
        ('["http://a"]\nheaders = {TCC-Run = "hunter2"}', "set by the coordinator"),
        ('["http://a"]\nheaders = {Key = "hunter2\\nb: c"}', "printable ASCII"),
        ('["http://a"]\nheaders = {Key = "hunter2", key = "b"}', "given twice"),
        ('["http://a/b"]\nlimit = 1', "a table that has no path"),
        ('["http://a"]\nlimit = 0', "limit: Must be"),
        ('["http://a"]\nteams = ["shop"]', "needs a secret or headers"),
        ("", "names no participant"),
    ],
)
def test_a_fault_in_the_file_is_named_and_no_secret_is(tmp_path, text, message):
    (file := tmp_path / "participants.toml").write_text(text)
    with pytest.raises(SettingsError, match=message) as raised:
        participant_settings.read(Settings(secret="shared", participants=str(file)))
    assert "hunter2" not in str(raised.value)


def test_the_manuals_example(tmp_path):
    example = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/security.md").read_text(), re.DOTALL)[1]
    for name, text in {"participants.toml": example, "stock.secret": "s", "pay.key": "Bearer k"}.items():
        Path(tmp_path, name).write_text(text)

    stock, pay = participant_settings.read(Settings(participants=str(tmp_path / "participants.toml")))

    assert (stock.secrets, stock.limit, pay.headers["Authorization"], pay.teams) == (("s",), 50, "Bearer k", ("shop",))


def test_which_secrets_a_participant_accepts(tmp_path, monkeypatch):
    def accepted(secret):
        return Participant("stock", create_engine(f"sqlite:///{tmp_path}/stock.db"), secret=secret).secrets

    (tmp_path / "secret").write_text("first\n")
    monkeypatch.setenv("TCC_SECRET_FILE", str(tmp_path / "secret"))
    monkeypatch.setenv("TCC_SECOND_SECRET", "second")

    assert accepted(None) == accepted("first") == ["first", "second"]
    assert (accepted("own"), accepted(["new", "old"])) == (["own"], ["new", "old"])
    for wrong in ([], ["new", ""], ["new", None]):
        with pytest.raises((TypeError, ValueError), match="secret must be"):
            accepted(wrong)
