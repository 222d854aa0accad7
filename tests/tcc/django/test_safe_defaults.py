"""A Django handler's writes commit once, with the barrier's row, or the call fails loudly."""

import asyncio
from contextlib import suppress
from decimal import Decimal

import pytest
from django.db import DatabaseError, connections, transaction
from django.db.models import F
from django.test import override_settings
from sqlalchemy import create_engine, text

from tcc import Pending, Refused, protocol
from tcc.django import DjangoBackend
from tests.support.django import django_database
from tests.support.django_bank import Account, Bank
from tests.support.ledger import call
from tests.support.races import at_once


def only_on(*kinds):
    return pytest.mark.parametrize("url", kinds, indirect=True)


def assert_broken(answer, bank, remedy):
    assert (answer.status, answer.json["code"]) == (500, "TransactionBroken")
    assert remedy in answer.json["message"]
    assert bank.balance() == 1000
    assert bank.try_once(bank.debit).status == 200  # The connection is still good.


@pytest.mark.parametrize("catches_errors", [False, True])
def test_racing_handlers_lose_no_update(bank, catches_errors):
    def debit(connection, branch):
        with suppress(*[DatabaseError] * catches_errors), transaction.atomic(bank.alias):
            bank.debit()

    wallet = bank.participant(debit)
    assert at_once(lambda _: call(wallet, "try", protocol.new_id()).status, range(12)) == [200] * 12
    assert bank.balance() == 1000 - 12 * 30


@only_on("postgresql", "mariadb")
def test_a_lost_connection_is_replaced(bank):
    runs = []

    def cut(connection):
        is_postgres = connection.vendor == "postgresql"
        bank.execute("SELECT pg_terminate_backend(pg_backend_pid())" if is_postgres else "KILL CONNECTION_ID()")

    def debit(connection, branch):
        bank.debit()
        runs.append(1)
        if len(runs) == 1:
            cut(connection)

    assert bank.try_once(debit).status == 200
    with suppress(DatabaseError):
        cut(connections[bank.alias])  # This time while it is idle.
    assert bank.try_once(debit).status == 200
    assert (bank.balance(), len(runs)) == (940, 3)


@pytest.mark.parametrize("way", ["orm", "thread", "sqlalchemy", "script"])
@only_on("sqlite")
def test_a_write_to_a_second_database_fails_even_if_it_is_caught(bank, other, way):
    engine = create_engine(f"sqlite:///{connections[other.alias].settings_dict['NAME']}")

    def through_sqlalchemy():
        with engine.begin() as connection:
            connection.execute(text("UPDATE accounts SET balance = 0"))

    write = {
        "orm": other.debit,
        "thread": lambda: asyncio.run(asyncio.to_thread(other.debit)),
        "sqlalchemy": through_sqlalchemy,
        "script": lambda: connections[other.alias].cursor().executescript("UPDATE accounts SET balance = 0"),
    }[way]

    def handler(connection, branch):
        bank.debit()
        assert other.balance() == 1000
        with suppress(Exception):
            write()

    assert_broken(bank.try_once(handler), bank, "external_effects=True")
    assert other.balance() == 1000
    assert bank.try_once(handler, external_effects=True).status == 200
    assert other.balance() != 1000
    engine.dispose()


