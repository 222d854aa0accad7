"""Every route, against every role and against another team. The routes come from the tables that are served.

A new route fails here until it declares its permission and, if it changes anything, has a line in `CHANGES`.
"""

import contextlib
from typing import Any, NamedTuple

import pytest

from coordinator.identity import Permission
from tcc.protocol import new_id
from tests.support.incidents import Incidents
from tests.support.processes import wait_until
from tests.support.recorder import Answer, Recorder
from tests.support.teams import ROOT_TOKEN, Holder, endpoints

ROLES = {
    Permission.LOOK: {"viewer", "caller", "operator", "admin"},
    Permission.READ_CONTENT: {"caller", "operator", "admin"},
    Permission.START: {"caller", "admin"},
    Permission.STEER: {"caller", "operator", "admin"},
    Permission.REPAIR: {"operator", "admin"},
    Permission.ADMINISTER: {"admin"},
}
NEED_NO_TOKEN = {
    *("GET /", "GET /healthz", "GET /readyz", "GET /console/sign-in", "POST /console/sign-in"),
    *("GET /console/static/<path:filename>", "GET /console/machines/static/<path:filename>"),
    *(f"POST /v1/links/<id>/{kind}/<name>/<signature>" for kind in ("signals", "steps")),  # The link is the key.
}
CHANGE_NOTHING = {
    *("POST /v1/machines/validate", "POST /console/machines/validate", "POST /console/sign-out"),
    *(f"POST /api/dtmsvr/{name}" for name in ("key", "registerXaBranch", "prepareWorkflow", "forceStop")),
    "DELETE /api/dtmsvr/topic/<name>",
}
GUARDED = [one for one in endpoints() if str(one) not in NEED_NO_TOKEN]
READS = [one for one in GUARDED if one.method == "GET"]
WRITES = [one for one in GUARDED if one.method != "GET" and str(one).replace("/key/<key>", "") not in CHANGE_NOTHING]

MARK = "crimson"  # In every id, name and address of the red team.
CONTENT = "4111-1111"  # In each of its payloads, results and errors.


class Change(NamedTuple):
    needs: Permission
    subject: str  # The method of `Red` that makes something to change.
    body: Any = None  # "ID" stands for the subject's id, and "URL" for the participant.
    is_form: bool = False


def bulk(subject, **fields):
    return Change(Permission.REPAIR, subject, {"ids": ["ID"]} | fields)


def form(subject, **fields):
    return Change(Permission.REPAIR, subject, {"previewed": "ID", "branch": "a"} | fields, is_form=True)


def dtm(needs, **fields):
    return Change(needs, "prepared", {"gid": "ID", "trans_type": "tcc"} | fields)


