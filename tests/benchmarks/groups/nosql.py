"""What the barrier adds to a participant's own work on Redis and on MongoDB.

The work is that of the group `barrier`: hold an item, then sell it. Unguarded, each step is as atomic as a careful
service would make it: on Redis a watched read and a MULTI, on MongoDB a transaction. Redis syncs every write to disk.
"""

import json
import random
from functools import partial

import pymongo
import redis

from tcc import Participant
from tests.benchmarks import systems
from tests.benchmarks.contenders import Contender, Witness
from tests.benchmarks.groups.barrier import ITEMS, labels, order_bodies, order_calls, try_and_confirm
from tests.support.nosql import mongodb_server, redis_server, start_replica_set

_CHANGES = {"try": {"held": 1}, "confirm": {"held": -1, "sold": 1}}


def run(bench):
    (mongodb_files := bench.directory / "mongodb").mkdir()
    redis_port = bench.start(redis_server(bench.directory, "--appendonly", "yes", "--appendfsync", "always")).port
    mongodb_port = bench.start(mongodb_server(mongodb_files, "--replSet", "test")).port
    keys, items = redis.Redis("127.0.0.1", redis_port), bench.start(start_replica_set(mongodb_port)).shop.items
    items.insert_many({"_id": number, "held": 0, "sold": 0} for number in range(ITEMS))
    sold = {
        "Redis": lambda: sum(int(keys.hget(f"item:{number}", "sold") or 0) for number in range(ITEMS)),
        "MongoDB": lambda: sum(item["sold"] for item in items.find()),
    }
    service = systems.python_callers(bench, services, redis_port, mongodb_port)
    for name, count in sold.items():
        witness = Witness("items were sold", count)
        guarded, bare = times = bench.latencies(
            *(Contender(label, partial(service.drive, label, 1), [witness]) for label in labels(name))
        )
        yield from (*times, guarded.over(bare, at_most=2))


def services(redis_port, mongodb_port):
    return dict(
        zip((*labels("Redis"), *labels("MongoDB")), (*_redis(redis_port), *_mongodb(mongodb_port)), strict=True)
    )


def _redis(port):
    client = redis.Redis("127.0.0.1", port)

    def work(session, operation, order, before_writes=lambda: None):
        session.hget(key := f"item:{order['item']}", "held")
        before_writes()
        for field, change in _CHANGES[operation].items():
            session.hincrby(key, field, change)

    def bare(operation, order):
        client.transaction(lambda pipe: work(pipe, operation, order, pipe.multi), f"item:{order['item']}")

    return _both(client, work, bare)


def _mongodb(port):
    client = pymongo.MongoClient("127.0.0.1", port)

    def work(session, operation, order):
        client.shop.items.update_one({"_id": order["item"]}, {"$inc": _CHANGES[operation]}, session=session)

    def bare(operation, order):
        with client.start_session() as session:
            session.with_transaction(lambda session: work(session, operation, order))

    return _both(client.shop, work, bare)


def _both(database, work, bare_step):
    stock, bodies = Participant("stock", database), order_bodies()
    stock.try_(lambda session, branch: work(session, "try", branch.payload))
    stock.confirm(lambda session, branch: work(session, "confirm", branch.payload))
    stock.create_tables()

    def bare():
        body = random.choice(bodies)
        for operation in _CHANGES:
            bare_step(operation, json.loads(body))

    return partial(try_and_confirm, stock, order_calls(bodies)), bare
