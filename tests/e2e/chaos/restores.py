"""The chaos run in which the store goes back to earlier copies, and `tcc reconcile --apply` clears up afterwards.

Foreign APIs and lost barrier rows are left out, because after a restore nobody can know what became of those.
"""

import asyncio
import json
import random
import re
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

import click
from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import OperationalError

from coordinator.store.sql import tables
from tests.e2e.chaos import audit
from tests.e2e.chaos.callers import OPTIONS, Balancer, Callers
from tests.e2e.chaos.cluster import running_cluster
from tests.e2e.chaos.counter import Counters
from tests.e2e.chaos.faults import Fault, Saboteur, draw_faults
from tests.e2e.chaos.run import BUG_MARKS, SETTLE_SECONDS, collect, load
from tests.e2e.chaos.transfers import MAY_NEED_A_PERSON, draw_transfers
from tests.support.processes import run_tcc, wait_until

TRANSFERS_PER_RESTORE = 2000
LOST_SECONDS = 2.5
WAYS = ("stop, and restore", "restore under load")
LEFT_OUT = (*MAY_NEED_A_PERSON, "lost hold", "lost action")
_UNFINISHED = "SELECT id, stuck FROM tcc_transactions WHERE owner IS NOT NULL"
# An id may run again if its lost run was undone.
_ONCE = re.compile(r"(try cancel |action compensate )*(?P<standing>try |try confirm |action )?")


class Restorer(Saboteur):
    async def _inflict(self, fault):
        if fault.target != "store":
            await super()._inflict(fault)
            return
        cluster, tables_ = self._cluster, tables.metadata.tables
        async with AsyncExitStack() as others:  # A process that wakes after the restore could send what nobody expects.
            for name in (*cluster.processes, "database"):
                await others.enter_async_context(self._turns[name])
            await self._execute(
                f"DROP TABLE IF EXISTS old_{one}; CREATE TABLE old_{one} AS TABLE {one}" for one in tables_
            )
            await asyncio.sleep(fault.seconds)
            stopped = cluster.coordinators if fault.kind == WAYS[0] else []
            await asyncio.gather(*(asyncio.to_thread(one.kill) for one in stopped))
            await asyncio.sleep(OPTIONS["call_timeout"] if stopped else 0)
            await self._execute(
                [f"TRUNCATE {', '.join(tables_)}", *(f"INSERT INTO {one} TABLE old_{one}" for one in tables_)]
            )
            await asyncio.gather(*(asyncio.to_thread(one.start) for one in stopped))
        self._turns["store"].release()

    async def _execute(self, statements):
        """In one transaction, which is repeated if it deadlocks with a coordinator's."""
        engine = create_engine(self._cluster.store_url, poolclass=NullPool, isolation_level="REPEATABLE READ")
        script = "; ".join(statements)

        def attempt():
            with suppress(OperationalError), engine.begin() as connection:
                return connection.exec_driver_sql(script)

        await asyncio.to_thread(wait_until, attempt, "the copy")