START, STEER, REPAIR, ADMINISTER = Permission.START, Permission.STEER, Permission.REPAIR, Permission.ADMINISTER
TASK = {"Type": "ServiceTask", "ServiceName": "shop", "ServiceMethod": "pay", "IsForUpdate": False}
DEFINITION = {"StartState": "a", "States": {"a": TASK | {"Input": ["$.[card]"], "Output": {"paid": "$.#root"}}}}
DRAFT = {"definition": DEFINITION | {"Name": "ID"}, "services": {"shop": "URL/new"}, "ignore_warnings": True}
OPEN = {"id": "ID", "open": True, "timeout": 600, "branches": [{"name": "a", "url": "URL", "payload": CONTENT}]}
BRANCH = {"branch_id": "01", "confirm": "URL/confirm", "cancel": "URL/cancel"}
TOKEN = {"name": "ID-too", "role": "admin", "team": "red"}
CHANGES = {
    "POST /v1/transactions": Change(START, "open", OPEN),
    "POST /v1/transactions/<id>/branches": Change(START, "open", {"name": "b", "url": "URL"}),
    "POST /v1/transactions/<id>/commit": Change(START, "open", {}),
    "POST /v1/transactions/<id>/abort": Change(STEER, "open", {}),
    "POST /v1/transactions/<id>/retry": Change(REPAIR, "stuck", {}),
    "POST /v1/transactions/<id>/resolve": Change(REPAIR, "stuck", {"branch": "a", "note": "by hand"}),
    "POST /v1/transactions/<id>/undo": Change(REPAIR, "committed", {}),
    "POST /v1/transactions/<id>/branches/<name>/complete": Change(STEER, "pending", {"result": 1}),
    "POST /v1/transactions/<id>/signals/<name>": Change(STEER, "waiting", {"data": 1}),
    "POST /v1/transactions/<id>/links": Change(STEER, "waiting", {"signal": "a"}),
    "POST /v1/bulk/retry": bulk("stuck"),
    "POST /v1/bulk/abort": bulk("open"),
    "POST /v1/bulk/resolve": bulk("stuck", branch="a", note="by hand"),
    "POST /v1/bulk/complete": bulk("pending", branch="a", result=1),
    "POST /v1/bulk/undo": bulk("committed"),
    "POST /v1/bulk/erase": Change(ADMINISTER, "committed", {"ids": ["ID"]}),
    "POST /v1/participants/pause": Change(REPAIR, "unpaused", {"participant": "ID"}),
    "POST /v1/participants/resume": Change(REPAIR, "paused", {"participant": "ID"}),
    "POST /v1/reconcile": Change(REPAIR, "open", {"urls": ["URL"], "apply": True}),
    "PUT /v1/machines/<name>": Change(ADMINISTER, "machine", DRAFT),
    "POST /v1/tokens": Change(ADMINISTER, "token", TOKEN),
    "DELETE /v1/tokens/<name>": Change(ADMINISTER, "token"),
    "POST /api/dtmsvr/prepare": dtm(START),
    "POST /api/dtmsvr/registerBranch": dtm(START, **BRANCH),
    "POST /api/dtmsvr/registerTccBranch": dtm(START, **BRANCH),
    "POST /api/dtmsvr/submit": dtm(START),
    "POST /api/dtmsvr/abort": dtm(STEER),
    "POST /api/dtmsvr/resetNextCronTime": dtm(REPAIR),
    "POST /console/actions/retry": form("stuck"),
    "POST /console/actions/address": form("stuck", old="URL/broken", new="URL/mended"),
    "POST /console/actions/header": form("stuck", recipient="URL", header="X-Key", value="new"),
    "POST /console/actions/approve": form("pending"),
    "POST /console/actions/complete": form("pending"),
    "POST /console/actions/refuse": form("pending", refused="no"),
    "POST /console/actions/force": form("held", branch="a"),
    "POST /console/actions/input": form("suspended", input='{"card": 1}'),
    "POST /console/actions/resolve": form("stuck", note="by hand"),
    "POST /console/actions/abort": form("open"),
    "POST /console/actions/undo": form("committed"),
    "POST /console/participants/pause": Change(REPAIR, "unpaused", {"participant": "ID"}, is_form=True),
    "POST /console/participants/resume": Change(REPAIR, "paused", {"participant": "ID"}, is_form=True),
    "POST /console/reconcile/compare": Change(REPAIR, "open", {"urls": "URL"}, is_form=True),
    "POST /console/reconcile/settle": Change(REPAIR, "open", {"urls": "URL"}, is_form=True),
    "POST /console/machines/publish": Change(ADMINISTER, "machine", DRAFT | {"name": "ID"}),
    "POST /console/machines/published/<name>/run": Change(START, "machine", {"id": "ID", "version": 1}),
    "POST /console/tokens": Change(ADMINISTER, "token", TOKEN, is_form=True),
    "POST /console/tokens/<name>/revoke": Change(ADMINISTER, "token", {}, is_form=True),
}
# They succeed, and leave nothing that a view shows.
LEAVE_NO_TRACE = ("POST /v1/transactions", "/prepare", "/reconcile/compare")


