"""The SQLAlchemy backend under failing handlers, deadlocks and other isolation levels, on every database."""

import gc
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import suppress

import flask
import pytest
from sqlalchemy import Column, Integer, MetaData, Table, text
from sqlalchemy.exc import DBAPIError

from tcc import Pending, Refused
from tests.support.ledger import Ledger, effect
from tests.support.processes import ROOT
from tests.support.races import PATIENCE, Pause, at_once, behind_a_paused_try, raising

KILLED_BEFORE_ITS_REPLY = """
import os, signal, sys, sqlalchemy
from tests.support.ledger import Ledger
Ledger(sqlalchemy.create_engine(sys.argv[1])).call("try", sys.argv[2])
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_scenario_10_duplicates_after_a_kill_between_commit_and_reply(ledger, id):
    command = [sys.executable, "-c", KILLED_BEFORE_ITS_REPLY, str(ledger.engine.url), id]
    assert subprocess.run(command, cwd=ROOT).returncode == -signal.SIGKILL
    ledger.hooks["try"] = raising(AssertionError("ran again"))
    answers = at_once(lambda _: ledger.call("try", id), range(16))
    assert answers == [answers[0]] * 16
    assert (answers[0].status, list(answers[0].json), ledger.effects(id)) == (200, ["effect"], ["try"])


def test_a_session_is_freed_as_soon_as_its_call_has_ended(ledger, id):
    sessions = weakref.WeakSet()
    ledger.hooks["try"] = lambda session, branch: sessions.add(session)
    ledger.call("try", f"{id}-first")  # SQLAlchemy keeps what it has compiled.
    gc.collect()
    gc.disable()
    try:
        assert (ledger.call("try", id).status, len(sessions)) == (200, 0)
    finally:
        gc.enable()


def rolls_back_and_writes_again(session, branch):
    session.rollback()
    session.execute(effect(branch))


def rolls_back_and_commits(session, branch):
    rolls_back_and_writes_again(session, branch)
    session.commit()


def rolls_back_and_is_pending(session, branch):
    rolls_back_and_writes_again(session, branch)
    raise Pending


FAILURES = {
    "raises": (raising(KeyError("card 4111")), "KeyError"),
    "aborts": (lambda session, branch: flask.abort(409), "Conflict"),
    "aborts with 200": (lambda session, branch: flask.abort(flask.Response("ok")), "HTTPException"),
    "commits": (lambda session, branch: session.commit(), "TransactionBroken"),
    "commits the connection": (lambda session, branch: session.connection().commit(), "TransactionBroken"),
    "closes": (lambda session, branch: session.close(), "TransactionBroken"),
    "rolls back": (rolls_back_and_writes_again, "TransactionBroken"),
    "rolls back and commits": (rolls_back_and_commits, "TransactionBroken"),
    "rolls back and is pending": (rolls_back_and_is_pending, "TransactionBroken"),
    "returns a status": (lambda session, branch: ({"error": "no"}, 409), "BadResult"),
    "returns a response": (lambda session, branch: flask.Response(status=500), "BadResult"),
    "yields": (lambda session, branch: (yield), "BadResult"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_scenario_11_a_handler_that_writes_and_then_fails_leaves_nothing(ledger, id, failure):
    hook, code = FAILURES[failure]
    for done, operation in enumerate(["try", "confirm"]):
        ledger.hooks[operation] = hook
        answer = ledger.call(operation, id)
        assert (answer.status, answer.json["code"]) == (500, code)
        assert "4111" not in str(answer)
        assert len(ledger.effects(id)) == done
        del ledger.hooks[operation]
        assert ledger.call(operation, id).status == 200
    assert ledger.effects(id) == ["try", "confirm"]


def test_scenario_11_a_swallowed_database_error_is_a_success_only_if_the_writes_stand(ledger, id):
    def swallow(session, branch):
        with suppress(DBAPIError):
            session.execute(text("SELECT * FROM no_such_table"))

    ledger.hooks["try"] = swallow
    outcome = ledger.call("try", id).status, ledger.effects(id)
    assert outcome == ((500, []) if ledger.engine.name == "postgresql" else (200, ["try"]))


def test_a_handler_may_use_savepoints(ledger, id):
    def keep_one_of_two(session, branch):
        with suppress(KeyError), session.begin_nested():
            session.execute(effect(branch))
            raise KeyError
        with session.begin_nested():
            session.execute(effect(branch))
        if branch.payload == "refuse":
            raise Refused

    ledger.hooks["try"] = keep_one_of_two
    assert (ledger.call("try", id, b'"refuse"').status, ledger.effects(id)) == (409, [])
    assert (ledger.call("try", id).status, ledger.effects(id)) == (200, ["try", "try"])


def test_an_autocommit_engine_never_keeps_half_a_call(engine, ledger, id):
    careless = Ledger(engine.execution_options(isolation_level="AUTOCOMMIT"))
    careless.hooks["try"] = raising(KeyError())
    assert (careless.call("try", id).status, ledger.effects(id)) == (500, [])


@pytest.fixture
def repeatable_read(engine):
    return Ledger(engine if engine.name == "sqlite" else engine.execution_options(isolation_level="REPEATABLE READ"))


def test_scenario_12_cancels_on_the_same_and_adjacent_ids_converge(repeatable_read, id):
    ids = [f"{id}-{number}" for number in range(8)]
    for tried in ids[::2]:
        repeatable_read.call("try", tried)
    assert at_once(lambda id: repeatable_read.call("cancel", id).status, ids * 4) == [200] * 32
    assert [repeatable_read.effects(id) for id in ids] == [["try", "cancel"], []] * 4


def test_scenario_12_three_waiters_behind_a_try_that_rolls_back(repeatable_read, id):
    first, again, *cancels = behind_a_paused_try(
        repeatable_read, id, Pause(raising(Refused("no"))), ["try", "cancel", "cancel"]
    )
    assert first.refusal == "refused"
    assert [cancel.status for cancel in cancels] == [200, 200]
    outcome = again.refusal or again.status, repeatable_read.effects(id)
    assert outcome in [("already_cancelled", []), (200, ["try", "cancel"])]


@pytest.mark.parametrize("engine", ["postgresql", "mariadb"], indirect=True)
@pytest.mark.parametrize("swallows", [False, True])
def test_scenario_12_the_victim_of_a_deadlock_in_a_handler_has_its_effect_once(ledger, id, swallows):
    accounts = Table(f"accounts_{id}", MetaData(), Column("id", Integer, primary_key=True), Column("visits", Integer))
    with ledger.engine.begin() as connection:
        accounts.create(connection)
        connection.execute(accounts.insert(), [{"id": 1, "visits": 0}, {"id": 2, "visits": 0}])
    holds = {1: threading.Event(), 2: threading.Event()}

    def visit_both(session, branch):
        if ledger.engine.name == "postgresql":
            session.execute(text("SET LOCAL deadlock_timeout = '50ms'"))
        first = int(branch.transaction_id[-1])
        visit = accounts.update().values(visits=accounts.c.visits + 1)
        session.execute(visit.where(accounts.c.id == first))
        holds[first].set()
        assert holds[3 - first].wait(PATIENCE)
        with suppress(DBAPIError if swallows else ()):
            session.execute(visit.where(accounts.c.id == 3 - first))

    ledger.hooks["confirm"] = visit_both
    ids = [f"{id}-1", f"{id}-2"]
    assert [ledger.call("try", id).status for id in ids] == [200, 200]
    statuses = at_once(lambda id: ledger.call("confirm", id).status, ids)
    assert statuses == [200, 200]
    assert [ledger.call("confirm", id).status for id in ids] == [200, 200]
    assert [ledger.effects(id) for id in ids] == [["try", "confirm"]] * 2
    with ledger.engine.connect() as connection:
        assert connection.scalars(accounts.select().with_only_columns(accounts.c.visits)).all() == [2, 2]