def run(seed, count, say=lambda line: None, other_faults=True):
    """Returns what is wrong, and counts of what happened."""
    transfers = [replace(one, undo=False) for one in draw_transfers(seed, count, LEFT_OUT)]
    restores = max(count // TRANSFERS_PER_RESTORE, len(WAYS))
    faults = [Fault(int(count * (at + 0.3) / restores), WAYS[at % 2], "store", LOST_SECONDS) for at in range(restores)]
    faults = sorted(faults + (draw_faults(seed, count) if other_faults else []), key=lambda fault: fault.before)
    with running_cluster("postgres") as cluster:
        client = Balancer([one.url for one in cluster.coordinators], cluster.token, seed)
        callers = Callers(client, [bank.url for bank in cluster.banks])
        asyncio.run(
            asyncio.wait_for(load(cluster, client, callers, transfers, faults, say, Restorer), 240 + count / 10)
        )
        _wait_for_the_end(cluster, count)
        say("tcc reconcile --apply")
        found = _reconcile(cluster, "--apply")
        _wait_for_the_end(cluster, count)
        found += _reconcile(cluster, "--apply", "--no-others")
        stuck = _wait_for_the_end(cluster, count)
        left = _reconcile(cluster)
        evidence, listed = collect(cluster, transfers, callers.answers), defaultdict(set)
        for one in left:
            listed[one["transaction_id"]].add(one["kind"])
        wrong = [
            f"not settled, or with no reason: {one}" for one in left if one["status"] != "person" or not one["reason"]
        ]
        wrong += _judge(evidence, listed, stuck)
        reversed_ = _reverse_by_hand(cluster, evidence, {*listed, *stuck})
        wrong += audit.books(collect(cluster, transfers, callers.answers))
        logs = {name: process.output for name, process in cluster.processes.items()}
    wrong += [f"{name} logged: {mark}" for name, log in logs.items() for mark in BUG_MARKS if mark in log]
    wrong += [f"{client.statuses[500]} replies had the status 500"] if client.statuses[500] else []
    counts = Counter(f"settled by {one['action']}" for one in found if one["status"] in ("settled", "settling"))
    counts.update(f"listed: {re.sub(r'[0-9]+', 'N', one['reason'])}" for one in left)
    forgotten = {entry.transfer for entry in evidence.journal} - evidence.states.keys()
    counts.update({"restores": restores, "transfers that the store forgot": len(forgotten), "stuck": len(stuck)})
    return wrong, counts + Counter(f"reversed by a person: {kind}" for kind in reversed_)


def _wait_for_the_end(cluster, count):
    """Returns the ids of the transactions that stay stuck."""
    engine, quiet_since = create_engine(cluster.store_url, poolclass=NullPool), time.monotonic()
    deadline = quiet_since + SETTLE_SECONDS + count / 100
    while True:
        with engine.connect() as connection:
            unfinished = dict(connection.exec_driver_sql(_UNFINISHED).all())
        now = time.monotonic()
        quiet_since = quiet_since if all(unfinished.values()) else now
        if not unfinished or now > min(quiet_since + 3 * OPTIONS["retry"]["max_interval"], deadline):
            return {id for id, is_stuck in unfinished.items() if is_stuck}
        time.sleep(0.2)


def _reconcile(cluster, *options):
    env = {"TCC_URL": cluster.coordinators[0].url, "TCC_TOKEN": cluster.token}
    done = run_tcc("reconcile", *(bank.url for bank in cluster.banks), "--json", *options, env=env)
    assert done.returncode in (0, 7), done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def _standing(evidence):
    """For each transfer and leg: what of it stands in the books. None if something was done twice."""
    effects = defaultdict(str)
    for entry in sorted(evidence.journal, key=lambda entry: entry.number):
        effects[entry.transfer, entry.branch] += f"{entry.operation} "
    for transfer in evidence.transfers:
        matches = {leg: _ONCE.fullmatch(effects[transfer.id, leg.name]) for leg in transfer.legs}
        yield transfer, {leg: match and (match["standing"] or "").strip() for leg, match in matches.items()}


def _judge(evidence, listed, stuck):
    told = {one.transfer for one in evidence.answers if one.outcome == "committed" and one.finished_at}
    for transfer, legs in _standing(evidence):
        id, effects, state = transfer.id, set(legs.values()), evidence.states.get(transfer.id)
        subject = f"{id} ({transfer.kind}, {state or 'forgotten'}) has {list(legs.values())}"
        is_whole, is_listed = effects in ({"action"}, {"try confirm"}), id in listed or id in stuck
        if None in effects:
            yield f"{subject}: something was done twice"
        elif not (is_whole or effects == {""} or is_listed):
            yield f"{subject}, and nobody is told"
        elif not is_whole and (id in told or state == "committed") and not is_listed:
            yield f"{subject}, although it was committed"
        elif state not in (None, "committed", "aborted") and id not in stuck:
            yield f"{subject}, and did not finish"
        elif id in stuck or "differs" in listed.get(id, ()):
            yield f"{subject}: the coordinator decided against its participants"


def _reverse_by_hand(cluster, evidence, listed):
    """A person takes back what stands of each listed transfer that is not whole. Returns their kinds."""
    counters, kinds = Counters([bank.url for bank in cluster.banks]), []
    for transfer, legs in _standing(evidence):
        if transfer.id in listed and set(legs.values()) not in ({"action"}, {"try confirm"}, {""}):
            kinds.append(transfer.kind)
            for leg in filter(legs.get, legs):
                counters.ask("cancel" if legs[leg] == "try" else "compensate", transfer, leg)
    return kinds


@click.command()
@click.option("--transfers", type=click.IntRange(100), default=20_000, show_default=True)
@click.option("--seed", type=int, default=lambda: random.randrange(10**6), help="Fixes the transfers and the faults.")
def restore(transfers, seed):
    """The same faults on PostgreSQL, while the store goes back to an earlier copy now and then."""
    click.echo(f"{transfers} transfers, seed {seed}")
    wrong, counts = run(seed, transfers, click.echo)
    for name, count in sorted(counts.items()):
        click.echo(f"{count:>8,}  {name}")
    if wrong:
        raise SystemExit("\n".join([*wrong[:30], f"{len(wrong)} findings with seed {seed}"]))
    click.echo("Nothing was done twice, all that was left is listed with its reason, and money is conserved.")