ENDINGS = {
    "commit": lambda connection: transaction.commit(connection.alias),
    "rollback": lambda connection: transaction.rollback(connection.alias),
    "set_rollback": lambda connection: transaction.set_rollback(True, connection.alias),
    "close": lambda connection: connection.close(),
    "COMMIT": lambda connection: connection.cursor().execute("COMMIT"),
    "driver commit": lambda connection: connection.connection.commit(),
    "driver rollback": lambda connection: connection.connection.rollback(),
    "driver COMMIT": lambda connection: connection.connection.cursor().execute("COMMIT"),
    "caught error": lambda connection: Account.objects.using(connection.alias).create(id=1, balance=0),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_handler_cannot_end_its_transaction(bank, ending):
    def handler(connection, branch):
        bank.debit()
        with suppress(Exception):
            ENDINGS[ending](connection)

    assert_broken(bank.try_once(handler), bank, "handler")


@only_on("mariadb")
@pytest.mark.parametrize("way", ["statement", "callproc", "ddl"])
def test_mysql_writes_that_cannot_roll_back_are_stopped(bank, way):
    bank.execute("CREATE TABLE IF NOT EXISTS notes (n INT) ENGINE=MyISAM")
    bank.execute("CREATE PROCEDURE IF NOT EXISTS note() INSERT INTO notes VALUES (1)")

    def handler(connection, branch):
        bank.debit()
        if way == "callproc":
            connection.cursor().callproc("note")
        bank.execute("TRUNCATE notes" if way == "ddl" else "INSERT INTO notes VALUES (1)")

    assert_broken(bank.try_once(handler), bank, "TRUNCATE" if way == "ddl" else "ENGINE=InnoDB")


def test_a_call_inside_a_transaction_is_not_answered_as_done(bank):
    with transaction.atomic(bank.alias):
        answer = bank.try_once(bank.debit)
    assert_broken(answer, bank, "middleware")


def test_a_database_without_autocommit_is_not_answered_as_done(bank, url):
    with django_database(url, AUTOCOMMIT=False) as alias:
        wallet = bank.participant(bank.debit)
        wallet.backend.using = alias
        assert_broken(call(wallet, "try", protocol.new_id()), bank, "AUTOCOMMIT")


@pytest.mark.parametrize("error", [Refused("too late"), ValueError("a secret")])
def test_a_failing_on_commit_callback_does_not_hide_the_commit(bank, other, error, caplog):
    def fail():
        other.debit()
        raise error

    def handler(connection, branch):
        bank.debit()
        transaction.on_commit(fail, bank.alias)

    assert bank.try_once(handler).status == 200
    assert (bank.balance(), other.balance()) == (970, 970)
    assert "on_commit" in caplog.text
    assert "a secret" not in caplog.text


@only_on("sqlite")
def test_a_handler_reads_from_the_primary_whatever_the_router_says(bank, other):
    class Replicas:
        def db_for_read(self, model, **hints):
            return other.alias

        def db_for_write(self, model, **hints):
            return bank.alias

    def debit(connection, branch):
        account = Account.objects.get(id=1)
        account.balance -= 30
        account.save()

    with override_settings(DATABASE_ROUTERS=[Replicas()]):
        assert [bank.try_once(debit).status for _ in range(2)] == [200, 200]
        assert (bank.balance(), Account.objects.get(id=1).balance) == (940, 1000)


DEBITS = {
    "save": Bank.debit,
    "expression": lambda bank: bank.accounts.filter(id=1).update(balance=F("balance") - 30),
    "computed": lambda bank: bank.accounts.filter(id=1).update(balance=bank.balance() - 30),
    "entry": lambda bank: bank.accounts.create(balance=-30),
}


@pytest.mark.parametrize("way", DEBITS)
def test_a_debit_before_pending_is_not_repeated(bank, way):
    def handler(connection, branch):
        DEBITS[way](bank)
        raise Pending

    wallet, id = bank.participant(handler), protocol.new_id()
    answers = [call(wallet, "try", id) for _ in range(3)]
    assert [answer.status for answer in answers] == [202, 500, 500]
    assert "allow_repeats" in answers[1].json["message"]
    assert sum(account.balance for account in bank.accounts.all()) == 970


def test_a_pending_handler_may_repeat_writes_that_do_not_add_up(bank):
    def handler(connection, branch):
        bank.accounts.update_or_create(id=2, defaults={"balance": Decimal("19.90")})
        bank.accounts.get(id=1).save()
        with suppress(ValueError), transaction.atomic(bank.alias):
            bank.debit()
            raise ValueError
        raise Pending

    wallet, id = bank.participant(handler), protocol.new_id()
    assert [call(wallet, "try", id).status for _ in range(3)] == [202] * 3


@only_on("sqlite")
@pytest.mark.parametrize("ending", [" RETURNING id", ";", " OR 0 -- a comment"])
def test_an_update_in_plain_sql_runs_as_written(bank, ending):
    def handler(connection, branch):
        with connection.cursor() as cursor:
            cursor.execute(f'UPDATE "accounts" SET "balance" = %s WHERE "id" = %s{ending}', [5, 1])

    assert (bank.try_once(handler).status, bank.balance()) == (200, 5)


def test_a_database_error_is_logged_without_its_values(bank, caplog):
    number = 987_654_321
    bank.accounts.create(id=number, balance=0)
    answer = bank.try_once(lambda connection, branch: bank.accounts.create(id=number, balance=0))
    assert (answer.status, answer.json["code"]) == (500, "IntegrityError")
    assert any(code in caplog.text for code in ("SQLITE_CONSTRAINT", "23505", "1062"))
    assert str(number) not in caplog.text + answer.json["message"]


def test_a_wrong_argument_is_named():
    with pytest.raises(ValueError, match="using must be a key of DATABASES"):
        DjangoBackend("defualt")
    with pytest.raises(TypeError, match="serializable"):
        DjangoBackend(serializable="no")
