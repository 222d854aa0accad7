"""Bulk actions and pauses, through the API."""

import pytest

from coordinator.service.operations.repairs import replace_prefix
from tcc import RequestError
from tests.support import machines
from tests.support.incidents import Incidents
from tests.support.processes import wait_until
from tests.support.recorder import Recorder


@pytest.fixture
def incidents(shared_coordinator, recorder):
    return Incidents(shared_coordinator, recorder)


def act(incidents, action, **body):
    batch = incidents.post(f"/v1/bulk/{action}", **body)
    return [(result["outcome"], result["code"]) for result in batch["results"]]


@pytest.mark.parametrize(
    ("url", "old", "new", "moved"),
    [
        ("http://a/x/confrim", "http://a/x/confrim", "http://a/x/confirm", "http://a/x/confirm"),
        ("http://a/x?key=1", "http://a/x", "http://b/y/", "http://b/y?key=1"),
        ("http://a/x/{result.id}", "http://a/", "http://b", "http://b/x/{result.id}"),
        ("http://a/x/x", "http://a/x/x", "http://a/x", "http://a/x"),
        ("http://a:8001/x", "http://a:800", "http://a:8000", None),
        ("http://a/x/confirm", "http://a/x/confir", "http://a/x/confirm", None),
        ("http://a/api/v2/x", "http://a/api", "http://a/api/v2", None),
        ("http://a/x", "http://a", "http://a/", None),
        ("http://a/x", "/", "http://b", None),
    ],
)
def test_a_prefix_ends_where_a_part_of_the_url_does(url, old, new, moved):
    assert replace_prefix(url, old, new) == moved


def test_a_repair_is_previewed_then_applied_in_batches_under_the_same_keys(incidents, recorder):
    ids = [incidents.stuck() for _ in range(5)]
    body = {"filter": {"stuck": True, "participant": incidents.host}}
    body["replace_url"] = {"old": incidents.wrong, "new": incidents.right}

    assert act(incidents, "retry", **body, dry_run=True) == [("changed", None)] * 5
    assert [incidents.get(id)["audit"] for id in ids] == [[]] * 5

    first = incidents.post("/v1/bulk/retry", **body, limit=3)
    second = incidents.post("/v1/bulk/retry", **body, limit=3, cursor=first["next"])

    assert [result["id"] for result in first["results"] + second["results"]] == ids[::-1]
    assert second["next"] is None
    for id in ids:
        ended = incidents.ending(id)
        assert (ended["state"], [entry["action"] for entry in ended["audit"]]) == ("committed", ["repair"])
        wrong, right = (recorder.calls(path, id)[0].headers for path in ("/card/confrim", "/card/confirm"))
        assert wrong["Idempotency-Key"] == right["Idempotency-Key"]
    assert act(incidents, "retry", ids=ids[:1], replace_url=body["replace_url"]) == [("skipped", "finished")]


@pytest.mark.parametrize(("old", "new"), [("/card", "/till"), ("/card/confirm", "/till/confirm"), ("", "/v2")])
def test_a_repair_moves_a_base_url_or_one_operation_under_it(incidents, recorder, old, new):
    recorder.script("/card/confirm", 404)
    id = incidents.submit(incidents.branch("card"))

    act(incidents, "retry", ids=[id], replace_url={"old": recorder.url + old, "new": recorder.url + new})

    incidents.ending(id)
    assert recorder.paths(id)[-1] == "/card/confirm".replace(old, new, 1)


def test_a_repair_moves_a_machines_compensation_and_a_notification(incidents, recorder):
    definition = machines.machine({"Pay": machines.update("pay", "End"), "End": machines.FAIL})
    client, moved = incidents.coordinator.client, {"old": f"{recorder.url}/old", "new": f"{recorder.url}/new"}
    client.request("PUT", "/v1/machines/repaired", {"definition": definition, "services": {"shop": moved["old"]}})
    recorder.script("/old/undo_pay", 404)
    recorder.script("/old/news", 404)
    body = {"mode": "machine", "machine": "repaired", "notify": f"{moved['old']}/news", "wait": 60}
    id = incidents.post("/v1/transactions", **body)["id"]

    for before, after in (("/old/undo_pay", "/new/undo_pay"), ("/old/news", "/new/news")):
        recorder.wait_for(before)
        wait_until(lambda: incidents.get(id)["stuck"])
        assert act(incidents, "retry", filter={"stuck": True, "participant": incidents.host}, replace_url=moved)
        recorder.wait_for(after)

    wait_until(lambda: not incidents.get(id)["stuck"])


