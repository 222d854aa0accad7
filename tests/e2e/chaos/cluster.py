"""The processes of a run, all on loopback: the database, three coordinators and three banks."""

import secrets
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Engine, NullPool, create_engine

from tests.e2e.chaos import bank
from tests.e2e.chaos.redis_stores import OneRedis, RedisBesideLedgers, ShardedRedis
from tests.e2e.chaos.transfers import BANKS
from tests.support.databases import DatabaseServer, PostgresServer
from tests.support.galera import Galera
from tests.support.patroni import Patroni
from tests.support.pgbouncer import PgBouncer
from tests.support.ports import free_port
from tests.support.processes import ROOT, CoordinatorProcess, Process
from tests.support.replicated import ReplicatedDatabase

COORDINATORS = 3


class PooledPostgres(PgBouncer):
    """PostgreSQL behind PgBouncer. A crash takes the server, and a restart the pooler."""

    def __init__(self):
        # A bank's pool has up to 64 connections, and a parent branch keeps its own while it waits for its child.
        super().__init__(PostgresServer(durable=True), max_client_conn=400, default_pool_size=64, server_login_retry=1)

    def __exit__(self, *_):
        super().stop(crash=True)
        super().__exit__()
        self.server.__exit__()

    def start(self):
        self.server.start()
        super().start()

    def stop(self, crash=False):
        (self.server if crash else super()).stop(crash)


# On a cluster, a crash or a restart takes the node in use.
DATABASES = {
    "postgres": partial(PostgresServer, durable=True),
    "pgbouncer": PooledPostgres,
    "patroni": Patroni,
    "galera": partial(Galera, durable=True),
    "galera-spread": partial(Galera, durable=True, spread=True),
    "redis": OneRedis,
    "redis-cluster": ShardedRedis,
    "valkey-cluster": partial(ShardedRedis, program="valkey-server"),
}


@dataclass
class Cluster:
    database: DatabaseServer | ReplicatedDatabase | RedisBesideLedgers
    store_url: str
    ledgers: list[Engine]
    coordinators: list[CoordinatorProcess]
    banks: list[Process]
    token: str

    @property
    def processes(self):
        return {f"coordinator {number}": one for number, one in enumerate(self.coordinators)} | {
            f"bank {number}": one for number, one in enumerate(self.banks)
        }


@contextmanager
def running_cluster(database_name):
    with DATABASES[database_name]() as database:
        cluster = _arrange(database)
        try:
            for process in cluster.processes.values():
                process.start(wait=False)
            for process in cluster.processes.values():
                process.wait_ready()
            yield cluster
        finally:
            for process in cluster.processes.values():
                process.close()


def _arrange(database):
    token, secret = secrets.token_hex(), secrets.token_hex()
    store_url = database.new_store() if isinstance(database, RedisBesideLedgers) else database.new_database()
    ledger_urls = [database.new_database() for _ in range(BANKS)]
    ledgers = [create_engine(url, poolclass=NullPool) for url in ledger_urls]
    for ledger in ledgers:
        bank.open_accounts(ledger)
    ports = [free_port() for _ in ledgers]
    settings = {"token": token, "secret": secret, "allow_hosts": ",".join(f"127.0.0.1:{port}" for port in ports)}
    coordinators = [CoordinatorProcess(store_url, **settings) for _ in range(COORDINATORS)]
    # As the manual advises: serializable handlers on several Galera nodes defeat each other too often.
    isolation = {"BANK_OWN_ISOLATION": "1"} if isinstance(database, Galera) and database.spread else {}
    banks = [
        Process(
            [sys.executable, "-m", bank.__name__, url, port],
            port=port,
            env={"TCC_URL": coordinator.url, "TCC_TOKEN": token, "TCC_SECRET": secret} | isolation,
            cwd=ROOT,
        )
        for url, port, coordinator in zip(ledger_urls, ports, coordinators, strict=True)
    ]
    return Cluster(database, store_url, ledgers, coordinators, banks, token)
