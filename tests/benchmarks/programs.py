"""Users' programs, for `Callers`."""

import random

from coordinator import Coordinator, Saga
from tcc import AsyncClient, Branch, Client
from tests.benchmarks.workloads import VARIANTS, branches, payload


def clients(url, participants):
    client, async_client, choose = Client(url), AsyncClient(url), _branch_chooser(participants)

    async def run_async():
        await async_client.run(choose())

    async def open_async():
        async with async_client.transaction() as transaction:
            for branch in choose():
                await transaction.try_(branch.name, branch.url, branch.payload)

    return {"blocking": lambda: client.run(choose()), "async": run_async, "open": open_async}


def in_process(database, participants):
    coordinator, choose = Coordinator(database), _branch_chooser(participants)
    return {"tcc": lambda: coordinator.run(choose())}


def local_saga(database):
    coordinator, saga, orders = Coordinator(database), Saga("order"), [payload() for _ in range(VARIANTS)]
    for name in ("reserve", "charge", "ship"):
        saga.step(lambda _: {"held": 1}, undo=lambda _: None, name=name)
    coordinator.register(saga)
    return {"saga": lambda: coordinator.saga(saga, random.choice(orders))}


def _branch_chooser(participants):
    variants = [[Branch(**branch) for branch in branches(participants)] for _ in range(VARIANTS)]
    return lambda: random.choice(variants)
