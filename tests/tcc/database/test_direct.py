"""The barrier's statements go past SQLAlchemy, but keep to the engine's settings."""

from contextlib import suppress

import pytest
from sqlalchemy import MetaData, create_engine, event, text
from sqlalchemy.exc import DBAPIError

from tcc import Participant, Pending, Refused, protocol
from tests.support.accounts import DEBIT, UNTOUCHED, balances, try_once, wallet
from tests.support.ledger import call

sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
mariadb = pytest.mark.parametrize("url", ["mariadb"], indirect=True)


@sqlite
def test_an_engines_listeners_see_the_barriers_statements(engine):
    seen = []
    event.listen(engine, "before_cursor_execute", lambda *call: seen.append(call[2].split()[0]))
    assert try_once(wallet(engine, lambda session, branch: None)) == 200
    assert seen[-4:] == ["BEGIN", "INSERT", "SELECT", "UPDATE"]


@sqlite
def test_other_listeners_do_not_slow_them_down(engine):
    participant, seen = wallet(engine, lambda session, branch: None), []
    assert try_once(participant) == 200
    event.listen(engine, "savepoint", lambda *_: None)
    event.listen(engine, "do_execute", lambda cursor, statement, *_: seen.append(statement))
    assert (try_once(participant), seen) == (200, [])


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_the_rows_go_into_the_schema_of_the_metadata_or_of_the_tenant(engine):
    with engine.begin() as connection:
        connection.execute(text('CREATE SCHEMA shop; CREATE SCHEMA "Tenant \\:a 5%"'))
    of_tenant = engine.execution_options(schema_translate_map={None: "Tenant :a 5%"})
    for participant in Participant("a", engine, metadata=MetaData(schema="shop")), Participant("a", of_tenant):
        participant.try_(lambda session, branch: None)
        participant.create_tables()
        assert try_once(participant) == 200
    with engine.connect() as connection:
        for schema in "shop", '"Tenant \\:a 5%"':
            assert connection.scalar(text(f"SELECT count(*) FROM {schema}.tcc_barrier WHERE state = 'tried'")) == 1


@sqlite
def test_a_commit_that_the_application_has_prepared_is_still_denied(engine, url):
    single = create_engine(url, pool_size=1, max_overflow=0)

    def commit(session, branch):
        session.execute(DEBIT)
        session.connection().connection.driver_connection.execute("COMMIT")
        raise Refused

    assert try_once(wallet(single, lambda session, branch: None)) == 200
    with single.connect() as connection:
        connection.exec_driver_sql("BEGIN")
        connection.exec_driver_sql("COMMIT")
    assert (try_once(wallet(single, commit)), balances(engine)) == ("TransactionBroken", UNTOUCHED)
    single.dispose()


@mariadb
@pytest.mark.parametrize("is_traced", [False, True])
def test_a_level_that_is_sent_with_the_first_statement_holds(engine, is_traced):
    def read_and_see_it_locked(session, branch):
        session.execute(text("SELECT balance FROM accounts WHERE id = 1"))
        with engine.connect() as other, pytest.raises(DBAPIError):
            other.execute(text("SELECT balance FROM accounts WHERE id = 1 FOR UPDATE NOWAIT"))
        runs.append(branch.operation)

    if is_traced:
        event.listen(engine, "before_cursor_execute", lambda *_: None)
    participant, runs = wallet(engine, read_and_see_it_locked), []
    participant.confirm(read_and_see_it_locked)
    for id in [protocol.new_id() for _ in range(8)]:  # Some calls first ask who has priority.
        assert [call(participant, operation, id).status for operation in ("try", "confirm", "confirm")] == [200] * 3
    assert runs == ["try", "confirm"] * 8


@mariadb
def test_the_pool_still_rolls_back_what_follows_the_commit(engine, url):
    single = create_engine(url, pool_size=1, max_overflow=0)

    def write_after_commit(session, branch):
        driver = session.connection().connection.driver_connection
        event.listen(session, "after_commit", lambda _: driver.query("UPDATE accounts SET balance = 0"))

    assert try_once(wallet(single, write_after_commit)) == 200
    assert balances(single) == UNTOUCHED
    single.dispose()


@pytest.mark.parametrize("url", ["postgresql", "mariadb"], indirect=True)
def test_a_confirm_whose_transaction_was_ended_by_a_caught_error_fails(engine):
    if engine.name == "mysql" and not engine.dialect.is_mariadb:
        pytest.skip("MySQL does not confirm early")

    def swallow_error(session, branch):
        session.execute(DEBIT)
        with suppress(DBAPIError):
            session.execute(text("SELECT * FROM missing"))
        if engine.name == "mysql":  # Stands for a rollback by the server that the guard does not know.
            session.connection().connection.driver_connection.query("ROLLBACK")

    participant, id = wallet(engine, lambda session, branch: None), protocol.new_id()
    participant.confirm(swallow_error)
    assert [call(participant, operation, id).status for operation in ("try", "confirm")] == [200, 500]
    assert [hold.state for hold in participant.holds() if hold.transaction_id == id] == ["tried"]
    assert balances(engine) == UNTOUCHED


@pytest.mark.parametrize("url", ["postgresql", "mariadb"], indirect=True)
def test_a_pending_confirm_leaves_the_row_as_the_try_left_it(engine):
    def wait(session, branch):
        raise Pending

    def row():
        with engine.connect() as connection:
            return connection.execute(text("SELECT * FROM tcc_barrier WHERE transaction_id = :id"), {"id": id}).all()

    participant, id = wallet(engine, lambda session, branch: {"held": 10}), protocol.new_id()
    participant.confirm(wait)
    assert call(participant, "try", id).status == 200
    tried = row()
    assert (call(participant, "confirm", id).status, row()) == (202, tried)
