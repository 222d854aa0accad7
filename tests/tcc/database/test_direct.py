"""The barrier's statements go past SQLAlchemy, but keep to the engine's settings."""

import pytest
from sqlalchemy import MetaData, create_engine, event, text

from tcc import Participant, Refused
from tests.support.accounts import DEBIT, UNTOUCHED, balances, try_once, wallet

sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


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