class Red(Incidents):
    """Makes the red team's things. Each method returns an id or a name."""

    def __init__(self, admin, root, recorder):
        super().__init__(admin, recorder)
        self.root, self.url = root, f"{recorder.url}/{MARK}"
        recorder.default = Answer(200, {"card": CONTENT})
        recorder.script(f"/{MARK}/broken/confirm", Answer(404, {"message": CONTENT}))
        recorder.script(f"/{MARK}/pending/action", 202)
        recorder.script(f"/{MARK}/refusing/try", Answer(409, {"code": "no", "message": CONTENT, "details": CONTENT}))
        recorder.script(f"/{MARK}/refusing/pay", Answer(409, {"message": CONTENT}))
        for question in ("@holds", "@rows"):
            recorder.script(f"/{MARK}/{question}", Answer(200, {"rows": [], "horizon_ms": 0, "next": None}))
        recorder.script(f"/{MARK}/silent", Answer(500, CONTENT.encode()))

    def fill(self, value, id):
        if isinstance(value, dict):
            return {key: self.fill(item, id) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item, id) for item in value]
        return value.replace("URL", self.url).replace("ID", id) if isinstance(value, str) else value

    def start(self, path="", branch=None, **fields):
        branch = branch or {"url": self.url + path, "payload": {"card": CONTENT}}
        return self.submit({"name": "a"} | branch, id=_name(), labels={"colour": "red"}, **fields)

    def open(self):
        self.post("/v1/transactions", **self.fill(OPEN, id := _name()))
        return id

    def stuck(self):
        return self.start("/broken")

    def refused(self):
        return self.start("/refusing")

    def committed(self):
        return self.start(mode="saga", input={"card": CONTENT}, locks=[MARK])

    def pending(self):
        return self.until(self.start("/pending", mode="saga", wait=0), _was_answered)

    def held(self):
        return self.start(branch={"action": {"url": f"{self.url}/silent"}, "compensate": None}, mode="saga")

    def waiting(self):
        return self.start(branch={"signal": "a"}, mode="saga", wait=0)

    def signalled(self):
        self.post(f"/v1/transactions/{(id := self.waiting())}/signals/a", data=CONTENT)
        return id

    def machine(self, path=""):
        draft = self.fill(DRAFT, name := _name()) | {"services": {"shop": self.url + path}}
        self.coordinator.client.request("PUT", f"/v1/machines/{name}", draft)
        return name

    def instance(self, path="", **fields):
        machine = {"mode": "machine", "machine": self.machine(path), "input": {"card": CONTENT}}
        self.coordinator.ask("POST", "/v1/transactions", json={"id": (id := _name())} | machine | fields)
        return id

    def suspended(self):
        rarely = {"interval": 600, "max_interval": 600}  # So that it does not change by itself.
        return self.until(self.instance("/refusing", recovery="forward", wait=0, retry=rarely), _was_answered)

    def prepared(self):
        self.post("/api/dtmsvr/prepare", gid=(id := _name()), trans_type="tcc", timeout_to_fail=600)
        return id

    def dtm_saga(self):
        saga = {"steps": [{"action": self.url}], "payloads": [CONTENT], "custom_data": f'{{"card": "{CONTENT}"}}'}
        self.post("/api/dtmsvr/submit", gid=(id := _name()), trans_type="saga", wait_result=True, **saga)
        return id

    def token(self):
        return self.post("/v1/tokens", name=_name(), role="caller")["name"]

    def unpaused(self):
        return f"{new_id()}.test:80"

    def paused(self):
        return self.root.client.request("POST", "/v1/participants/pause", {"participant": self.unpaused()})[
            "participant"
        ]

    def until(self, id, condition):

        wait_until(lambda: condition(self.get(id)))
        return id

    def traces(self, id):
        """All that an admin of every team can see of a subject."""
        paths = (f"/v1/transactions/{id}", f"/v1/machines/{id}", "/v1/tokens", "/v1/audit?limit=1")
        return [self.root.ask("GET", path).json() for path in paths]


def _was_answered(view):
    return view["branches"] and view["branches"][0]["history"]


def _name():
    return f"{MARK}-{new_id()}"


class World:
    def __init__(self, company, start):
        self.root, self.nobody = start(Holder(company, token=ROOT_TOKEN)), start(Holder(company, token="tcc_wrong"))
        roles = sorted(ROLES[Permission.LOOK])
        self.holders = {
            (team, role): start(Holder(company, role, team=team)) for team in ("blue", None) for role in roles
        }
        self.red_admin, self.red_viewer = (start(Holder(company, role, team="red")) for role in ("admin", "viewer"))
        self.red = red = Red(self.red_admin, self.root, start(Recorder()))
        makers = (red.stuck, red.refused, red.committed, red.pending, red.held, red.signalled, red.waiting)
        self.names = [make() for make in (*makers, red.instance, red.suspended, red.dtm_saga, red.machine, red.token)]

    def readings(self, holder, endpoint):
        """The replies to a GET for each of the red team's things, without what the request itself said."""
        names_one = "<" in endpoint.path.replace("<key>", "") or endpoint.path.endswith(("/query", "/read"))
        asked = [(name, {"gid": name, "name": name} if "<id>" not in endpoint.path else {}) for name in self.names]
        if not names_one:
            queries = ({}, {"stuck": "true"}, {"label": "colour:red"}, {"id": MARK[:-1]})
            asked = [*((None, query) for query in queries), (self.names[0], {"id": self.names[0]})]
        for name, query in asked:
            path = endpoint.filled(id=name or "", name=name or "", key=holder.key)
            reply = holder.ask("GET", path, params={} if "<name>" in endpoint.path else query)
            was_found = reply.status_code == 302 and "id" in query  # The console's search leads to the transaction.
            yield reply.status_code, reply.text.replace(name, "") if name and not was_found else reply.text


