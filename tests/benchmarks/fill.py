"""Fills a store quickly: the real rules play a few transactions, whose rows are copied under new ids and times."""

import random
import re
import time
from itertools import islice

from msgspec import Raw

from coordinator.core.events import Replied
from coordinator.core.model import Branch, Plan, Progress, Transaction
from coordinator.core.waits import NO_CALLS
from coordinator.engine.write_builder import WriteBuilder
from coordinator.modes import LONG_SAGA, rules_for
from coordinator.store.records import Layout
from coordinator.store.sql.schema import migrate
from coordinator.store.sql.store import SqlStore
from coordinator.store.values import NEVER, Saved, Write, join_tags
from tests.benchmarks.workloads import BRANCH_NAMES, encode, payload
from tests.support.replies import answered

# The statuses with which the two participants answer the tries, and then the second phase.
KINDS = {
    "committed": [(200, 200), (200, 200)],
    "aborted": [(200, 409), (200, 200)],
    "committing": [(200, 200), (503, 503)],
    "stuck": [(200, 200), (200, 404)],
}
VARIANTS = 32
BATCH_ROWS = 2000

_ID, _RUN, _EPOCH = "@ID@", "@RUN@", 1111111100.0
_VARYING = re.compile(rb"@ID@|@RUN@|11111111\d\d\.\d+")


def fill(database_url, count, kind, participants, span=86400.0, tags=None):
    """Adds `count` two-branch TCC transactions of one of `KINDS`, created evenly over the last `span` seconds.

    `participants` are two base URLs. Unfinished transactions are due, so a coordinator on this store will call them.
    `tags` gives the tags of each, by its number.
    """
    variants = [_Variant(_play(kind, participants)) for _ in range(VARIANTS)]
    first = time.time() - span - 1
    copies = (variants[n % VARIANTS].copy(round(first + span * n / count, 3)) for n in range(count))
    if tags:
        copies = (row._replace(tags=join_tags(tags(n))) for n, row in enumerate(copies))
    _save(database_url, copies)


def fill_pending(database_url, count, hosts):
    """Adds sagas whose step has answered 202, spread over this many hosts. None is due within a day."""
    plan = Plan("step", "http://host-0.localhost/step", Raw(encode(payload())))
    rules = rules_for(Transaction(_ID, _RUN, "saga", _EPOCH, branches={"step": Branch(plan, Progress())}))
    rows, [call] = WriteBuilder(rules, None, Layout()), rules.plan_calls(_EPOCH, "filler")
    rules.apply(Replied(call.branch, call.operation, call.attempt, answered(202)), _EPOCH)
    rules.plan_calls(_EPOCH, None)
    variant, now = _Variant(rows.next_write(_EPOCH, "filler", keeps_timer=False).row), time.time()

    def copy(number):
        row, host = variant.copy(now), f"host-{number % hosts}"
        texts = {name: getattr(row, name).replace("host-0", host) for name in ("lane", "hosts")}
        return row._replace(record=row.record.replace(b"host-0", host.encode()), due_at=now + 86400 + number, **texts)

    _save(database_url, map(copy, range(count)))


def fill_paused(database_url, count, participants, pause, began):
    """Adds named sagas that have charged at the time `began`, and ship once `pause`, a wait or a sleep, has ended."""
    charge, ship = (
        Plan(name, url, Raw(encode(payload()))) for name, url in zip(BRANCH_NAMES, participants, strict=True)
    )
    pause.operations, pause.after, ship.after = dict(NO_CALLS), [charge.name], [pause.name]
    branches = {plan.name: Branch(plan, Progress()) for plan in (charge, pause, ship)}
    saga = Transaction(_ID, _RUN, "saga", _EPOCH, variant=LONG_SAGA, name="order", version=1, branches=branches)
    rules = rules_for(saga)
    rows, [call] = WriteBuilder(rules, None, Layout()), rules.plan_calls(_EPOCH, "filler")
    rules.apply(Replied(call.branch, call.operation, call.attempt, answered(200)), _EPOCH)
    rules.plan_calls(_EPOCH, None)
    variant = _Variant(rows.next_write(_EPOCH, "filler", keeps_timer=False).row)
    _save(database_url, (variant.copy(round(began - (count - n) / count, 6)) for n in range(count)))


def _save(database_url, copies):
    database = SqlStore(database_url)
    try:
        migrate(database)
        while batch := [Write(row) for row in islice(copies, BATCH_ROWS)]:
            failures = [result for result in database.save(batch) if result is not Saved.YES]
            assert not failures, f"the store refused a row: {failures[0]}"
    finally:
        database.close()


def _play(kind, participants):
    transaction = Transaction(_ID, _RUN, "tcc", _EPOCH, fingerprint=random.randbytes(16).hex(), deadline=_EPOCH + 30)
    for name, url in zip(BRANCH_NAMES, participants, strict=True):
        transaction.branches[name] = Branch(Plan(name, url, Raw(encode(payload()))), Progress())
    rules, now = rules_for(transaction), _EPOCH
    rows = WriteBuilder(rules, None, Layout())
    for statuses in KINDS[kind]:
        calls = rules.plan_calls(now, "filler")
        duration = random.uniform(0.002, 0.04)
        now += duration
        for call in calls:
            status = statuses[BRANCH_NAMES.index(call.branch)]
            result = Raw(b'{"held":1}') if status == 200 else Raw()
            reply = answered(status, result=result, duration=duration)
            rules.apply(Replied(call.branch, call.operation, call.attempt, reply), now)
    rules.plan_calls(now, None)
    return rows.next_write(now, "filler", keeps_timer=False).row


class _Variant:
    def __init__(self, row):
        self._row = row
        self._format = _VARYING.sub(_placeholder, row.record.replace(b"%", b"%%"))
        self._offsets = {text: float(text) - _EPOCH for text in _VARYING.findall(row.record) if text[:1] != b"@"}

    def copy(self, created_at):
        row, shift = self._row, created_at - _EPOCH
        id, run = f"{int(created_at * 1000):012x}{random.getrandbits(80):020x}", f"{random.getrandbits(96):024x}"
        values = {text: created_at + offset for text, offset in self._offsets.items()}
        values[b"@ID@"], values[b"@RUN@"] = id.encode(), run.encode()
        return row._replace(
            id=id,
            run=run,
            created_at=created_at,
            due_at=row.due_at if row.due_at == NEVER else row.due_at + shift,
            finished_at=row.finished_at and row.finished_at + shift,
            record=self._format % values,
        )


def _placeholder(match):
    return b"%(" + match[0] + (b")b" if match[0][:1] == b"@" else b").3f")
