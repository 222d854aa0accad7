"""What the barrier adds to a participant's own work, on each database.

One caller holds an item and then sells it: two local transactions of one `UPDATE` each, through a SQLAlchemy session.
They run bare, and as a try and a confirm through `Participant.handle`, with no HTTP. SQLite is in WAL mode, where
commits are cheapest and the barrier's share is largest.
"""

import json
import random
import time
from functools import partial

import sqlalchemy as sa
from sqlalchemy.orm import sessionmaker

from tcc import Participant
from tcc.protocol import call_headers, format_time, new_id
from tests.benchmarks import systems
from tests.benchmarks.contenders import Contender, Witness
from tests.benchmarks.figures import WrongResult
from tests.benchmarks.workloads import encode, payload

ITEMS = 1000
ORDERS_PREPARED = 50

_items = sa.Table(
    "items",
    sa.MetaData(),
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    *(sa.Column(name, sa.Integer, nullable=False, default=0) for name in ("held", "sold")),
)
_item = sa.update(_items).where(_items.c.id == sa.bindparam("item"))
_STATEMENTS = {
    "try": _item.values(held=_items.c.held + 1),
    "confirm": _item.values(held=_items.c.held - 1, sold=_items.c.sold + 1),
}


def run(bench):
    databases = bench.databases()
    service = systems.python_callers(bench, services, databases)
    for name, url in databases.items():
        sold = sa.select(sa.func.sum(_items.c.sold))
        witness = Witness("items were sold", partial(systems.Store(url).scalar, sold))
        guarded, bare = times = bench.latencies(
            *(Contender(label, partial(service.drive, label, 1), [witness]) for label in labels(name))
        )
        yield from (*times, guarded.over(bare, at_most=2))


def services(databases):
    return {
        label: function
        for name, url in databases.items()
        for label, function in zip(labels(name), _service(url), strict=True)
    }


def labels(database):
    return f"Guarded on {database}", f"Bare on {database}"


def order_bodies():
    return [encode(payload() | {"item": number}) for number in range(ITEMS)]


def order_calls(bodies):
    """Making ids and headers is the coordinator's work. It is done for many orders at once, outside the median."""
    while True:
        started = format_time(time.time())
        ids = [new_id() for _ in range(ORDERS_PREPARED)]
        headers = [{name: call_headers(id, id, "stock", name, started) for name in _STATEMENTS} for id in ids]
        yield from zip(headers, random.choices(bodies, k=ORDERS_PREPARED), strict=True)


def try_and_confirm(stock, orders):
    calls, body = next(orders)
    for operation, headers in calls.items():
        status, _, reply = stock.handle(operation, headers, body)
        if status != 200:
            raise WrongResult(f"{operation} answered {status} {reply}")


def _service(url):
    engine = sa.create_engine(url)
    with engine.begin() as connection:
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        _items.create(connection)
        connection.execute(sa.insert(_items), [{"id": number} for number in range(ITEMS)])
    sessions = sessionmaker(engine)
    stock = Participant("stock", sessions)
    stock.try_(lambda session, branch: _work(session, "try", branch.payload))
    stock.confirm(lambda session, branch: _work(session, "confirm", branch.payload))
    stock.create_tables()
    bodies = order_bodies()

    def bare():
        body = random.choice(bodies)
        for operation in _STATEMENTS:
            with sessions.begin() as session:
                _work(session, operation, json.loads(body))

    return partial(try_and_confirm, stock, order_calls(bodies)), bare


def _work(session, operation, order):
    return {"changed": session.execute(_STATEMENTS[operation], {"item": order["item"]}).rowcount}
