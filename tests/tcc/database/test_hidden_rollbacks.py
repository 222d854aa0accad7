"""After some errors MySQL rolls back, and the next statement silently begins a new transaction.

A confirm that catches such an error must not commit its later writes without its earlier ones.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest
from django.db import connections
from sqlalchemy import create_engine, text
from sqlalchemy.exc import OperationalError

from tcc import Participant, Refused, protocol
from tcc.django import DjangoBackend
from tests.support.accounts import DEBIT, DEBIT_SECOND, async_engine, balances, open_accounts, try_once_async, wallet
from tests.support.databases import MySQLFamilyServer
from tests.support.django import django_database
from tests.support.ledger import call, headers_for

ADD = "UPDATE stock SET sold = sold + 1 WHERE id "
WAYS = ["sqlalchemy", "sqlalchemy's driver", "django", "django's driver"]
ROUTINES = [
    f"CREATE PROCEDURE sell_quietly() BEGIN DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END; {ADD}= 3; END",
    "CREATE PROCEDURE commit_unseen() BEGIN PREPARE ending FROM 'COMMIT'; EXECUTE ending; END",
    "CREATE FUNCTION sold_quietly() RETURNS INT DETERMINISTIC"
    f" BEGIN DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END; {ADD}= 3; RETURN 1; END",
]


class RollingBackServer(MySQLFamilyServer):
    def _serve_command(self):
        return [*super()._serve_command(), "--innodb-rollback-on-timeout"]


@pytest.fixture(scope="module")
def rolling_back_server():
    with RollingBackServer() as server:
        yield server


@contextmanager
def deadlock(rival):
    """The handler holds row 1, and loses if it writes row 3 in this block."""
    rival(ADD + "> 2").result()  # The transaction that has written less is the one to lose.
    waiting = rival(ADD + "= 1")
    yield
    waiting.result()


def lose_a_deadlock(execute, rival, statement=ADD + "= 3"):
    with deadlock(rival), pytest.raises(Exception, match="Deadlock"):
        execute(statement)


def lose_in_a_procedure(execute, rival):
    with deadlock(rival):
        execute("CALL sell_quietly()")


def lose_in_a_procedure_and_refuse(execute, rival):
    lose_in_a_procedure(execute, rival)
    rival("ROLLBACK").result()
    raise Refused("nothing was sold")


def undo_a_procedure(execute, rival):
    for statement in ("SAVEPOINT trial", "CALL sell_quietly()", "ROLLBACK TO trial"):
        execute(statement)


def time_out(execute, rival):
    rival(ADD + "= 3").result()
    execute("SET innodb_lock_wait_timeout = 0")
    with pytest.raises(Exception, match="Lock wait timeout"):
        execute(ADD + "= 3")


@contextmanager
def participant_and_runner(url, engine, way):
    """Also gives a function that takes a handler's session, and returns what runs the handler's statements."""
    if way == "sqlalchemy":
        yield Participant("stock", engine), lambda session: session.connection().exec_driver_sql
    elif way == "sqlalchemy's driver":
        yield Participant("stock", engine), lambda session: session.connection().connection.cursor().execute
    else:
        with django_database(url) as alias, closing(connections[alias]):
            participant = Participant("stock", DjangoBackend(alias))
            yield participant, lambda own: (own if way == "django" else own.connection).cursor().execute


def open_stock(url):
    engine = create_engine(url)
    with engine.begin() as connection:
        for statement in ["CREATE TABLE stock (id INT PRIMARY KEY, sold INT)", *ROUTINES]:
            connection.exec_driver_sql(statement)
        connection.exec_driver_sql("INSERT INTO stock VALUES (%s, 0)", [(row,) for row in range(1, 100)])
    return engine


def close_stock(engine):
    """Returns what stays of the handler's writes before and after the error."""
    with engine.connect() as connection:
        sold = connection.exec_driver_sql("SELECT sold FROM stock WHERE id < 3 ORDER BY id").scalars().all()
    engine.dispose()
    return sold


def call_twice(server, way, catch_error, operation="confirm"):
    """Returns how often the handler ran, and what it sold."""
    engine, id, runs = open_stock(url := server.new_database()), protocol.new_id(), []
    with (
        participant_and_runner(url, engine, way) as (stock, runner_of),
        engine.connect() as rival,
        ThreadPoolExecutor() as pool,
    ):

        def sell(session, branch):
            if branch.operation != operation:
                return
            execute = runner_of(session)
            execute(ADD + "= 1")
            runs.append(branch)
            if len(runs) == 1:
                catch_error(execute, partial(pool.submit, rival.exec_driver_sql))
                pool.submit(rival.rollback).result()
            execute(ADD + "= 2")

        for register in (stock.try_, stock.confirm, stock.cancel):
            register(sell)
        stock.create_tables()
        assert [call(stock, name, id).status for name in ("try", operation, operation)] == [200] * 3
    return len(runs), close_stock(engine)


