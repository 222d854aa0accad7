"""Redis must not forget an answered call, and MongoDB must neither repeat a debit nor let a limit be passed."""

import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import redis

from tcc import Participant, Pending, Refused, protocol, redis_durability
from tcc.barrier.redis import RedisBackend
from tcc.dbapi import retries
from tests.support.ledger import call
from tests.support.races import PATIENCE, at_once
from tests.support.redis_servers import RedisServer


def action_of(database, handler, **options):
    participant = Participant("wallet", database, **options)
    participant.action(lambda session, branch: handler(session) and None)
    return lambda id="order-1": call(participant, "action", id)


def debit_on(server, **options):
    return action_of(RedisBackend(redis.Redis(port=server.port, host="127.0.0.1"), **options), debit)


def debit(session):
    session.decrby("balance", 10)


def test_a_redis_that_can_forget_takes_an_explicit_word():
    with RedisServer(appendonly="no") as server:
        answer = debit_on(server)()
        assert (answer.status, server.ask("GET", "balance")) == (500, None)
        assert "appendonly yes" in answer.json["message"] and "durable=False" in answer.json["message"]
        assert (debit_on(server, durable=False)().status, server.ask("GET", "balance")) == (200, b"-10")


def test_a_redis_is_examined_again_on_a_new_connection():
    with RedisServer() as server:
        act = debit_on(server)
        assert act("a").status == 200
        server.ask("CONFIG", "SET", "appendonly", "no")
        server.ask("CLIENT", "KILL", "TYPE", "normal")
        assert act("b").status == 500


def test_neither_a_call_nor_its_replay_is_done_before_the_replica_has_it(monkeypatch):
    monkeypatch.setattr(redis_durability, "WAIT_MILLISECONDS", 50)
    monkeypatch.setattr(retries, "MAX_FAILURES", 2)
    with RedisServer() as primary, RedisServer() as replica:
        assert debit_on(primary, replicas=1)().status == 503
        replica.follow(primary).signal(signal.SIGSTOP)
        act = debit_on(primary)
        assert [act().status, debit_on(primary)().status] == [503, 503]
        replica.signal(signal.SIGCONT)
        monkeypatch.undo()
        assert (act().status, replica.ask("GET", "balance")) == (200, b"-10")


@pytest.mark.parametrize("options", [{"durable": "no"}, {"replicas": -1}, {"replicas": 1, "durable": False}])
def test_a_wrong_redis_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        RedisBackend(redis.Redis("127.0.0.1"), **options)


@pytest.fixture
def bank(mongodb_client):
    database = mongodb_client[protocol.new_id()]
    database.accounts.insert_many([{"_id": 1, "name": "a", "balance": 100}, {"_id": 2, "name": "b", "balance": 100}])
    database.create_collection("log")
    return database


def read_and_set(bank, wanted):
    account = bank.accounts.find_one(wanted)
    return bank.accounts.update_one({"_id": account["_id"]}, {"$set": {"balance": account["balance"] - 10}})


def read_and_replace(bank):
    account = bank.accounts.find_one({"name": "a"})
    return bank.accounts.replace_one({"name": "a"}, account | {"balance": account["balance"] - 10})


LESS = {"$inc": {"balance": -10}}
ADDING_UP = {
    "$inc": lambda bank: bank.accounts.update_one({"_id": 1}, LESS | {"$set": {"at": datetime.now(UTC)}}),
    "find and $inc": lambda bank: bank.accounts.find_one_and_update({"_id": 1}, LESS),
    "pipeline": lambda bank: bank.accounts.update_one({"_id": 1}, [{"$set": {"balance": {"$add": ["$balance", -10]}}}]),
    "read and $set": lambda bank: read_and_set(bank, {"name": "a"}),
    "read and replace": read_and_replace,
    "insert": lambda bank: bank.log.insert_many([{"amount": -10, "at": datetime.now(UTC)}]),
}
HARMLESS = {
    "conditional": lambda bank: bank.accounts.update_one({"_id": 1, "paid": None}, LESS | {"$set": {"paid": True}}),
    "$set": lambda bank: bank.accounts.update_one({"_id": 1}, {"$set": {"balance": 90, "at": datetime.now(UTC)}}),
    "upsert": lambda bank: bank.log.update_one({"_id": 1}, {"$setOnInsert": {"amount": -10}}, upsert=True),
}


@pytest.mark.parametrize("write", ADDING_UP | HARMLESS)
def test_a_mongodb_debit_before_pending_is_made_once(bank, write):
    def handler(session):
        (ADDING_UP | HARMLESS)[write](bank)
        raise Pending

    act = action_of(bank, handler)
    assert [act().status, act().status] == [202, 500 if write in ADDING_UP else 202]
    assert bank.accounts.find_one({"_id": 1})["balance"] + sum(entry["amount"] for entry in bank.log.find()) == 90


def overlapping(bank, first_half, second_half, **options):
    """Two calls that both run their first half before either goes on. Returns their statuses, and the runs."""
    both, runs = threading.Barrier(2), itertools.count()
    own = threading.local()

    def handler(session):
        found = first_half(own.number)
        if next(runs) < 2:
            both.wait(PATIENCE)
        return second_half(own.number, found)

    def act_as(number):
        own.number = number
        return act(f"order-{number}").status

    act = action_of(bank, handler, **options)
    return sorted(at_once(act_as, (1, 2))), next(runs)


TOTALS = {
    "find": lambda bank: sum(account["balance"] for account in bank.accounts.find()),
    "find_one": lambda bank: sum(bank.accounts.find_one({"_id": id})["balance"] for id in (1, 2)),
    "count": lambda bank: 100 * bank.accounts.count_documents({"balance": 100}),
    "absence": lambda bank: 0 if bank.accounts.find_one({"balance": {"$lt": 0}}) else 200,
}


@pytest.mark.parametrize(("total", "serializable"), [*((total, True) for total in TOTALS), ("find", False)])
def test_a_limit_across_mongodb_documents_holds(bank, total, serializable):
    def withdraw(number, found):
        if found < 150:
            raise Refused
        bank.accounts.update_one({"_id": number}, {"$inc": {"balance": -150}})

    statuses, _ = overlapping(bank, lambda _: TOTALS[total](bank), withdraw, serializable=serializable)
    assert statuses == [200, 409 if serializable else 200]


def test_mongodb_handlers_that_write_what_they_read_do_not_conflict(bank):
    assert overlapping(bank, lambda number: read_and_set(bank, {"_id": number}), lambda *_: None) == ([200, 200], 2)


def test_a_slow_mongodb_reader_is_not_starved_by_quick_ones(bank):
    quick = action_of(bank, lambda session: bank.accounts.count_documents({}))
    slow = action_of(bank, lambda session: [bank.accounts.count_documents({}), time.sleep(0.1)])
    finished = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        stream = pool.submit(lambda: {quick(protocol.new_id()).status for _ in iter(finished.is_set, True)})
        status = slow().status
        finished.set()
    assert {status, *stream.result()} == {200}
