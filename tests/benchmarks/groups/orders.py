"""Orders through a coordinator and two real services, as `tcc new` writes them, on PostgreSQL.

wrk posts TCC transactions from 32 callers. Each reserves and sells one unit in both services: of any of 1,000 SKUs, or
always of the same one. Each service has its own database and one process, and calls are signed. With `--against`, each
commit runs its own coordinator and its own scaffold.
"""

import contextlib
import subprocess
import sys
from functools import partial

import requests
import sqlalchemy as sa

from tests.benchmarks import systems
from tests.benchmarks.contenders import Contender, Witness
from tests.benchmarks.load import wrk
from tests.benchmarks.workloads import BRANCH_NAMES, ID, Workload, encode
from tests.support.ports import free_port
from tests.support.processes import TCC, Process, environment, wait_until

CALLERS = 32
SKUS = [f"sku-{number}" for number in range(1000)]
FRAMEWORKS = {"Flask": "flask", "FastAPI": "fastapi"}
SECRET = "a secret that only this benchmark uses"


def run(bench):
    coordinator = systems.serve(bench, secret=SECRET)
    for label, framework in FRAMEWORKS.items():
        services = [Service(bench, name, framework) for name in BRANCH_NAMES]
        for service in services:
            service.restock()
        yield from bench.rates(
            orders(f"Orders through {label}", coordinator, services, SKUS),
            orders(f"Orders through {label}, one SKU", coordinator, services, SKUS[:1]),
        )
        for service in services:
            service.process.kill()


def orders(name, coordinator, services, skus):
    def order(sku):
        lines = [{"name": one.name, "url": one.url, "payload": {"sku": sku, "quantity": 1}} for one in services]
        return encode({"id": ID, "wait": 60, "branches": lines})

    workload = Workload([order(sku) for sku in skus], calls=4)
    witnesses = [Witness(f"units were sold by {service.name}", service.sold) for service in services]
    return Contender(name, partial(wrk, coordinator.url, workload, CALLERS), witnesses)


class Service:
    def __init__(self, bench, name, framework):
        directory, port, database = bench.directory / framework / name, free_port(), bench.postgresql()
        variables = bench.code_variables | {"TCC_SECRET": SECRET}
        variables |= {f"{name.upper()}_PORT": port, f"{name.upper()}_DATABASE_URL": database}
        new = [*TCC, "new", directory, "--framework", framework]
        subprocess.run(new, env=environment(variables), cwd=bench.directory, check=True, stdout=subprocess.DEVNULL)
        self.process = Process([sys.executable, "-m", name], port=port, env=variables, cwd=directory)
        bench.callback(self.process.close)
        self.process.start(wait=False)
        self.name, self.url = name, f"{self.process.url}/{name}"
        self._engine = sa.create_engine(database, poolclass=sa.NullPool)

    def restock(self):
        self.process.wait_ready()
        wait_until(self._is_healthy, f"{self.name} to be healthy")
        with self._engine.begin() as connection:
            insert = sa.text("INSERT INTO items (sku, available, held, sold) VALUES (:sku, 10000000, 0, 0)")
            connection.execute(insert, [{"sku": sku} for sku in SKUS])

    def _is_healthy(self):
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"{self.process.url}/healthz", timeout=30).ok

    def sold(self):
        with self._engine.connect() as connection:
            return connection.scalar(sa.text("SELECT SUM(sold) FROM items"))
