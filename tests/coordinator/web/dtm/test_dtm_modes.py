"""TCC, sagas and messages by DTM's routes, in the wire forms of its Go, Java and Node clients."""

import json
import time

import pytest

from tests.support import api
from tests.support.dtm import Dtm, parameters
from tests.support.processes import run_tcc
from tests.support.recorder import Answer

SUCCESS = {"dtm_result": "SUCCESS"}


@pytest.mark.parametrize(
    ("decision", "op", "status"), [("submit", "confirm", "succeed"), ("abort", "cancel", "failed")]
)
def test_the_second_phase_goes_one_at_a_time_in_reverse(dtm, recorder, decision, op, status):
    recorder.script(f"/c/{op}", 500, Answer(200, {"dtm_result": "FAILURE"}), 200)
    recorder.script(f"/b/{op}", 425, 200)
    body = dtm.tcc("a", "b", "c", protocol="http", concurrent=False, retry_interval=0.02)

    assert dtm.post(decision, body).json() == SUCCESS

    assert dtm.ending(body["gid"]) == status
    assert recorder.paths() == [f"/{name}/{op}" for name in "cccbba"]
    assert parameters(recorder.calls()[0]) == {"gid": body["gid"], "trans_type": "tcc", "branch_id": "03", "op": op}


def test_the_order_and_the_terms_survive_a_crash(start_coordinator, recorder):
    coordinator = start_coordinator()
    dtm = Dtm(coordinator.url, recorder)
    body = dtm.tcc("a", "b", "c", gid="заказ 7", branch_headers={"X-Tenant": "north"}, request_timeout=60)
    held = recorder.hold("/b/confirm")
    dtm.post("submit", {"gid": body["gid"], "trans_type": "tcc"})
    recorder.wait_for("/b/confirm")
    coordinator.kill()
    held.set()
    coordinator.start()

    assert dtm.post("submit", body).json() == SUCCESS

    assert dtm.ending(body["gid"]) == "succeed"
    assert recorder.paths() == ["/c/confirm", "/b/confirm", "/b/confirm", "/a/confirm"]
    assert {(parameters(call)["gid"], call.headers["X-Tenant"]) for call in recorder.calls()} == {("заказ 7", "north")}


def test_the_node_and_java_forms_of_a_branch(dtm, recorder):
    body = dtm.tcc(gid=dtm.get("newGid").json()["gid"], subType="tcc")
    branch = body | dtm.urls("a", "try", "confirm", "cancel") | {"branch_id": "0101", "status": "prepared", "data": "1"}

    assert dtm.post("registerTccBranch", branch).json() == SUCCESS
    assert dtm.post("submit", body, wait_result=True, branch_headers={"X-Late": "yes"}).json() == SUCCESS

    assert [(call.path, call.body, call.headers["X-Late"]) for call in recorder.calls()] == [
        ("/a/confirm", b"1", "yes")
    ]


def test_a_repeat_is_answered_by_the_outcome(dtm, recorder):
    kept, dropped = dtm.tcc("a"), dtm.tcc("b")
    assert dtm.post("prepare", kept).status_code == dtm.register(kept, "01", "a").status_code == 200
    assert dtm.register(kept, "01", "other").status_code == 422
    dtm.post("submit", kept, wait_result=True)
    dtm.post("abort", dropped, wait_result=True, rollback_reason="sold out")

    assert [dtm.post(name, kept).status_code for name in ("submit", "abort", "prepare")] == [200, 409, 409]
    assert [dtm.post(name, dropped).status_code for name in ("submit", "abort", "prepare")] == [409, 200, 409]
    assert [dtm.register(body, id, "a").status_code for body in (kept, dropped) for id in ("01", "02")] == [
        *(409, 409),
        *(422, 409),
    ]
    assert "sold out" in dtm.post("submit", dropped).json()["message"]
    assert recorder.paths() == ["/a/confirm", "/b/cancel"]


@pytest.mark.parametrize("trans_type", ["tcc", "msg"])
def test_what_was_never_prepared_does_not_succeed(dtm, trans_type):
    body = {"gid": f"never-prepared-{trans_type}", "trans_type": trans_type}

    assert [dtm.post(name, body).status_code for name in ("submit", "abort")] == [404, 404]
    assert dtm.register(body, "01", "a").status_code == 409
    assert dtm.get("query", gid=body["gid"]).json() == {"transaction": None, "branches": []}


def test_a_prepared_transaction_times_out(dtm, recorder):
    body = dtm.tcc("a", timeout_to_fail=3)

    assert dtm.ending(body["gid"]) == "failed"
    assert dtm.post("submit", body).json()["dtm_result"] == "FAILURE"
    assert recorder.paths() == ["/a/cancel"]


