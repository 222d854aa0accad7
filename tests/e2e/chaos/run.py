"""One run: transfers under faults, a quiet time in which a person settles what is rightly stuck, and the evidence."""

import asyncio
import contextlib
import math
import time
from collections import Counter, deque
from dataclasses import dataclass

import requests
from sqlalchemy import text

from tests.e2e.chaos.audit import Account, Entry, Evidence, audit
from tests.e2e.chaos.callers import Balancer, Callers
from tests.e2e.chaos.cluster import running_cluster
from tests.e2e.chaos.counter import Counters
from tests.e2e.chaos.faults import Saboteur, draw_faults
from tests.e2e.chaos.person import Person
from tests.e2e.chaos.transfers import draw_transfers
from tests.support.galera import Galera
from tests.support.stored import has_work, stored_locks, stored_rows

CALLERS = 48
GALERA_CALLERS = 12  # Its three nodes apply every write on this one machine. With more, the banks' calls time out.
SETTLE_SECONDS = 45
# Lines that a coordinator logs only for a bug of its own.
BUG_MARKS = ("cannot be processed", "failed inside the coordinator")
LOSS_MARK = "the store has lost writes"  # True only after a restore.


@dataclass
class Report:
    evidence: Evidence
    findings: list[str]
    faults: list
    statuses: Counter  # Of the coordinators' replies.
    logs: dict[str, str]
    acts: Counter  # The requests by which the person settled stuck work.
    lost_rows: int


def run(seed, count, time_limit, say=lambda line: None, database="postgres"):
    """The seed fixes the transfers and the faults. How they interleave is left to the machine."""
    transfers, faults = draw_transfers(seed, count), draw_faults(seed, count)
    with running_cluster(database) as cluster:
        client = Balancer([coordinator.url for coordinator in cluster.coordinators], cluster.token, seed)
        bank_urls = [bank.url for bank in cluster.banks]
        callers, person = Callers(client, bank_urls), Person(client, Counters(bank_urls), transfers)
        findings = []
        try:
            asyncio.run(asyncio.wait_for(load(cluster, client, callers, transfers, faults, say), time_limit))
        except TimeoutError:
            findings.append(f"the transfers were not made within {time_limit:g} s")
            cluster.database.start()
        else:
            say("waiting for everything to finish")
            asyncio.run(_settle(cluster, client, person, SETTLE_SECONDS + count / 100))
            findings += [f"{name} ended by itself" for name, one in cluster.processes.items() if not one.running]
        evidence = collect(cluster, transfers, callers.answers)
        logs = {name: process.output for name, process in cluster.processes.items()}
    marks = (*BUG_MARKS, LOSS_MARK)
    findings += [f"{name} logged: {mark}" for name, log in logs.items() for mark in marks if mark in log]
    findings += [f"{client.statuses[500]} replies had the status 500"] if client.statuses[500] else []
    findings += sorted(person.findings) + audit(evidence)
    return Report(evidence, findings, faults, client.statuses, logs, person.acts, callers.lost_rows)


async def load(cluster, client, callers, transfers, faults, say, new_saboteur=Saboteur):
    places = asyncio.Semaphore(GALERA_CALLERS if isinstance(cluster.database, Galera) else CALLERS)
    due, started = deque(faults), time.monotonic()
    async with client, asyncio.TaskGroup() as tasks:
        saboteur = new_saboteur(cluster, tasks)
        for number, transfer in enumerate(transfers):
            await places.acquire()
            while due and due[0].before <= number:
                await saboteur.begin(fault := due.popleft())
                say(f"{time.monotonic() - started:5.0f} s {number:7} transfers   {fault}")
            tasks.create_task(callers.make(transfer)).add_done_callback(lambda _: places.release())


async def _settle(cluster, client, person, seconds):
    """Ends when everything has finished, or after the seconds. The audit names what is left.

    The person's first round meets all that the load has left, and takes long on a slow machine. It does not count.
    """
    deadline = math.inf
    async with client:
        while has_work(cluster.store_url) and time.monotonic() < deadline:
            with contextlib.suppress(requests.RequestException):  # A bank's first connection after a crash is dead.
                await person.make_round()
            deadline = min(deadline, time.monotonic() + seconds)
            await asyncio.sleep(0.2)


def collect(cluster, transfers, answers):
    stored, locks = stored_rows(cluster.store_url), stored_locks(cluster.store_url)
    states = {row.id: row.state for row in stored}
    undone = {row.id for row in stored if f"undo-{row.run}" in states}
    accounts, journal = [], []
    for bank, ledger in enumerate(cluster.ledgers):
        accounts += [Account(bank, *row) for row in _rows(ledger, text("SELECT * FROM accounts"))]
        journal += [Entry(bank, *row) for row in _rows(ledger, text("SELECT * FROM journal"))]
    return Evidence(transfers, answers, states, undone, locks, accounts, journal)


def _rows(engine, query):
    with engine.connect() as connection:
        return connection.execute(query).all()
