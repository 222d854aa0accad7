"""An event's handler has the same guards as a participant's."""

import time
from concurrent.futures import ThreadPoolExecutor

import pymysql
import pytest
import sqlalchemy as sa

from tcc.events import Retry, failed_messages, tables
from tests.support.events import Service, record

accounts = sa.Table("accounts", sa.MetaData(), sa.Column("balance", sa.Integer))


@pytest.mark.parametrize("kind", ["on", "action"])
def test_handlers_that_read_and_then_write_lose_no_update(service, kind):
    accounts.create(service.engine)
    with service.engine.begin() as connection:
        connection.execute(accounts.insert().values(balance=1000))
    subscriber = service.subscriber(retry=Retry())

    @getattr(subscriber, kind)("debit")
    def debit(session, event):
        balance = session.scalar(sa.select(accounts.c.balance))
        time.sleep(0.005)
        session.execute(accounts.update().values(balance=balance - 10))
        record(session, event.id)

    subscriber.declare()
    for number in range(40):
        service.send("debit", headers={"TCC-Saga": f"s{number}"})
    subscriber.start()
    service.wait_for_effects(40)
    with service.engine.connect() as connection:
        assert connection.scalar(sa.select(accounts.c.balance)) == 600
    assert failed_messages.list_failed(service.engine) == []


def test_a_write_on_another_connection_parks_the_message_and_does_not_stay(postgres_server, sqlite_service):
    other = sa.create_engine(postgres_server.new_database())
    accounts.create(other)
    subscriber = sqlite_service.subscriber()

    @subscriber.on("t")
    def handle(session, event):
        with other.begin() as connection:
            connection.execute(accounts.insert().values(balance=1))
        raise RuntimeError

    subscriber.start()
    sqlite_service.send("t")
    [parked] = sqlite_service.wait_for_parked()
    with other.connect() as connection:
        assert connection.execute(accounts.select()).all() == []
    other.dispose()
    assert "external_effects" in parked.error


def test_nothing_stays_of_a_handler_that_hides_a_deadlock(mariadb_server, embedded_url):
    """After a deadlock MySQL rolls back, and the next statement silently begins a new transaction."""
    with Service(mariadb_server.new_database(), embedded_url) as service, ThreadPoolExecutor() as pool:
        with service.engine.begin() as connection:
            connection.exec_driver_sql("CREATE TABLE stock (id INT PRIMARY KEY, held INT)")
            connection.exec_driver_sql("INSERT INTO stock VALUES (%s, 0)", [(id,) for id in range(1, 100)])
        subscriber, attempts = service.subscriber(), []
        hold = "UPDATE stock SET held = held + 1 WHERE id "

        def lose_a_deadlock(cursor):
            with service.engine.connect() as rival:
                rival.exec_driver_sql(hold + "> 1")  # The transaction that has written less is the one to lose.
                cursor.execute(hold + "= 1")
                waiting = pool.submit(rival.exec_driver_sql, hold + "= 1")
                with pytest.raises(pymysql.OperationalError, match="Deadlock"):
                    cursor.execute(hold + "= 2")
                waiting.result()

        @subscriber.on("t")
        def handle(session, event):
            attempts.append(event.id)
            if len(attempts) < 3:  # On the first delivery, and again from the backlog.
                pool.submit(lose_a_deadlock, session.connection().connection.cursor()).result()
            record(session, f"attempt {len(attempts)}")

        subscriber.start()
        service.send("t")
        assert service.wait_for_effects(1) == ["attempt 3"]


def test_a_handler_that_calls_a_procedure_leaves_only_its_messages_records(mariadb_server, embedded_url):
    with Service(mariadb_server.new_database(), embedded_url) as service:
        with service.engine.begin() as connection:
            connection.exec_driver_sql("CREATE PROCEDURE rest() BEGIN END")
        subscriber, seen = service.subscriber(), []

        @subscriber.on("t")
        def handle(session, event):
            session.execute(sa.text("CALL rest()"))
            seen.append(session.scalar(sa.select(sa.func.count()).select_from(tables.inbox)))
            record(session, "done")

        subscriber.start()
        service.send("t")
        assert service.wait_for_effects(1) == ["done"]
        assert (seen, service.count(tables.inbox)) == ([3], 2)  # The third was the mark that finds a rollback.


def test_a_handlers_local_setting_does_not_reach_the_next_message(postgres_server, embedded_url):
    with Service(postgres_server.new_database(), embedded_url) as service:
        subscriber = service.subscriber(threads=1)

        @subscriber.on("t")
        def handle(session, event):
            record(session, session.scalar(sa.text("SELECT current_setting('shop.tenant', true)")) or "nobody")
            session.execute(sa.text("SET LOCAL shop.tenant = 'alice'"))

        subscriber.declare()
        for _ in range(5):
            service.send("t")
        subscriber.start()
        assert service.wait_for_effects(5) == ["nobody"] * 5
