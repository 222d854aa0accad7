"""Bad input and access rules, alike through the async front and through Flask under gunicorn."""

import gzip
import json

import pytest
import requests

from tcc.protocol import MAX_REQUEST_BYTES
from tests.support.api import get, post, tcc
from tests.support.processes import CoordinatorProcess, Gunicorn, wait_until

BEARER = {"Authorization": "Bearer t0ken-of-test"}


def serve(front, directory, **variables):
    database = f"sqlite:///{directory}/tcc.db"
    if front == "async":
        return CoordinatorProcess(database, env=variables)
    variables |= {"TCC_DATABASE": database, "TCC_NO_TOKEN": "true"}
    return Gunicorn("coordinator:create_app()", "--threads", 4, env=variables)


@pytest.fixture(scope="module", params=["async", "flask"])
def coordinator(request, tmp_path_factory):
    with serve(request.param, tmp_path_factory.mktemp("open"), TCC_ALLOW_HOSTS="127.0.0.1") as server:
        yield server


@pytest.fixture(scope="module", params=["async", "flask"])
def guarded(request, tmp_path_factory):
    variables = {"TCC_TOKEN": "t0ken-of-test", "TCC_READ_TOKEN": "only-looks", "TCC_LOG_LEVEL": "debug"}
    with serve(request.param, tmp_path_factory.mktemp("guarded"), **variables) as server:
        yield server


def problem_of(reply):
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert reply.json()["status"] == reply.status_code
    return reply.status_code, reply.json()["code"], reply.json().get("field")


BAD_FIELDS = [
    ({"colour": 1}, {}, "unknown_field", "colour"),
    ({}, {"paylod": {}}, "unknown_field", "branches.1.paylod"),
    ({}, {"after": []}, "unknown_field", "branches.1.after"),
    ({"mode": "xa"}, {}, "invalid", "mode"),
    ({"mode": []}, {}, "invalid", "mode"),
    ({"timeout": "30"}, {}, "invalid", "timeout"),
    ({"timeout": 0}, {}, "invalid", "timeout"),
    ({"timeout": 10**400}, {}, "invalid", "timeout"),
    ({"wait": True}, {}, "invalid", "wait"),
    ({"open": 1}, {}, "invalid", "open"),
    ({"retry": {"attempts": 1.9}}, {}, "invalid", "retry.attempts"),
    ({"retry": {"interval": 5, "max_interval": 1}}, {}, "invalid", "retry.max_interval"),
    ({"notify": "mailto:x"}, {}, "invalid_url", "notify"),
    ({"branches": []}, {}, "invalid", "branches"),
    ({"branches": [7]}, {}, "invalid", "branches.0"),
    ({"branches": [{"name": "a"}]}, {}, "invalid", "branches.0.url"),
    ({"branches": [{}] * 1001}, {}, "invalid", "branches"),
    ({}, {"name": "a"}, "duplicate_branch", "branches.1.name"),
    ({}, {"name": "@notify"}, "invalid", "branches.1.name"),
    ({}, {"url": "http://localhost:1/x"}, "host_not_allowed", "branches.1.url"),
    ({}, {"cancel": {"url": "http://localhost:1/x"}}, "host_not_allowed", "branches.1.cancel.url"),
    ({}, {"url": "queue:stock"}, "no_broker", "branches.1.url"),
    ({}, {"url": "local:x/y"}, "unknown_function", "branches.1.url"),
    ({}, {"url": "locks:"}, "invalid_url", "branches.1.url"),
    ({}, {"try": "http://127.0.0.1:1/{result.id}"}, "invalid_url", "branches.1.try"),
    ({}, {"try": None}, "invalid", "branches.1.try"),
    ({}, {"headers": {"tcc-run": "x"}}, "invalid", "branches.1.headers"),
    ({}, {"headers": {"X": "a\r\nY: b"}}, "invalid", "branches.1.headers"),
]


@pytest.mark.parametrize(("fields", "branch_fields", "code", "field"), BAD_FIELDS, ids=lambda value: str(value)[:24])
def test_bad_field_is_named_and_nothing_happens(coordinator, recorder, fields, branch_fields, code, field):
    request = tcc(recorder, "a", "b")
    request["branches"][1] |= branch_fields

    assert problem_of(post(coordinator, "", request | fields)) == (400, code, field)
    assert (get(coordinator, request["id"]), recorder.calls()) == (None, [])


def with_payload(recorder, payload):
    return b'{"branches":[{"name":"a","url":"%s/a","payload":%s}]}' % (recorder.url.encode(), payload)


def test_scenario_24_what_is_not_json_is_refused(coordinator, recorder):
    nested = [b"[" * depth + b"]" * depth for depth in (62, 100_000)]
    for payload in (b"NaN", b"-Infinity", b'"\xff"', b'"\\ud800"', b"{,}", b"1e99999999999999999999", *nested):
        assert problem_of(post(coordinator, "", with_payload(recorder, payload))) == (400, "invalid_json", None)
    assert problem_of(post(coordinator, "", b"[]")) == (400, "invalid_json", None)
    assert recorder.calls() == []
    assert post(coordinator, "", with_payload(recorder, b"[" * 61 + b"]" * 61)).status_code == 200


