"""Restarts, several processes, and Flask."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import flask
import pytest
import requests
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import text

from coordinator import Coordinator, Saga
from coordinator.settings import SettingsError
from coordinator.store.interface import StoreUnavailable
from tcc import Aborted, OutcomeUnknown, Pending, RequestError
from tests.support.ports import free_port
from tests.support.processes import Gunicorn, Process, wait_until

SCRIPT = """
import json, sys, time
from decimal import Decimal
from coordinator import Coordinator, Saga

def note(label, fails=False):
    def work(ctx):
        print(json.dumps([ctx.transaction_id, label, ctx.idempotency_key, repr(ctx)]) + "\\n", end="")
        if sys.argv[2] == "begin" and ctx["hang"] == label:
            time.sleep(600)
        ctx[label] = [0.1, Decimal("0.10"), Decimal(3)]
        if fails and ctx["hang"] == "undo two":
            raise OSError
    return work

saga = Saga("s")
for name in ("one", "two", "three"):
    saga.step(note(name, name == "three"), note("undo " + name), name=name, undo_unfinished=True)
coordinator = Coordinator(sys.argv[1])
coordinator.register(saga)
if sys.argv[2] == "begin":
    coordinator.submit(saga, {"hang": "two"}, id="forward")
    coordinator.saga(saga, {"hang": "undo two"}, id="backward")
print("ended:", sorted((run.id, run.state) for run in coordinator.recover()))
"""


def test_script_finishes_what_a_killed_run_began(start, database):
    def calls(id):
        lines = [json.loads(line) for process in runs for line in process.output.splitlines() if line[:2] == '["']
        return [line[1:] for line in lines if line[0] == id]

    runs = [start(Process([sys.executable, "-c", SCRIPT, database, "begin"]))]
    wait_until(lambda: len(calls("forward")) == 2 and len(calls("backward")) == 5)
    runs[0].kill()
    runs.append(start(Process([sys.executable, "-c", SCRIPT, database, "resume"])))

    assert runs[1].wait() == 0
    assert "ended: [('backward', 'aborted'), ('forward', 'committed')]" in runs[1].output
    forward, backward = calls("forward"), calls("backward")
    assert [label for label, _, _ in forward] == ["one", "two", "two", "three"]
    assert [label for label, _, _ in backward[3:]] == ["undo three", "undo two", "undo two", "undo one"]
    assert (forward[1], backward[4]) == (forward[2], backward[5])
    assert len({key for _, key, _ in forward + backward}) == 9


def wait_once(ctx):
    if not ctx.get("waited"):
        ctx["waited"] = True
        raise Pending(retry_after=3600)


def last(ctx):
    return "ran"


def test_process_leaves_alone_what_it_has_no_function_for(database, caplog):
    saga = Saga("s").step(wait_once).step(last)
    with Coordinator(database) as first:
        id = first.submit(saga).id
        assert [run.state for run in first.recover()] == ["running"]

    with Coordinator(database) as older:
        older.register(Saga("s").step(wait_once))
        older.retry(id)
        assert older.wait(id, 1).branches["wait_once"].attempts == 1
        assert [run.state for run in older.recover()] == ["running"]
        assert "nothing is registered at local:s/last" in caplog.text
        with Coordinator(database) as newer:
            newer.register(saga)
            assert older.wait(id, 60).results["last"] == "ran"


def test_waiting_saga_holds_no_memory_and_is_not_polled(coordinator):
    saga = Saga("s").step(wait_once)
    for _ in range(50):
        coordinator.submit(saga)
    waiting = coordinator.recover()

    wait_until(lambda: not coordinator._open().runtime().engine.actors, "the engine to let go")
    assert [coordinator.get(run.id).branches["wait_once"].attempts for run in waiting] == [1] * 50


def test_compensation_that_a_release_removed_is_stuck_not_skipped(database):
    with Coordinator(database) as first:
        id = first.saga(Saga("s").step(last, undo=last)).id

    with Coordinator(database) as second:
        second.register(Saga("s").step(last))
        undo = second.undo(id)

    assert undo.stuck
    assert "has no function for compensate" in undo.branches["last"].last_error


def test_step_that_outlives_its_coordinator_holds_back_the_next_one(database, monkeypatch):
    monkeypatch.setattr("coordinator.runtime.DRAIN_SECONDS", 0.5)
    diary, release = [], threading.Event()

    def slow(ctx):
        diary.append("began")
        release.wait(60)
        diary.append("ended")

    saga = Saga("s").step(slow, lambda ctx: diary.append("undone"), undo_unfinished=True)
    with Coordinator(database) as first:
        id = first.submit(saga).id
        wait_until(lambda: diary)
        first.abort(id, wait=0)

    with Coordinator(database) as second:
        second.register(saga)
        wait_until(lambda: second.get(id).branches["slow"].state == "compensating")
        assert not second.wait(id, 0.2).finished
        release.set()
        assert (second.wait(id).state, diary) == ("aborted", ["began", "ended", "undone"])


def test_coordinator_with_no_database_says_that_it_keeps_nothing(caplog, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TCC_DATABASE", "sqlite:///production.db")
    with Coordinator() as coordinator:
        coordinator.saga(Saga("s").step(last))

    assert "keeps nothing" in caplog.text
    assert "keeps nothing" in repr(coordinator)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(SettingsError, match="TCC_DATABASE"):
        Coordinator().init_app(flask.Flask("app"))


def test_steps_use_the_session_of_flask_sqlalchemy_on_the_same_database(database):
    app, db = flask.Flask("shop"), SQLAlchemy()
    app.config.update(TCC_DATABASE=database, SQLALCHEMY_DATABASE_URI=database)
    db.init_app(app)

    def create(ctx):
        db.session.execute(text("CREATE TABLE users AS SELECT 'first' AS name"))
        db.session.commit()

    def forget_to_commit(ctx):
        db.session.execute(text("DELETE FROM users"))

    async def read(ctx):
        return db.session.scalar(text("SELECT name FROM users"))

    with Coordinator() as coordinator:
        coordinator.init_app(app)
        with pytest.raises(Aborted, match="never committed"):
            coordinator.saga(Saga("write").step(create).step(forget_to_commit))
        assert coordinator.saga(Saga("read").step(read)).results["read"] == "first"


APP = """
import os, time, flask
from coordinator import Coordinator, Saga

