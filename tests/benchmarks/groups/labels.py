"""What a team's token, labels and encryption cost, and how long a search by label takes in a large store.

Two-branch TCC with 64 callers. Each transaction has three labels: one of a million customers, an order of its own, and
one of three regions. The searches go through the API, over finished transactions that have such labels and a team.
"""

import random
import time
from dataclasses import replace

import requests

from coordinator.store.tags import TEAM, label_tag, tag
from tests.benchmarks import fill, systems, workloads
from tests.benchmarks.figures import Figure, WrongResult

ADMIN, KEY = "an-admin-token", "a key of sixteen or more"
BODIES = 40_000  # So many that labels hardly repeat within a turn.
ORDERS_PER_CUSTOMER = 10
SEARCHES = 21


def run(bench):
    yield from throughput(bench)
    database = bench.chosen_database()
    fill.fill(database, bench.options.rows, "committed", bench.participants().urls, tags=tags_for(bench.options.rows))
    yield from searches(bench, database)


def throughput(bench):
    participants = bench.participants()
    request = {"id": workloads.ID, "wait": 60, "branches": workloads.branches(participants.urls)}
    plain = replace(workloads.tcc(participants.urls), bodies=[workloads.encode(request)] * BODIES)
    bodies = [workloads.encode(request | {"labels": _labels(number, 1_000_000)}) for number in range(BODIES)]

    def labelled(name, **settings):
        server = systems.serve(bench, bench.chosen_database(), token=ADMIN, **settings)
        workload = replace(plain, bodies=bodies, token=_team_token(server))
        return server.under_wrk(name, workload, participants)

    bare, with_labels, encrypted = rates = bench.rates(
        systems.serve(bench, bench.chosen_database()).under_wrk("Plain", plain, participants),
        labelled("A team's token and three labels"),
        labelled("The same, encrypted", encryption_key=KEY),
    )
    yield from (*rates, with_labels.over(bare, at_least=0.9), encrypted.over(with_labels, at_least=0.9))


def tags_for(rows):
    def tags(number):
        labels = _labels(number, rows // ORDERS_PER_CUSTOMER)
        return [tag(TEAM, "shop"), *map(label_tag, labels, labels.values())]

    return tags


def searches(bench, database):
    server, rows = systems.serve(bench, database), bench.options.rows
    customers = rows // ORDERS_PER_CUSTOMER
    kinds = {
        "One customer": (ORDERS_PER_CUSTOMER, lambda n: [f"customer:{n % customers}"]),
        "A common label": (100, lambda n: [f"region:{n % 3}"]),
        "A common and a rare label": (1, lambda n: [f"region:{n % 3}", f"order:{n}"]),
        "No match": (0, lambda n: [f"customer:absent-{n}"]),
    }
    with requests.Session() as session:
        for name, (expected, labels) in kinds.items():
            samples = []
            for number in random.sample(range(rows), SEARCHES):
                began = time.perf_counter()
                page = session.get(f"{server.url}/v1/transactions", params={"label": labels(number)}, timeout=60)
                samples.append((time.perf_counter() - began) * 1000)
                if (found := len(page.json()["transactions"])) != expected:
                    raise WrongResult(f"{labels(number)} found {found}, not {expected}")
            yield Figure(f"{name}, in {rows:,} rows", "ms", samples, at_most=50)


def _labels(number, customers):
    customer = number * 7919 % customers  # A prime scatters one customer's orders over the whole store.
    return {"customer": str(customer), "order": str(number), "region": str(number % 3)}


def _team_token(server):
    wanted = {"name": "checkout", "role": "caller", "team": "shop", "allow_hosts": ["127.0.0.1"]}
    return server.process.client.request("POST", "/v1/tokens", wanted)["token"]
