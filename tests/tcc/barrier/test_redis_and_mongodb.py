"""What Redis and MongoDB handlers are promised beyond the contract, with the programs of their manual page."""

import re

import flask
import pymongo
import pytest
import redis

from tcc import Branch, Participant, Pending, protocol
from tcc.barrier.redis import RedisBackend
from tests.support.ledger import call
from tests.support.nosql import mongodb_server, redis_server
from tests.support.processes import ROOT, run_tcc
from tests.support.races import at_once
from tests.support.wsgi import serving

REDIS_PAGE, MONGODB_PAGE = re.findall(
    r"```python\n(.*?)\n```", (ROOT / "docs/redis-and-mongodb.md").read_text(), re.DOTALL
)
ONE = b'{"sku": "A1", "quantity": 1}'


class RedisShop:
    def __init__(self, client):
        self.client = client

    def participant(self):
        exec(REDIS_PAGE.replace("redis.Redis()", "given"), names := {"given": self.client})
        return names["stock"]

    def restock(self, count):
        self.client.hset("stock:A1", mapping={"available": count, "held": 0, "sold": 0})

    def item(self):
        return {name.decode(): int(count) for name, count in self.client.hgetall("stock:A1").items()}


class MongoShop:
    def __init__(self, client):
        self.database = client[protocol.new_id()]

    def participant(self):
        exec(MONGODB_PAGE.replace('pymongo.MongoClient()["shop"]', "given"), names := {"given": self.database})
        return names["stock"]

    def restock(self, count):
        self.database.items.replace_one({"_id": "A1"}, {"available": count, "held": 0, "sold": 0}, upsert=True)

    def item(self):
        return self.database.items.find_one({"_id": "A1"}, {"_id": False})


@pytest.fixture(params=["redis", "mongodb"])
def shop(request):
    return {"redis": RedisShop, "mongodb": MongoShop}[request.param](request.getfixturevalue(f"{request.param}_client"))


def test_racing_orders_never_oversell(shop):
    stock = shop.participant()
    shop.restock(25)

    statuses = at_once(lambda number: call(stock, "try", f"order-{number}", ONE).status, range(40))

    assert (statuses.count(200), statuses.count(409)) == (25, 15)
    assert shop.item() == {"available": 0, "held": 25, "sold": 0}


def test_calls_that_race_in_different_processes_have_one_effect(shop):
    processes = [shop.participant() for _ in range(4)]
    shop.restock(100)

    for number in range(20):
        calls = list(zip(processes, ("try", "cancel", "try", "cancel"), strict=True))
        answers = at_once(lambda one, id=f"order-{number}": call(*one, id, ONE).status, calls)
        assert answers[1] == answers[3] == 200

    assert shop.item() == {"available": 100, "held": 0, "sold": 0}


def test_passes_the_checker(shop):
    app = flask.Flask("shop")
    app.register_blueprint(shop.participant().blueprint(), url_prefix="/stock")
    app.get("/item")(shop.item)
    shop.restock(500)

    with serving(app) as url:
        result = run_tcc("check", f"{url}/stock", "--probe", f"{url}/item", "--confirm", "--payload", ONE.decode())

    assert result.returncode == 0, result.stdout


@pytest.mark.long
def test_survives_the_faults_of_explore(shop, tcc_explore):
    stock = shop.participant()

    def scenario(coordinator):
        shop.restock(1)
        coordinator.mount("http://stock", stock)
        return coordinator.submit([Branch("stock", "http://stock", {"sku": "A1", "quantity": 1})]).id

    def invariant(coordinator):
        [order] = coordinator.list()
        assert shop.item() == {"available": int(order.aborted), "held": 0, "sold": int(order.committed)}

    assert tcc_explore(scenario, invariant) > 10