@pytest.mark.parametrize("form", ["plain", "chunked", "gzip"])
def test_scenario_24_the_limit_is_exact(coordinator, recorder, form):
    def send(size):
        body = with_payload(recorder, b'"%s"' % (b"x" * (size - len(with_payload(recorder, b'""')))))
        data = {"plain": body, "chunked": iter([body[:9], body[9:]]), "gzip": gzip.compress(body)}[form]
        headers = {"Content-Type": "application/json"} | ({"Content-Encoding": "gzip"} if form == "gzip" else {})
        return requests.post(f"{coordinator.url}/v1/transactions", data, headers=headers)

    assert problem_of(send(MAX_REQUEST_BYTES + 1)) == (413, "too_large", None)
    assert recorder.calls() == []
    assert send(MAX_REQUEST_BYTES).status_code == 200


def test_body_as_an_editor_saves_it_is_the_same_request(coordinator, recorder):
    request = tcc(recorder, "a")
    saved = b"\xef\xbb\xbf" + json.dumps(request, indent="\t").replace("\n", "\r\n").encode() + b"\r\n"

    assert post(coordinator, "", request).json() == post(coordinator, "", saved).json()


def test_other_faults_of_a_request_are_problems_too(coordinator):
    url = f"{coordinator.url}/v1/transactions"
    assert problem_of(requests.post(url, data={"a": "b"})) == (415, "unsupported_media_type", None)
    assert problem_of(post(coordinator, headers={"Content-Encoding": "br"})) == (415, "unsupported_encoding", None)
    assert problem_of(post(coordinator, headers={"Content-Encoding": "gzip"})) == (400, "invalid_gzip", None)
    assert problem_of(requests.delete(url)) == (405, "method_not_allowed", None)
    assert problem_of(requests.get(url + "/a/b/c")) == (404, "no_route", None)
    for path in ("/nothing", "/nothing?wait=1", "/%00"):
        assert problem_of(requests.get(url + path)) == (404, "not_found", None)
    assert problem_of(post(coordinator, "/nothing/commit")) == (404, "not_found", None)
    for name in ("state", "stuck", "cursor", "limit", "since"):
        assert problem_of(requests.get(url, {name: "nonsense"})) == (400, "invalid", name)


def test_list_pages_and_filters(coordinator, recorder):
    recorder.script("/no/try", 409)
    ids = [post(coordinator, "", tcc(recorder, name)).json()["id"] for name in ("a", "no", "a", "a")]
    query = {"state": "committed", "stuck": "", "participant": f"127.0.0.1:{recorder.port}", "limit": 2}

    first = requests.get(f"{coordinator.url}/v1/transactions", query).json()
    second = requests.get(f"{coordinator.url}/v1/transactions", query | {"cursor": first["next"]}).json()

    assert [one["id"] for one in first["transactions"] + second["transactions"]] == [ids[3], ids[2], ids[0]]
    assert second["next"] is None


def test_scenario_25_without_a_token_foreign_pages_and_names_are_refused(coordinator, recorder):
    for headers, code in [
        ({"Origin": "https://evil.example"}, "foreign_origin"),
        ({"Origin": "http://127.0.0.1:1"}, "foreign_origin"),
        ({"Origin": "null"}, "foreign_origin"),
        ({"Host": "localhost.evil.example"}, "foreign_host"),
    ]:
        assert problem_of(post(coordinator, "", tcc(recorder, "a"), headers=headers)) == (403, code, None)
    assert recorder.calls() == []
    assert post(coordinator, "", tcc(recorder, "a"), headers={"Origin": coordinator.url}).status_code == 200


def test_scenario_25_only_health_needs_no_token(guarded):
    paths = requests.get(f"{guarded.url}/openapi.json", headers=BEARER).json()["paths"]
    assert {"/v1/transactions", "/v1/transactions/{id}/branches"} <= set(paths)

    for path, operations in paths.items():
        for method in operations:
            for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}):
                reply = requests.request(method, guarded.url + path.replace("{", "").replace("}", ""), headers=headers)
                if path.startswith("/v1/links/"):  # Its signature stands in for the token.
                    assert problem_of(reply) == (404, "bad_link", None)
                else:
                    assert reply.status_code == (200 if path in ("/healthz", "/readyz") else 401), (method, path)


def test_read_token_only_looks(guarded, recorder):
    looker = {"Authorization": "Bearer only-looks"}

    assert requests.get(f"{guarded.url}/v1/transactions", headers=looker).status_code == 200
    assert problem_of(post(guarded, "", tcc(recorder, "a"), headers=looker)) == (403, "read_only", None)


def test_scenario_25_branch_headers_reach_the_participant_and_nobody_else(guarded, recorder):
    recorder.script("/a/confirm", 500)
    request = tcc(recorder, "a", retry={"stuck_after": 1})
    request["branches"][0] |= {"headers": {"Authorization": "Bearer hunter2"}, "url": f"{recorder.url}/a?key=hunter2"}

    shown = post(guarded, "", request, headers=BEARER).text
    for path in ("", f"/{request['id']}"):
        shown += requests.get(f"{guarded.url}/v1/transactions{path}", headers=BEARER).text

    assert {(call.headers["Authorization"], call.query) for call in recorder.calls()} == {
        ("Bearer hunter2", "key=hunter2")
    }
    wait_until(lambda: "stuck while committing" in guarded.output)
    assert "hunter2" not in shown + guarded.output
    assert "t0ken" not in guarded.output
