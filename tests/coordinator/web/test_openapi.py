"""Requests that schemathesis makes from our OpenAPI document get no 500, and no reply that contradicts it.

The coordinator may call the recorder alone, so a generated address is refused and never called. Most valid cases are
steered to the recorder and to stored transactions, to reach the code behind the validation.
"""

import contextlib
import os
import random
import re
import time

import hypothesis
import pytest
import requests
import schemathesis
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from coordinator.service import choreography
from coordinator.store.sql.store import SqlStore
from coordinator.web.routes import ROUTES
from tcc.events.event import SagaReport
from tcc.protocol import format_time, new_id
from tcc.questions import QUESTIONS
from tests.support.api import post, tcc
from tests.support.processes import CoordinatorProcess
from tests.support.recorder import Answer, Recorder

# For a longer search: OPENAPI_SEED=7 OPENAPI_EXAMPLES=200 pytest tests/coordinator/web/test_openapi.py
SEED = int(os.environ.get("OPENAPI_SEED", 1))
EXAMPLES = int(os.environ.get("OPENAPI_EXAMPLES", 16))
TOKEN = "token"
AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
ADDRESSES = {"url", "try", "confirm", "cancel", "action", "compensate", "notify", "old", "new"}
LONGEST_WAIT = 0.1
KNOWN = "a"  # The name of a branch, of a machine and of a choreographed saga.
KNOWN_VALUES = {"branch": KNOWN, "machine": KNOWN, "participant": "idle.test:80", "after": [], "inputs": {}}
KNOWN_VALUES["headers"] = {"X-Key": "key"}
MACHINE = {
    "Name": KNOWN,
    "StartState": "a",
    "States": {"a": {"Type": "ServiceTask", "ServiceName": "shop", "ServiceMethod": "pay"}},
}


class World:
    """A coordinator, the one participant that it may call, and stored things for requests to name."""

    def __init__(self, coordinator, recorder):
        self.coordinator = coordinator
        self.recorder = recorder
        self.session = requests.Session()
        self.schema = schemathesis.openapi.from_url(f"{coordinator.url}/openapi.json", headers=AUTHORIZED)
        self.publication = {"definition": MACHINE, "services": {"shop": recorder.url}}
        recorder.script("/pending/action", 202)
        recorder.script("/broken/confirm", 404)
        for question in QUESTIONS:
            recorder.script(f"/empty/{question}", Answer(200, {"rows": [], "next": None}))
        coordinator.client.request("PUT", f"/v1/machines/{KNOWN}", self.publication)

    def transaction(self, rng, action):
        """The id of a new transaction with one branch. Most often its state suits the action."""
        shapes = {
            "branches": ("fine", {"open": True}),
            "abort": ("fine", {"open": True}),
            "complete": ("pending", {"mode": "saga", "wait": 0, "timeout": 30}),
            "resolve": ("broken", {}),
            "undo": ("fine", {"mode": "saga", "locks": ["lock"]}),
        }
        path, fields = shapes[action] if action in shapes and rng.random() < 0.6 else rng.choice(list(shapes.values()))
        request = tcc(self.recorder, branches=[{"name": KNOWN, "url": f"{self.recorder.url}/{path}"}], **fields)
        return post(self.coordinator, "", request, headers=AUTHORIZED).json()["id"]

    def steer(self, case, rng):
        action, arguments = case.path.rpartition("/")[2], case.path_parameters or {}
        arguments |= dict.fromkeys(arguments, KNOWN)
        if "/links" in case.path or "/signals/" in case.path:
            self._steer_to_wait(case, arguments)
        elif case.path.startswith("/v1/transactions/"):
            arguments["id"] = self.transaction(rng, action)
        if case.path == "/v1/tokens/{name}":
            arguments["name"] = self.coordinator.client.request("POST", "/v1/tokens", _new_token())["name"]
        if case.query:
            case.query = {key: value for key, value in case.query.items() if rng.random() < 0.3}
        if not isinstance(case.body, dict):
            return
        case.body = body = self._with_known_values(case.body)
        # Rules between fields, which the document cannot state.
        if case.path.startswith("/v1/bulk/") and not body.get("filter"):
            case.body = _without(body, "filter", "cursor") | {"ids": [self.transaction(rng, action)]}
        elif case.path == "/v1/tokens":
            case.body = _without(body, "url", "allow_hosts", "expires_at") | _new_token()
        elif case.path == "/v1/reconcile":
            case.body = _without(body, "cursor") | {"urls": [f"{self.recorder.url}/empty"]}
        elif "definition" in body:
            body |= self.publication
        elif action == "complete":
            case.body = _without(body, "refused") | {"result": body.get("result")} if len(body) != 1 else body

    def _steer_to_wait(self, case, arguments):
        client = self.coordinator.client
        arguments["id"] = client.submit([{"name": KNOWN, "signal": KNOWN, "timeout": 30}], mode="saga").id
        if "signature" in arguments:
            link = client.link(arguments["id"], **{"step" if "/steps/" in case.path else "signal": KNOWN})
            arguments["signature"] = link.rpartition("/")[2]
        elif case.path.endswith("/links"):
            case.body = {"signal": KNOWN}

    def _with_known_values(self, value):
        if isinstance(value, list):
            return [self._with_known_values(item) for item in value]
        if not isinstance(value, dict):
            return value
        url = f"{self.recorder.url}/fine"
        steered = {key: KNOWN_VALUES.get(key, self._with_known_values(item)) for key, item in value.items()}
        steered |= {key: url for key in ADDRESSES if isinstance(value.get(key), str)}
        return steered | ({"url": url} if "name" in value and "definition" not in value else {})