@pytest.mark.parametrize("way", WAYS)
def test_a_confirm_that_hides_a_deadlock_runs_again(mariadb_server, way):
    assert call_twice(mariadb_server, way, lose_a_deadlock) == (2, [1, 1])


@pytest.mark.parametrize("way", WAYS)
def test_a_confirm_that_hides_a_timeout_runs_again_if_the_server_rolled_back(rolling_back_server, way):
    assert call_twice(rolling_back_server, way, time_out) == (2, [1, 1])


@pytest.mark.parametrize("way", WAYS)
def test_a_confirm_may_catch_a_timeout_that_ended_only_its_statement(mariadb_server, way):
    assert call_twice(mariadb_server, way, time_out) == (1, [1, 1])


@pytest.mark.parametrize("operation", ["try", "confirm", "cancel"])
@pytest.mark.parametrize("catch_error", [lose_in_a_procedure, lose_in_a_procedure_and_refuse])
@pytest.mark.parametrize("way", WAYS)
def test_a_handler_runs_again_if_its_procedure_hides_a_deadlock(mariadb_server, way, catch_error, operation):
    assert call_twice(mariadb_server, way, catch_error, operation) == (2, [1, 1])


def test_the_server_lets_no_function_hide_a_deadlock(mariadb_server):
    in_a_function = partial(lose_a_deadlock, statement="SELECT sold_quietly()")

    assert call_twice(mariadb_server, "sqlalchemy", in_a_function) == (2, [1, 1])


@pytest.mark.parametrize("way", WAYS)
def test_a_rollback_to_a_savepoint_is_not_taken_for_the_whole(mariadb_server, way):
    assert call_twice(mariadb_server, way, undo_a_procedure) == (1, [1, 1])


@pytest.mark.parametrize("way", WAYS)
def test_a_commit_that_cannot_be_seen_does_not_repeat_the_handler(mariadb_server, way):
    assert call_twice(mariadb_server, way, lambda execute, _: execute("CALL commit_unseen()")) == (1, [1, 1])


def test_a_duplicate_that_finishes_during_the_rollback_is_the_only_effect(mariadb_server):
    engine, id, runs = open_stock(mariadb_server.new_database()), protocol.new_id(), []
    with engine.connect() as rival, ThreadPoolExecutor() as pool:

        def sell(session, branch):
            runs.append(branch)
            session.execute(text(ADD + "= 1"))
            if len(runs) == 1:
                lose_in_a_procedure(session.connection().exec_driver_sql, partial(pool.submit, rival.exec_driver_sql))
                pool.submit(rival.rollback).result()
                assert pool.submit(call, stock, "try", id).result().status == 200
            session.execute(text(ADD + "= 2"))

        (stock := wallet(engine, sell)).create_tables()
        assert call(stock, "try", id).status == 200
    assert close_stock(engine) == [1, 1]


def test_an_async_confirm_that_hides_a_deadlock_on_the_drivers_cursor_runs_again(mariadb_server):
    engine, id, runs = open_stock(url := mariadb_server.new_database()), protocol.new_id(), []
    Participant("stock", engine).create_tables()

    async def sell(session, branch):
        if branch.operation == "try":
            return
        runs.append(branch)
        await session.execute(text(ADD + "= 1"))
        if len(runs) == 1:
            pooled = await (await session.connection()).get_raw_connection()
            with deadlock(partial(pool.submit, rival.exec_driver_sql)), pytest.raises(Exception, match="Deadlock"):
                await (await pooled.driver_connection.cursor()).execute(ADD + "= 3")
            pool.submit(rival.rollback).result()
        await session.execute(text(ADD + "= 2"))

    async def scenario():
        (stock := wallet(database := async_engine(url), sell)).confirm(sell)
        replies = [await stock.handle_async(name, headers_for(name, id), b"{}") for name in ("try", "confirm")]
        await database.dispose()
        return [reply[0] for reply in replies]

    with engine.connect() as rival, ThreadPoolExecutor() as pool:
        assert asyncio.run(scenario()) == [200, 200]
    assert (len(runs), close_stock(engine)) == (2, [1, 1])


def test_an_async_handler_may_catch_a_timeout_too(mariadb_server):
    engine = create_engine(url := mariadb_server.new_database())
    open_accounts(engine)

    async def debit(session, branch):
        await session.execute(text("SET innodb_lock_wait_timeout = 0"))
        with pytest.raises(OperationalError, match="Lock wait timeout"):
            await session.execute(DEBIT_SECOND)
        await session.execute(DEBIT)

    async def scenario():
        status = await try_once_async(wallet(database := async_engine(url), debit))
        await database.dispose()
        return status

    with engine.connect() as rival:
        rival.execute(DEBIT_SECOND)
        assert asyncio.run(scenario()) == 200
    assert balances(engine) == [990, 1000]
    engine.dispose()
