"""`tcc check` on real participants whose barrier is right, and whose handlers may not be."""

from types import SimpleNamespace

import pytest
from sqlalchemy import create_engine

from tcc import Participant, Refused
from tcc.sql import normalise_url
from tests.support import wallets
from tests.support.databases import new_database
from tests.support.recorder import Answer
from tests.tcc.check.test_check import tcc_check

pytestmark = pytest.mark.long


@pytest.fixture
def open_engine(request, tmp_path):
    def open_engine(kind="sqlite", name="wallet"):
        (tmp_path / name).mkdir()
        engine = create_engine(normalise_url(new_database(request, kind, tmp_path / name)))
        request.addfinalizer(engine.dispose)
        return engine

    return open_engine


@pytest.fixture
def check(recorder):
    def check(wallet):
        def serve(call):
            status, headers, body = wallet.participant.handle(call.path[1:], dict(call.headers), call.body)
            return Answer(status, body, headers)

        for operation in ("try", "confirm", "cancel"):
            recorder.script(f"/{operation}", serve)
        recorder.script("/balance", lambda call: Answer(200, {"balance": wallet.balance()}))
        return tcc_check(recorder.url, "--probe", f"{recorder.url}/balance", "--rounds", 2, payload='{"amount": 10}')

    return check


@pytest.mark.parametrize("database", ["postgresql", "mariadb"])
@pytest.mark.parametrize(
    ("kind", "serializable", "is_lost"),
    [
        (wallets.ReadsThenWrites, False, True),
        (wallets.ReadsThenWrites, True, False),
        (wallets.LocksItsRead, False, False),
        (wallets.Wallet, False, False),
    ],
)
def test_an_update_is_reported_as_lost_only_where_it_can_be(check, open_engine, database, kind, serializable, is_lost):
    wallet = kind(open_engine(database), serializable=serializable)
    wallet.pause = 0.01
    result = check(wallet)
    assert result.exit_code == is_lost, result.output
    assert ("FAULT: lost update" in result.output, "serializable=False" in result.output) == (is_lost, is_lost)


@pytest.mark.parametrize("kind", [wallets.KeepsItInMemory, wallets.CommitsOnItsOwnConnection])
def test_a_write_that_outlives_the_rollback_is_named(check, open_engine, kind):
    result = check(kind(open_engine()))
    assert result.exit_code == 1
    assert "FAULT: outside write" in result.output
    assert "balance: 100 -> 90" in result.output
    assert "FAULT: lost update" not in result.output


def test_a_write_that_the_participant_itself_stops_is_named(check, open_engine):
    result = check(wallets.UsesASecondEngine(open_engine(), open_engine(name="other")))
    assert (result.exit_code, "FAULT: outside write" in result.output) == (1, True)
    assert "could not be committed as one: the handler wrote through another connection" in result.output


def test_outside_effects_that_are_declared_and_keyed_pass(check, open_engine):
    holds = {}
    participant = Participant("cards", open_engine(), external_effects=True)

    @participant.try_
    def hold(session, branch):
        holds[branch.idempotency_key] = branch.payload["amount"]
        if sum(list(holds.values())) > 100:
            raise Refused("over the limit")

    participant.cancel(lambda session, branch: holds.pop(branch.try_key, None))
    participant.create_tables()
    result = check(SimpleNamespace(participant=participant, balance=lambda: 100 - sum(list(holds.values()))))
    assert result.exit_code == 0, result.output