def _new_token():
    return {"name": new_id(), "role": "caller"}


def _without(fields, *keys):
    return {key: value for key, value in fields.items() if key not in keys}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('openapi')}/tcc.db"
    with (
        Recorder() as recorder,
        CoordinatorProcess(url, token=TOKEN, allow_hosts=f"127.0.0.1:{recorder.port}") as served,
    ):
        with contextlib.closing(SqlStore(url)) as database:
            now = time.time()
            report = SagaReport(saga=KNOWN, id="event", published_at=format_time(now), topic="ordered")
            choreography.record(database, report, now, now, 60)
        yield World(served, recorder)
        assert "Traceback" not in served.output


def cases(operation, mode, count):
    drawn = []

    @hypothesis.seed(SEED)
    @hypothesis.settings(
        max_examples=count, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    @hypothesis.given(operation.as_strategy(mode))
    def draw(case):
        drawn.append(case)

    draw()
    return drawn


def shorten_wait(case, route):
    for fields in (case.query, case.body):
        if isinstance(fields, dict) and isinstance(fields.get("wait"), int | float) and 0 < fields["wait"] <= 300:
            fields["wait"] = min(fields["wait"], LONGEST_WAIT)
    if isinstance(case.body, dict) and any("wait" in schema().fields for schema in route.body):
        case.body.setdefault("wait", LONGEST_WAIT)


@pytest.mark.parametrize("route", [route for route in ROUTES if route.summary], ids=lambda r: f"{r.method} {r.path}")
def test_replies_agree_with_the_document(world, route):
    operation, rng = world.schema[re.sub(r"<(\w+)>", r"{\1}", route.path)][route.method], random.Random(SEED)
    takes_input = route.body or route.query or "<" in route.path
    count = EXAMPLES * max(len(route.body), 1)
    valid = cases(operation, GenerationMode.POSITIVE, count)
    invalid = cases(operation, GenerationMode.NEGATIVE, count // 2) if takes_input else []
    statuses = set()

    for position, case in enumerate(valid + invalid):
        if position < len(valid) and (position == 0 or rng.random() < 0.7):
            world.steer(case, rng)
        shorten_wait(case, route)
        response = case.call(session=world.session, headers=AUTHORIZED, timeout=60)
        case.validate_response(response, CHECKS)
        statuses.add(response.status_code)

    assert min(statuses) < 300, "no case got past the validation"