def action_of(database, handler):
    participant = Participant("wallet", database)
    participant.action(handler)
    return lambda: call(participant, "action", "order-1")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda session, client: client.decrby("balance", 1), "must use its session"),
        (lambda session, client: client.pipeline(), "must use its session"),
        (lambda session, client: session.decrby("other", 1) < 0, "not known until the commit"),
        (lambda session, client: session.get("balance"), "would miss the handler's own write"),
        (lambda session, client: session.keys(), "only read and write named keys"),
        (lambda session, client: session.eval("return 1", 1, "balance"), "only read and write named keys"),
    ],
)
def test_redis_handler_that_would_lose_its_atomicity_fails_with_nothing_written(redis_client, mistake, words):
    redis_client.set("balance", 100)

    answer = action_of(
        redis_client, lambda session, _: [session.decrby("balance", 10), mistake(session, redis_client)]
    )()

    assert (answer.status, redis_client.get("balance")) == (500, b"100")
    assert words in answer.json["message"]


def test_redis_write_that_fails_halfway_is_not_repeated_and_says_what_to_do(redis_client):
    redis_client.mset({"balance": 100, "log": "not a list"})

    def debit(session, branch):
        session.decrby("balance", 10)
        session.rpush("log", "debit")

    act = action_of(redis_client, debit)
    answers = [act(), act()]
    assert ([answer.status for answer in answers], redis_client.get("balance")) == ([500, 500], b"90")

    redis_client.set("balance", 100)
    redis_client.delete("log", re.search("delete the key '(.*)'", answers[1].json["message"])[1])
    assert (act().status, redis_client.get("balance")) == (200, b"90")


def test_redis_debit_before_pending_is_not_repeated(redis_client):
    def debit(session, branch):
        session.decrby("balance", 10)
        raise Pending

    act = action_of(redis_client, debit)

    assert ([act().status, act().status], redis_client.get("balance")) == ([202, 500], b"-10")


def test_redis_handler_that_loses_its_connection_runs_again_on_fresh_reads(redis_client, redis_port):
    seen, other = [], redis.Redis("127.0.0.1", redis_port)
    redis_client.set("balance", 100)

    def debit(session, branch):
        seen.append(balance := int(session.get("balance")))
        if len(seen) == 1:
            other.client_kill_filter(_type="normal", skipme=True)
            other.set("balance", 50)
        session.set("balance", balance - 10)

    assert (action_of(redis_client, debit)().status, seen, other.get("balance")) == (200, [100, 50], b"40")


def test_redis_that_evicts_any_key_is_refused(tmp_path):
    with redis_server(tmp_path, "--maxmemory", "50mb", "--maxmemory-policy", "allkeys-lru") as server:
        answer = action_of(redis.Redis("127.0.0.1", server.port), lambda *_: None)()

    assert (answer.status, "noeviction" in answer.json["message"]) == (500, True)


@pytest.mark.parametrize("mistake", ["commit", "other client"])
def test_mongodb_handler_cannot_write_around_its_transaction(mongodb_client, mistake):
    database = mongodb_client[protocol.new_id()]
    other = pymongo.MongoClient(*mongodb_client.address, directConnection=True)[database.name]

    def debit(session, branch):
        database.debits.insert_one({})
        session.commit_transaction() if mistake == "commit" else other.debits.insert_one({})

    assert (action_of(database, debit)().status, database.debits.count_documents({})) == (500, 0)


def test_mongodb_with_no_replica_set_is_refused(tmp_path):
    with mongodb_server(tmp_path) as server, pymongo.MongoClient("127.0.0.1", server.port) as client:
        answer = action_of(client.shop, lambda *_: None)()

    assert (answer.status, "--replSet" in answer.json["message"]) == (500, True)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Participant("a", pymongo.MongoClient(connect=False)), r'such as client\["shop"\]'),
        (lambda: Participant("a", redis.asyncio.Redis()), "blocking redis.Redis"),
        (lambda: Participant("a", redis.Redis(), serializable=False), "has no option"),
        (lambda: RedisBackend("redis://127.0.0.1"), "not builtins.str"),
    ],
)
def test_wrong_client_is_refused_at_once(make, words):
    with pytest.raises(TypeError, match=words):
        make()
