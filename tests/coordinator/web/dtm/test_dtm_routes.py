"""What DTM's routes refuse, what they report, and who may use them."""

import base64
import json
import time

import pytest
import requests

from tests.support import api
from tests.support.dtm import Dtm
from tests.support.processes import CoordinatorProcess, Gunicorn
from tests.support.recorder import Recorder

TOKEN = "the-write-token"


def concurrent(orders):
    return {"custom_data": json.dumps({"concurrent": True, "orders": orders})}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"trans_type": "xa"}, "does not support xa"),
        ({"trans_type": "workflow"}, "does not support workflow"),
        ({"trans_type": "other"}, "trans_type"),
        ({"protocol": "grpc"}, "protocol"),
        ({"steps": [{"action": "topic://orders"}]}, "does not support topics"),
        ({"steps": [{"action": "local:step"}]}, "steps.0.action"),
        ({"steps": [{}] * 1001}, "1000"),
        ({"payloads": []}, "payloads"),
        ({"payloads": [{}]}, "payloads"),
        ({"timeout_to_fail": -1}, "timeout_to_fail"),
        ({"custom_data": "{"}, "custom_data"),
        (concurrent({"0": [0]}), "cycle"),
        (concurrent({"0": [-1]}), "steps 0 to 0"),
        ({"branch_headers": {"TCC-Run": "1"}}, "branch_headers"),
        ({"branch_headers": {"A": "a" * 5000, "B": "b" * 5000}}, "8192"),
        *(({"gid": gid}, "gid") for gid in ("", "it's", "a;b", "a\n", "a ", "a" * 129, None)),
    ],
)
def test_a_bad_submit_is_refused_by_name_and_stores_nothing(dtm, change, named):
    body = dtm.saga("a") | change

    reply = dtm.post("submit", body)

    assert reply.status_code == 400
    assert named in reply.json()["message"]
    assert dtm.status(body["gid"] or "none") is None


def test_what_is_not_supported_changes_nothing(dtm):
    body = dtm.tcc("a")
    refusals = [
        *(dtm.post(name, body) for name in ("forceStop", "registerXaBranch", "prepareWorkflow")),
        *(dtm.get(name) for name in ("subscribe", "unsubscribe", "queryKV", "scanKV", "resetCronTime")),
        requests.delete(f"{dtm.base}/topic/orders", timeout=60),
        dtm.post("prepare", dtm.saga("a")),
        dtm.register(body, "02", "a", trans_type="xa"),
    ]

    assert {(reply.status_code, reply.json()["code"]) for reply in refusals} == {(400, "unsupported")}
    assert dtm.status(body["gid"]) == "prepared"


def test_the_two_protocols_keep_to_their_own_transactions(dtm, recorder, shared_coordinator):
    native, theirs = api.tcc(recorder, "a", open=True), dtm.tcc()
    api.post(shared_coordinator, "", native)
    body = {"gid": native["id"], "trans_type": "tcc"}

    replies = [dtm.post(name, body) for name in ("prepare", "submit", "abort", "resetNextCronTime")]

    assert {reply.status_code for reply in (*replies, dtm.register(body, "01", "b"))} == {422}
    assert dtm.post("abort", theirs, trans_type="msg").status_code == 422
    assert dtm.status(native["id"]) is None
    assert api.get(shared_coordinator, native["id"])["state"] == "running"
    assert api.post(shared_coordinator, f"/{theirs['gid']}/branches", native["branches"][0]).status_code == 409


def test_only_a_verdict_shows_the_words_that_clients_search_for(dtm):
    body = dtm.tcc("a", gid="NO_FAILURE_ONGOING")
    dtm.post("abort", body, rollback_reason="FAILURE while ONGOING", wait_result=True)

    found, refusal = dtm.get("query", gid=body["gid"]), dtm.post("submit", body)

    for reply in (found, dtm.get("all", gid=body["gid"]), dtm.post("submit", dtm.saga(gid=body["gid"]))):
        assert "FAILURE" not in reply.text and "ONGOING" not in reply.text
    assert found.json()["transaction"]["rollback_reason"] == "FAILURE while ONGOING"
    assert "FAILURE" in refusal.text and "ONGOING" not in refusal.text


