"""DTM's own Python client, unmodified, with a bank that is written as for DTM: on its barrier, in MariaDB."""

import re
import threading
import uuid

import flask
import pymysql
import pytest
from dtmcli import barrier, msg, saga, tcc, utils
from werkzeug.serving import make_server

from tests.support.dtm import Dtm
from tests.support.processes import ROOT, CoordinatorProcess

TABLES = """
CREATE DATABASE dtm_barrier;
CREATE TABLE dtm_barrier.barrier (
    id bigint AUTO_INCREMENT PRIMARY KEY, trans_type varchar(45), gid varchar(128), branch_id varchar(128),
    op varchar(45), barrier_id varchar(45), reason varchar(45), UNIQUE KEY (gid, branch_id, op, barrier_id));
CREATE TABLE dtm_barrier.effects (id bigint AUTO_INCREMENT PRIMARY KEY, gid varchar(128), effect varchar(128))
"""


class Bank:
    """Writes down each effect behind the barrier. A payload may ask for a refusal, a lost reply or a nested branch."""

    def __init__(self, port, dtm):
        self.dtm = dtm
        self._port = port
        self._lost = set()
        app = flask.Flask(__name__)
        app.post("/<op>")(self._serve)
        app.get("/check")(self._check)
        app.register_error_handler(utils.DTMFailureError, lambda _: ({"dtm_result": "FAILURE"}, 409))
        self.server = make_server("127.0.0.1", 0, app, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.port}"

    def cursor(self):
        return barrier.AutoCursor(pymysql.connect(host="127.0.0.1", port=self._port, user="root").cursor())

    def record(self, cursor, gid, effect):
        cursor.execute("INSERT INTO dtm_barrier.effects (gid, effect) VALUES (%s, %s)", (gid, effect))

    def effects(self, gid):
        with self.cursor() as cursor:
            cursor.execute("SELECT effect FROM dtm_barrier.effects WHERE gid = %s ORDER BY id", (gid,))
            return [effect for (effect,) in cursor.fetchall()]

    def call_branch(self, transaction, payload):
        return transaction.call_branch(payload, *(f"{self.url}/{op}" for op in ("try", "confirm", "cancel")))

    def _barrier(self):
        return barrier.BranchBarrier(*(flask.request.args[key] for key in ("trans_type", "gid", "branch_id", "op")))

    def _serve(self, op):
        guard, payload = self._barrier(), flask.request.json

        def work(cursor):
            if op == "try" and "child" in payload:
                self.call_branch(tcc.tcc_from_req(self.dtm.base, guard.gid, guard.branch_id), payload["child"])
            self.record(cursor, guard.gid, f"{guard.branch_id} {op}")
            if payload.get("refuse") == op:
                raise utils.DTMFailureError

        with self.cursor() as cursor:
            guard.call(cursor, work)
        if payload.get("lose") == op and guard.gid not in self._lost:
            self._lost.add(guard.gid)
            return "", 502
        return {"dtm_result": "SUCCESS"}

    def _check(self):
        with self.cursor() as cursor:
            self._barrier().query_prepared(cursor)
        return {"dtm_result": "SUCCESS"}


@pytest.fixture(scope="module")
def bank(mariadb_server, tmp_path_factory):
    for statement in TABLES.split(";"):
        mariadb_server.execute(statement)
    with CoordinatorProcess(f"sqlite:///{tmp_path_factory.mktemp('dtmcli')}/tcc.db", token="secret") as coordinator:
        key = coordinator.client.request("POST", "/api/dtmsvr/key")["key"]
        bank = Bank(mariadb_server.port, Dtm(f"{coordinator.url}/key/{key}", None))
        threading.Thread(target=bank.server.serve_forever, daemon=True).start()
        yield bank
        bank.server.shutdown()
        bank.server.server_close()
    mariadb_server.execute("DROP DATABASE dtm_barrier")


@pytest.fixture
def gid(bank):
    return utils.gen_gid(bank.dtm.base)


def test_tcc_with_a_nested_branch_and_a_lost_reply(bank, gid):
    def work(transaction):
        bank.call_branch(transaction, {"child": {"lose": "confirm"}})
        bank.call_branch(transaction, {})

    assert tcc.tcc_global_transaction(bank.dtm.base, gid, work) == gid

    assert bank.dtm.ending(gid) == "succeed"
    assert bank.effects(gid) == ["0101 try", "01 try", "02 try", "02 confirm", "0101 confirm", "01 confirm"]


def test_tcc_with_a_refused_try_cancels_only_what_took_effect(bank):
    gid = f"order #{uuid.uuid4()}/1"

    def work(transaction):
        bank.call_branch(transaction, {"lose": "cancel"})
        bank.call_branch(transaction, {"refuse": "try"})

    assert tcc.tcc_global_transaction(bank.dtm.base, gid, work) == ""

    assert bank.dtm.ending(gid) == "failed"
    assert bank.effects(gid) == ["01 try", "01 cancel"]


@pytest.mark.parametrize(
    ("second", "status", "effect"),
    [({"lose": "action"}, "succeed", "02 action"), ({"refuse": "action"}, "failed", "01 compensate")],
)
def test_a_saga(bank, gid, second, status, effect):
    transfer = saga.Saga(bank.dtm.base, gid)
    for payload in ({}, second):
        transfer.add(payload, f"{bank.url}/action", f"{bank.url}/compensate")

    transfer.submit()

    assert bank.dtm.ending(gid) == status
    assert bank.effects(gid) == ["01 action", effect]


def message(bank, gid):
    return msg.Msg(bank.dtm.base, gid).add({}, f"{bank.url}/action")


def test_a_message_follows_its_local_transaction(bank, gid):
    with bank.cursor() as cursor:
        sending = message(bank, gid).set_wait_result()
        sending.do_and_submit_db(f"{bank.url}/check", cursor, lambda cursor: bank.record(cursor, gid, "local"))

    assert bank.effects(gid) == ["local", "01 action"]


@pytest.mark.parametrize("error", [utils.DTMFailureError, OSError])
def test_a_message_whose_local_transaction_fails_is_dropped(bank, gid, error):
    def fail(cursor):
        bank.record(cursor, gid, "local")
        raise error

    with bank.cursor() as cursor, pytest.raises(error):
        message(bank, gid).do_and_submit_db(f"{bank.url}/check", cursor, fail)

    assert (bank.dtm.ending(gid), bank.effects(gid)) == ("failed", [])


@pytest.mark.parametrize(("status", "effects"), [("succeed", ["local", "01 action"]), ("failed", [])])
def test_the_barrier_answers_for_a_sender_that_died(bank, gid, status, effects):
    sending = message(bank, gid)
    sending.trans_base.timeout_to_fail = 1
    if effects:
        with bank.cursor() as cursor:
            barrier.BranchBarrier("msg", gid, "00", "msg").call(
                cursor, lambda cursor: bank.record(cursor, gid, "local")
            )

    sending.prepare(f"{bank.url}/check")

    assert (bank.dtm.ending(gid), bank.effects(gid)) == (status, effects)


def test_the_example_in_the_manual(shared_coordinator, recorder):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/dtm.md").read_text(), re.DOTALL)

    exec(code.replace("http://127.0.0.1:8470", shared_coordinator.url).replace("http://bank:8000", recorder.url), {})

    assert [call.json for call in recorder.wait_for("/credit")] == [{"amount": 30}]