@pytest.mark.parametrize(
    "payload",
    ['{"a": 1.10, "b":12345678901234567890}', " {} ", '"text"', "a=1&b=é\x00", "{no}", "null", "[" * 70 + "]" * 70],
)
def test_a_payload_arrives_byte_for_byte(dtm, recorder, shared_coordinator, payload):
    recorder.script("/a/action", 409)
    body = dtm.saga("a", payloads=[payload])

    dtm.post("submit", body)

    assert dtm.ending(body["gid"]) == "failed"
    assert [(call.method, call.body) for call in recorder.calls()] == [("POST", payload.encode())] * 2
    assert api.get(shared_coordinator, body["gid"])["mode"] == "saga"


def test_an_empty_payload_is_a_get_and_an_empty_address_is_no_call(dtm, recorder):
    recorder.script("/c/action", 409)
    steps = [
        {"action": "", "compensate": f"{recorder.url}/a/compensate", "data": "old form"},
        {"action": f"{recorder.url}/b/action?tenant=7", "compensate": "", "data": ""},
        {"action": "", "data": ""},
        dtm.urls("c", "action") | {"data": "{}"},
    ]
    body = dtm.saga(steps=steps, payloads=None)

    assert dtm.post("submit", body, wait_result=True).status_code == 409

    first, _, last = recorder.calls()
    assert (first.method, parameters(first)["tenant"], parameters(first)["branch_id"]) == ("GET", "7", "02")
    assert (last.path, last.body) == ("/a/compensate", b"old form")


def test_a_failed_saga_compensates_in_reverse_from_the_failed_step(dtm, recorder):
    recorder.script("/b/action", Answer(200, {"dtm_result": "FAILURE", "message": "no stock"}))
    body = dtm.saga("a", "b", "c", passthrough_headers=[], custom_data=None, timeout_to_fail=0)

    reply = dtm.post("submit", body, wait_result=True)

    assert (reply.status_code, reply.json()["dtm_result"]) == (409, "FAILURE")
    assert f"branch 02 at {recorder.url}/b/action: no stock" in reply.json()["message"]
    assert recorder.paths() == ["/a/action", "/b/action", "/b/compensate", "/a/compensate"]
    assert [parameters(call)["op"] for call in recorder.calls()] == ["action"] * 2 + ["compensate"] * 2


def test_an_action_is_repeated_until_it_is_answered(dtm, recorder):
    undecided = [400, 201, 204, 500, 422, Answer(drop=True), 425, Answer(409, b"ONGOING"), Answer(200, b"ONGOING")]
    recorder.script("/a/action", *undecided, Answer(200, b""))
    body = dtm.saga("a", retry_interval=0.01)

    dtm.post("submit", body)

    assert dtm.ending(body["gid"]) == "succeed"
    assert recorder.paths() == ["/a/action"] * 10


def test_an_unfinished_saga_is_ongoing_and_a_repeat_joins_it(dtm, recorder):
    held = recorder.hold("/b/action")
    body = dtm.saga("a", "b", request_timeout=60)

    reply = dtm.post("submit", body, wait_result=True)

    assert (reply.status_code, reply.json()["dtm_result"]) == (425, "ONGOING")
    assert dtm.post("submit", body).json() == SUCCESS
    assert dtm.post("abort", body).status_code == 409
    assert dtm.post("submit", body, payloads=["1", "2"]).status_code == 422
    assert dtm.status(body["gid"]) == "submitted"
    held.set()
    assert dtm.post("submit", body, wait_result=True).json() == SUCCESS
    assert recorder.paths() == ["/a/action", "/b/action"]


def test_one_retry_limit_covers_all_steps(dtm, recorder):
    recorder.script("/a/action", 500, 500, 200)
    recorder.script("/b/action", 425)
    body = dtm.saga("a", "b", retry_limit=3, retry_interval=0.01)

    dtm.post("submit", body)

    assert dtm.ending(body["gid"]) == "failed"
    assert recorder.paths() == ["/a/action"] * 3 + ["/b/action"] * 2 + ["/b/compensate", "/a/compensate"]


def test_a_saga_past_its_timeout_is_rolled_back(dtm, recorder):
    recorder.hold("/a/action")
    body = dtm.saga("a", "b", timeout_to_fail=1, request_timeout=0.2)

    dtm.post("submit", body)

    assert dtm.ending(body["gid"]) == "failed"
    assert set(recorder.paths()) == {"/a/action", "/a/compensate"}


def test_a_concurrent_saga_keeps_its_orders(dtm, recorder):
    held = recorder.hold("/a/action")
    recorder.script("/c/action", 409)
    orders = json.dumps({"concurrent": True, "orders": {"2": [0, 1]}})
    body = dtm.saga("a", "b", "c", custom_data=orders, request_timeout=60)

    dtm.post("submit", body)
    recorder.wait_for("/a/action"), recorder.wait_for("/b/action")
    assert not recorder.calls("/c/action")
    held.set()

    assert dtm.ending(body["gid"]) == "failed"
    assert recorder.paths()[2:4] == ["/c/action", "/c/compensate"]
    assert sorted(recorder.paths()[4:]) == ["/a/compensate", "/b/compensate"]