def test_query_gives_a_row_for_each_operation(dtm, recorder, shared_coordinator):
    recorder.script("/b/action", 409)
    saga = dtm.saga("a", "b", "c", payloads=["é", "{}", ""], branch_headers={"Authorization": "Bearer hush-hush"})
    tcc, message = dtm.tcc("a"), dtm.message("a")
    dtm.post("prepare", message)
    for body in (saga, tcc, message):
        dtm.post("submit", body)
        dtm.ending(body["gid"])

    replies = [dtm.get("query", gid=body["gid"]) for body in (saga, tcc, message)]

    assert [[f"{b['branch_id']} {b['op']} {b['status']}" for b in reply.json()["branches"]] for reply in replies] == [
        [
            *("01 compensate succeed", "01 action succeed"),
            *("02 compensate succeed", "02 action failed"),
            *("03 compensate prepared", "03 action prepared"),
        ],
        ["01 cancel prepared", "01 confirm succeed"],
        ["01 action succeed"],
    ]
    assert base64.b64decode(replies[0].json()["branches"][0]["bin_data"]).decode() == "é"
    assert "hush-hush" not in replies[0].text
    assert {"rollback_time", "create_time"} < replies[0].json()["transaction"].keys()
    assert replies[2].json()["transaction"]["query_prepared"] == message["query_prepared"]
    for body, mode in ((saga, "saga"), (tcc, "tcc"), (message, "saga")):
        assert body["gid"] in [one["id"] for one in api.listed(shared_coordinator, mode=mode)]
        assert (
            requests.get(f"{shared_coordinator.url}/console/transactions/{body['gid']}", timeout=60).status_code == 200
        )


def test_all_pages_through_what_matches(dtm, recorder, shared_coordinator):
    held, since = recorder.hold("/slow/action"), int(time.time() * 1000)
    bodies = [dtm.saga("slow"), dtm.message("slow"), dtm.saga(), dtm.saga("slow")]
    prepared = dtm.tcc()
    for body in bodies:
        dtm.post("submit", body, request_timeout=60)
    for _ in range(110):  # More than a batch of the other protocol's, which must not end a page.
        api.post(shared_coordinator, "", {"open": True, "timeout": 5})

    def listed(**query):
        page = dtm.get("all", createTimeStart=since, limit=2, **query).json()
        rest = listed(**query | {"position": page["next_position"]}) if page["next_position"] else []
        return [one["gid"] for one in page["transactions"]] + rest

    saga, message, finished, last = (body["gid"] for body in bodies)
    assert listed() == [last, finished, message, saga, prepared["gid"]]
    assert listed(status="submitted") == [last, message, saga]
    assert listed(status="prepared") == [prepared["gid"]]
    assert listed(transType="msg") == [message]
    assert listed(createTimeEnd=since) == []
    assert dtm.get("all", gid="unknown").json()["transactions"] is None
    assert dtm.get("all", position="x").status_code == dtm.get("query").status_code == 400
    held.set()
    assert [dtm.ending(body["gid"]) for body in bodies] == ["succeed"] * 4