@pytest.fixture(scope="module")
def world(company):
    with contextlib.ExitStack() as stack:
        yield World(company, stack.enter_context)


def cases(some):
    """DTM's key leads to the same handlers as a token, so the default run tries it on one route."""
    repeats = [one for one in some if "<key>" in one.path and not one.path.endswith("/submit")]
    return [pytest.param(one, marks=[pytest.mark.long] if one in repeats else []) for one in some]


def change_for(endpoint):
    key = str(endpoint).replace("/key/<key>", "")
    assert key in CHANGES, f"add a request for {key} to CHANGES"
    return CHANGES[key]


def test_every_route_declares_who_may_use_it():
    assert [str(one) for one in GUARDED if one.needs is None] == []
    assert {str(one): one.needs for one in WRITES} == {str(one): change_for(one).needs for one in WRITES}
    assert {*NEED_NO_TOKEN, *CHANGE_NOTHING, *CHANGES} <= set(map(str, endpoints()))


@pytest.mark.parametrize("endpoint", cases(GUARDED), ids=str)
def test_a_route_admits_its_roles_and_no_others(world, endpoint):
    def status(holder):
        return holder.ask(endpoint.method, endpoint.filled(key=holder.key), json={}).status_code

    assert status(world.nobody) == 401
    for (team, role), holder in world.holders.items():
        if "<key>" in endpoint.path and role not in ROLES[START]:
            assert status(holder) == 401, role
        elif role in ROLES[endpoint.needs] and not (team and endpoint.all_teams):
            assert status(holder) not in (401, 403, 500), (team, role)
        else:
            assert status(holder) == 403, (team, role)


def test_no_reading_shows_another_team(world):
    def showing(holder, reads):
        marks = (MARK, world.red.host)
        return {str(one) for one in reads for _, text in world.readings(holder, one) if any(m in text for m in marks)}

    assert showing(world.holders["blue", "admin"], READS) == set()
    telling = {  # These show the marks to the red team, so the search for them can succeed.
        *("GET /v1/transactions", "GET /v1/transactions/<id>", "GET /v1/export", "GET /v1/machines", "GET /v1/tokens"),
        *("GET /v1/audit", "GET /v1/participants", "GET /api/dtmsvr/query", "GET /key/<key>/api/dtmsvr/all"),
        *("GET /console/", "GET /console/transactions", "GET /console/transactions/<id>", "GET /console/machines/"),
    }
    assert showing(world.red_admin, [one for one in READS if str(one) in telling]) == telling


def test_no_reading_shows_content_to_a_viewer(world):
    def showing(holder, reads):
        found = [(str(one), *reading) for one in reads for reading in world.readings(holder, one)]
        assert [name for name, status, _ in found if status >= 500] == []
        return {name for name, _, text in found if CONTENT in text or "NDExMS0xMTEx" in text}  # Or in base64.

    assert showing(world.red_viewer, READS) == set()
    detailed = [one for one in READS if one.path.endswith(("/transactions/<id>", "/v1/transactions"))]
    assert showing(world.red_admin, detailed) == set(map(str, detailed))


@pytest.mark.parametrize("endpoint", cases(WRITES), ids=str)
def test_no_change_reaches_another_team(world, endpoint):
    change, red = change_for(endpoint), world.red
    id = getattr(red, change.subject)()

    def send(holder):
        path = endpoint.filled(id=id, name="a" if "<id>" in endpoint.path else id, key=holder.key)
        return holder.ask(endpoint.method, path, **{"data" if change.is_form else "json": red.fill(change.body, id)})

    before, reply = red.traces(id), send(world.holders["blue", "admin"])
    assert red.traces(id) == before
    reports_each = "/bulk/" in endpoint.path or "/actions/" in endpoint.path
    assert reply.status_code in ((200, 303) if reports_each else (403, 404, 409))
    assert CONTENT not in reply.text

    is_shared = endpoint.all_teams or change.subject in ("unpaused", "paused")
    owner = world.holders[None, "operator"] if is_shared else world.red_admin
    assert send(owner).status_code in (200, 201, 303)
    if not str(endpoint).endswith(LEAVE_NO_TRACE):
        after = red.traces(id)
        assert after != before
        news = after[0].get("audit", [])[len(before[0].get("audit", [])) :]
        news += after[-1]["audit"] if after[-1] != before[-1] else []
        assert {entry["by"] for entry in news} <= {owner.name}
        assert news or change.needs is START or change.subject == "committed"