def test_a_compensation_does_not_overtake_its_action(dtm, recorder):
    held = recorder.hold("/a/action")
    recorder.script("/b/action", 409)
    body = dtm.saga("a", "b", custom_data='{"concurrent": true, "orders": null}', request_timeout=60)

    dtm.post("submit", body)
    recorder.wait_for("/b/compensate")

    assert (dtm.status(body["gid"]), recorder.calls("/a/compensate")) == ("aborting", [])
    held.set()
    assert dtm.ending(body["gid"]) == "failed"
    assert recorder.paths()[-1] == "/a/compensate"


def test_a_check_back_can_be_moved_by_an_operator(dtm, recorder, shared_coordinator):
    recorder.script("/check", 404)
    body = dtm.message("a", timeout_to_fail=0.1)
    dtm.post("prepare", body)
    recorder.wait_for("/check")

    addresses = (body["query_prepared"], f"{recorder.url}/moved")
    moved = run_tcc("retry", body["gid"], "--replace-url", *addresses, "--url", shared_coordinator.url)

    assert moved.returncode == 0, moved.stderr
    assert dtm.ending(body["gid"]) == "succeed"
    assert parameters(recorder.calls("/moved")[0])["op"] == "msg"


def test_a_saga_can_be_undone_under_its_own_gid(dtm, recorder, shared_coordinator):
    body = dtm.saga("a", gid="trip/7&op=action")
    dtm.post("submit", body, wait_result=True)

    assert api.post(shared_coordinator, f"/{recorder.calls()[0].transaction_id}/undo").status_code == 200

    expected = {"gid": body["gid"], "trans_type": "saga", "branch_id": "01"}
    assert [parameters(call) for call in recorder.calls()] == [expected | {"op": op} for op in ("action", "compensate")]


@pytest.mark.parametrize("prepared", [True, False])
def test_a_message_is_delivered_whatever_its_receivers_say(dtm, recorder, prepared):
    recorder.script("/a/action", 409, 200)
    body = dtm.message("a", "b", retry_interval=0.5, retry_limit=1)
    if prepared:
        assert dtm.post("prepare", body).json() == SUCCESS
        assert (dtm.status(body["gid"]), recorder.paths()) == ("prepared", [])

    assert dtm.post("submit", body, wait_result=True).status_code == 425

    assert dtm.ending(body["gid"]) == "succeed"
    assert recorder.paths() == ["/a/action", "/a/action", "/b/action"]
    assert parameters(recorder.calls()[0])["trans_type"] == "msg"


@pytest.mark.parametrize(("verdict", "status", "sent"), [(200, "succeed", ["/a/action"]), (409, "failed", [])])
def test_the_check_back_decides_a_message_that_was_left_prepared(dtm, recorder, verdict, status, sent):
    recorder.script("/check", 500, 500, 500, 425, verdict)
    body = dtm.message("a", timeout_to_fail=0.1, retry_interval=0.01)

    dtm.post("prepare", body)

    assert dtm.ending(body["gid"]) == status
    assert recorder.paths() == ["/check"] * 5 + sent
    check = recorder.calls()[0]
    assert check.method == "GET"
    assert parameters(check) == {"gid": body["gid"], "trans_type": "msg", "branch_id": "00", "op": "msg"}
    assert dtm.post("submit", body).status_code == verdict


def test_a_message_with_no_check_back_is_sent_at_its_deadline(dtm, recorder):
    body = dtm.message("a", query_prepared="", timeout_to_fail=0.5)
    before = time.monotonic()

    dtm.post("prepare", body)

    assert recorder.wait_for("/a/action")[0].at > before + 0.4


@pytest.mark.parametrize("checking", [False, True])
@pytest.mark.parametrize(("word", "status", "sent"), [("submit", "succeed", 1), ("abort", "failed", 0)])
def test_the_sender_decides_before_the_check_back_does(dtm, recorder, shared_coordinator, checking, word, status, sent):
    held = recorder.hold("/check", 500)
    body = dtm.message("a", timeout_to_fail=0.1 if checking else 60, request_timeout=60)
    dtm.post("prepare", body)
    recorder.wait_for("/check", count=checking)

    assert api.post(shared_coordinator, f"/{body['gid']}/abort").json()["code"] == "pivot_in_doubt"
    assert dtm.post(word, body).json() == SUCCESS
    held.set()

    assert dtm.ending(body["gid"]) == status
    assert recorder.paths() == ["/check"] * checking + ["/a/action"] * sent


@pytest.mark.parametrize("prepared", [True, False])
def test_a_delayed_message_waits_and_then_goes_to_all_at_once(dtm, recorder, prepared):
    held = recorder.hold("/a/action")
    body = dtm.message("a", "b", concurrent=True, request_timeout=60)
    before = time.monotonic()
    if prepared:
        dtm.post("prepare", body)

    dtm.post("submit", body, custom_data='{"delay":1}')
    dtm.post("resetNextCronTime", {"gid": body["gid"]})

    assert recorder.wait_for("/b/action")[0].at > before + 0.9
    held.set()
    assert dtm.ending(body["gid"]) == "succeed"