def test_without_a_token_another_site_is_refused(dtm):
    reply = requests.post(f"{dtm.base}/submit", json.dumps(dtm.saga()), headers={"Origin": "http://a.test"}, timeout=60)
    assert reply.status_code == 403


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A coordinator with tokens, the one participant that it may call, and the key."""
    database = f"sqlite:///{tmp_path_factory.mktemp('guarded')}/tcc.db"
    with Recorder() as recorder:
        settings = {"token": TOKEN, "read_token": "look", "allow_hosts": f"127.0.0.1:{recorder.port}"}
        with CoordinatorProcess(database, **settings) as coordinator:
            yield coordinator, recorder, coordinator.client.request("POST", "/api/dtmsvr/key")["key"]


def test_the_key_opens_these_routes_and_no_others(guarded):
    coordinator, recorder, key = guarded

    for url in (f"{coordinator.url}/key/{key}", coordinator.url.replace("//", f"//dtm:{key}@")):
        dtm = Dtm(url, recorder)
        assert dtm.post("submit", dtm.saga("a"), wait_result=True).status_code == 200
        assert requests.get(f"{url}/api/ping", timeout=60).json() == {"msg": "pong"}
        assert dtm.post("key", {}).status_code in (401, 404)
    assert api.post(coordinator, headers={"Authorization": f"Bearer {key}"}).status_code == 401
    assert key not in coordinator.output


def test_the_token_is_taken_as_a_header_and_never_from_a_url(guarded):
    coordinator, recorder, _ = guarded
    dtm = Dtm(coordinator.url, recorder)

    def status(method, operation, token):
        headers = {"Authorization": f"Bearer {token}"}
        return requests.request(
            method, f"{dtm.base}/{operation}", json=dtm.saga(), headers=headers, timeout=60
        ).status_code

    assert [status("POST", "submit", token) for token in (TOKEN, "look", "wrong")] == [200, 403, 401]
    assert [status("GET", "all", "look"), status("POST", "key", "look")] == [200, 403]
    for url in (coordinator.url, f"{coordinator.url}/key/{TOKEN}", coordinator.url.replace("//", f"//dtm:{TOKEN}@")):
        refused = Dtm(url, recorder)
        assert refused.post("submit", dtm.saga("a")).status_code == refused.get("all").status_code == 401


def test_a_viewer_is_not_shown_the_error_that_a_client_aborts_with(guarded):
    coordinator, recorder, key = guarded
    dtm = Dtm(f"{coordinator.url}/key/{key}", recorder)
    body = dtm.tcc("a")
    dtm.post("abort", body, rollback_reason="card 4111 is blocked", wait_result=True)

    for path in ("/v1/transactions", f"/v1/transactions/{body['gid']}", f"/console/transactions/{body['gid']}"):
        admin, viewer = (
            requests.get(coordinator.url + path, headers={"Authorization": f"Bearer {token}"}, timeout=60).text
            for token in (TOKEN, "look")
        )
        assert ("card 4111" in admin, body["gid"] in viewer, "card 4111" in viewer) == (True, True, False), path


def test_allowed_hosts_apply_to_every_address(guarded):
    coordinator, recorder, key = guarded
    dtm = Dtm(f"{coordinator.url}/key/{key}", recorder)
    with Recorder() as other:
        replies = [
            dtm.post("submit", dtm.saga("a", steps=[{"action": other.url}])),
            dtm.post("submit", dtm.saga("a", steps=[{"compensate": other.url}])),
            dtm.post("prepare", dtm.message("a", query_prepared=other.url)),
            dtm.register(dtm.tcc(), "01", "a", confirm=other.url),
            dtm.register(dtm.tcc(), "01", "a", cancel=other.url),
        ]

    assert {reply.json()["code"] for reply in replies} == {"host_not_allowed"}


def test_the_flask_app_serves_them_too(start, tmp_path, recorder, guarded):
    settings = {"TCC_TOKEN": TOKEN, "TCC_DATABASE": f"sqlite:///{tmp_path}/tcc.db"}
    server = start(Gunicorn("coordinator:create_app()", env=settings))
    dtm = Dtm(f"{server.url}/key/{guarded[2]}", recorder)

    assert dtm.post("submit", dtm.tcc("a"), wait_result=True).status_code == 200
    assert recorder.paths() == ["/a/confirm"]
    assert Dtm(server.url, recorder).get("newGid").status_code == 401


def test_the_console_finds_a_gid_that_is_stored_under_a_hash(dtm, recorder, shared_coordinator):
    dtm.post("submit", dtm.saga("a", gid="order #7/1"), wait_result=True)

    page = requests.get(f"{shared_coordinator.url}/console/transactions", {"id": "order #7/1"}, timeout=60)

    assert page.url.endswith(f"/console/transactions/{recorder.calls()[0].transaction_id}")


def test_no_odd_value_in_any_field_is_a_500(guarded):
    coordinator, recorder, key = guarded
    dtm = Dtm(f"{coordinator.url}/key/{key}", recorder)
    odd = [None, "", "\x00", "\ud800", "é", "null", "[]", -1, 1e-9, 10**30, True, [], [None], {}, {"": ""}]
    branch = dtm.urls("a", "confirm", "cancel") | {"branch_id": "01", "data": "{}"}
    options = dict.fromkeys(("custom_data", "timeout_to_fail", "retry_interval", "request_timeout", "branch_headers"))
    forms = [("submit", lambda: dtm.saga("a") | options), ("prepare", lambda: dtm.message("a"))]
    forms += [("registerBranch", lambda: dtm.tcc() | branch), ("abort", lambda: dtm.tcc(rollback_reason=""))]

    statuses = {
        dtm.post(name, make() | {key: value}).status_code for name, make in forms for key in make() for value in odd
    }
    for field in ("gid", "status", "transType", "createTimeStart", "position", "limit"):
        statuses |= {dtm.get("all", **{field: value}).status_code for value in ("\x00", "é", "-1", "9" * 30)}

    assert {200, 400} <= statuses <= {200, 400, 404, 409, 422}
