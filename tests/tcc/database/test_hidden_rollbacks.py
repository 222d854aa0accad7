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

from tcc import Participant, protocol
from tcc.django import DjangoBackend
from tests.support.accounts import DEBIT, DEBIT_SECOND, async_engine, balances, open_accounts, try_once_async, wallet
from tests.support.databases import MySQLFamilyServer
from tests.support.django import django_database
from tests.support.ledger import call

ADD = "UPDATE stock SET sold = sold + 1 WHERE id "
WAYS = ["sqlalchemy", "sqlalchemy's driver", "django", "django's driver"]


class RollingBackServer(MySQLFamilyServer):
    def _serve_command(self):
        return [*super()._serve_command(), "--innodb-rollback-on-timeout"]


@pytest.fixture(scope="module")
def rolling_back_server():
    with RollingBackServer() as server:
        yield server


def lose_a_deadlock(execute, rival):
    rival(ADD + "> 2").result()  # The transaction that has written less is the one to lose.
    waiting = rival(ADD + "= 1")
    with pytest.raises(Exception, match="Deadlock"):
        execute(ADD + "= 3")
    waiting.result()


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


def confirm_twice(server, way, catch_error):
    """Returns how often the handler ran, and what stays of its writes before and after the error."""
    url, id, runs = server.new_database(), protocol.new_id(), []
    engine = create_engine(url)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE stock (id INT PRIMARY KEY, sold INT)")
        connection.exec_driver_sql("INSERT INTO stock VALUES (%s, 0)", [(row,) for row in range(1, 100)])
    with (
        participant_and_runner(url, engine, way) as (stock, runner_of),
        engine.connect() as rival,
        ThreadPoolExecutor() as pool,
    ):
        stock.try_(lambda session, branch: None)

        @stock.confirm
        def sell(session, branch):
            execute = runner_of(session)
            execute(ADD + "= 1")
            runs.append(branch)
            if len(runs) == 1:
                catch_error(execute, partial(pool.submit, rival.exec_driver_sql))
                pool.submit(rival.rollback).result()
            execute(ADD + "= 2")

        stock.create_tables()
        assert [call(stock, operation, id).status for operation in ("try", "confirm", "confirm")][::2] == [200, 200]
    with engine.connect() as connection:
        sold = connection.exec_driver_sql("SELECT sold FROM stock WHERE id < 3 ORDER BY id").scalars().all()
    engine.dispose()
    return len(runs), sold


@pytest.mark.parametrize("way", WAYS)
def test_a_confirm_that_hides_a_deadlock_runs_again(mariadb_server, way):
    assert confirm_twice(mariadb_server, way, lose_a_deadlock) == (2, [1, 1])


@pytest.mark.parametrize("way", WAYS)
def test_a_confirm_that_hides_a_timeout_runs_again_if_the_server_rolled_back(rolling_back_server, way):
    assert confirm_twice(rolling_back_server, way, time_out) == (2, [1, 1])


@pytest.mark.parametrize("way", WAYS)
def test_a_confirm_may_catch_a_timeout_that_ended_only_its_statement(mariadb_server, way):
    assert confirm_twice(mariadb_server, way, time_out) == (1, [1, 1])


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