def test_a_repair_cannot_point_outside_the_allowed_hosts(start_coordinator, recorder):
    incidents = Incidents(start_coordinator(allow_hosts=recorder.url.removeprefix("http://")), recorder)
    id = incidents.stuck()
    with Recorder() as elsewhere:
        replacement = {"old": recorder.url, "new": elsewhere.url}
        assert act(incidents, "retry", ids=[id], replace_url=replacement) == [("refused", "host_not_allowed")]
    assert incidents.get(id)["audit"] == []


def test_a_repaired_header_goes_to_one_participant_and_is_never_shown(incidents, recorder):
    recorder.script("/card/confirm", lambda call: 200 if call.headers["Authorization"] == "Bearer fresh" else 401)
    with Recorder() as other:
        other.script("/stock/confirm", 503, 200)
        card = incidents.branch("card", headers={"authorization": "Bearer stale"})
        id = incidents.submit(card, {"name": "stock", "url": f"{other.url}/stock"})
        wait_until(lambda: all(branch.get("last_error") for branch in incidents.get(id)["branches"]))

        headers = {"Authorization": "Bearer fresh"}
        batch = incidents.post("/v1/bulk/retry", ids=[id], headers=headers, participant=recorder.url)

        assert "fresh" not in f"{batch} {incidents.ending(id)} {incidents.coordinator.output}"
        assert [call.headers["Authorization"] for call in other.calls()] == [None] * 3


def test_no_action_reverses_a_decision_and_each_is_safe_to_repeat(incidents, recorder):
    stuck, undecided, saga = ids = incidents.stuck(), incidents.undecided(), incidents.committed_saga()
    resolution = {"branch": "card", "note": "captured by hand"}

    def twice(action, **body):
        preview = act(incidents, action, ids=[*ids, "no-such"], dry_run=True, **body)
        first, second = (act(incidents, action, ids=[*ids, "no-such"], **body) for _ in range(2))
        assert preview == first
        assert second == [("skipped", "done_already") if one == ("changed", None) else one for one in first]
        return [code or outcome for outcome, code in first]

    assert twice("abort") == ["already_committed", "changed", "already_committed", "not_found"]
    assert twice("resolve", **resolution) == ["changed", "branch_not_found", "branch_not_found", "not_found"]
    assert twice("undo") == ["wrong_mode", "wrong_mode", "changed", "not_found"]

    assert [incidents.ending(id)["state"] for id in ids] == ["committed", "aborted", "committed"]
    incidents.ending(incidents.get(saga)["undone_by"])
    assert recorder.paths(saga)[2:] == ["/hotel/compensate", "/flight/compensate"]
    assert recorder.paths(undecided) == ["/seat/try", "/seat/cancel"]
    assert not any(path.endswith("cancel") for path in recorder.paths(stuck))


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("bulk/abort", {}, "ids"),
        ("bulk/abort", {"filter": {}}, "filter"),
        ("bulk/abort", {"filter": {"participant": ""}}, "filter.participant"),
        ("bulk/abort", {"filter": {"stat": "running"}}, "filter.stat"),
        ("bulk/abort", {"ids": ["a"], "filter": {"stuck": True}}, "ids"),
        ("bulk/abort", {"ids": ["a"] * 1001}, "ids"),
        ("bulk/abort", {"ids": ["a"], "dry_run": "no"}, "dry_run"),
        ("bulk/resolve", {"ids": ["a"], "note": "x"}, "branch"),
        ("bulk/retry", {"ids": ["a"], "headers": {"Authorization": "x"}}, "headers"),
        ("participants/pause", {"participant": "stock"}, "participant"),
        ("participants/pause", {"participant": "http://[x"}, "participant"),
    ],
)
def test_a_request_that_is_vague_or_malformed_is_refused(incidents, path, body, field):
    with pytest.raises(RequestError) as refusal:
        incidents.post(f"/v1/{path}", **body)
    assert (refusal.value.status, refusal.value.field) == (400, field)


def test_a_paused_participant_gets_no_call_until_it_is_resumed(incidents, recorder):
    def paused():
        everyone = incidents.coordinator.client.request("GET", "/v1/participants")["participants"]
        return [one["participant"] for one in everyone if one["paused_since"]]

    assert incidents.post("/v1/participants/pause", participant=f"{recorder.url}/card")["changed"]
    id = incidents.submit(incidents.branch("card"), wait=0, timeout=600)
    wait_until(lambda: incidents.get(id)["branches"][0].get("next_attempt_at"), "the call to be put off")
    assert recorder.calls() == []
    assert incidents.host in paused()

    incidents.post("/v1/participants/resume", participant=incidents.host)

    assert incidents.ending(id)["state"] == "committed"
    assert incidents.host not in paused()