coordinator = Coordinator()
saga = coordinator.register(Saga("s"))

@saga.step
def blocking(ctx):
    print("began", ctx.transaction_id, flush=True)
    time.sleep(600 if ctx.transaction_id == os.environ.get("HANG") else 0)
    return flask.current_app.name

@saga.step
async def awaited(ctx):
    print("ended", ctx.transaction_id, flask.current_app.name, flush=True)
    return flask.current_app.name

app = flask.Flask("shop")
app.config["TCC_DATABASE"] = os.environ["DATABASE"]
coordinator.init_app(app)
app.post("/run/<id>", endpoint="run")(lambda id: coordinator.saga(saga, id=id).results)
app.post("/submit/<id>", endpoint="submit")(lambda id: coordinator.submit(saga, id=id).id)
"""


def test_scenario_22_flask_app_under_preload_has_its_context_and_recovers_unasked(start, database, tmp_path):
    (tmp_path / "shop.py").write_text(APP)
    env = {"DATABASE": database, "HANG": "cut"}
    server = start(Gunicorn("shop:app", "-w", 2, "--preload", port=free_port(), env=env, cwd=tmp_path))
    for number in range(6):
        results = requests.post(f"{server.url}/run/r{number}", timeout=60).json()
        assert results == {"blocking": "shop", "awaited": "shop"}
    requests.post(f"{server.url}/submit/cut", timeout=60)
    server.wait_for_output("began cut")

    server.env["HANG"] = ""
    server.restart().wait_for_output("ended cut shop")

    assert server.output.count("began cut") == 2


def test_a_caller_whose_coordinator_closes_under_it_is_not_told_that_nothing_happened(database):
    called = threading.Event()

    def approve(ctx):
        called.set()
        raise Pending(retry_after=600)

    saga, coordinator = Saga("loan").step(approve), Coordinator(database)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(coordinator.saga, saga, id="loan-1")
        assert called.wait(60)
        coordinator.close()
        with pytest.raises(OutcomeUnknown, match="loan-1"):
            waiting.result()
    with pytest.raises(RequestError, match="closed"):
        coordinator.saga(saga)


def test_a_store_that_fails_just_after_a_commit_leaves_the_caller_its_id(coordinator, monkeypatch):
    def fail(*_):
        raise StoreUnavailable("disk I/O error")

    saga = Saga("pay").step(lambda ctx: "paid", name="pay")
    with monkeypatch.context() as patch:
        patch.setattr("coordinator.local.client.queries", SimpleNamespace(load=fail))
        assert coordinator.saga(saga, id="paid").results == {"pay": "paid"}  # The first caller needs no read.
        with pytest.raises(OutcomeUnknown, match="it is committed") as unknown:
            coordinator.saga(saga, id="paid")
    assert coordinator.saga(saga, id=unknown.value.id).results == {"pay": "paid"}


def test_flask_app_is_not_left_in_memory_by_a_call_before_init_app(coordinator, database):
    coordinator.list()
    app = flask.Flask(__name__)
    with pytest.raises(SettingsError, match="keeps nothing"):
        coordinator.init_app(app)
    app.config["TCC_DATABASE"] = database
    with pytest.raises(SettingsError, match="before init_app"):
        coordinator.init_app(app)
