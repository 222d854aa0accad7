"""The engine on a real store, with the periodic jobs run by hand and a participant in memory."""

import asyncio
import gc
import threading

import pytest
from sqlalchemy import select, text

from coordinator.core.events import Reply
from coordinator.core.model import Branch, Plan, Progress, Retry, Transaction
from coordinator.engine import recovery
from coordinator.engine.actor import Actor
from coordinator.engine.clock import Clock
from coordinator.engine.context import Context
from coordinator.engine.engine import Engine
from coordinator.engine.observers import Observer
from coordinator.engine.requests import Caller, current_caller
from coordinator.engine.write_builder import WriteBuilder
from coordinator.modes import rules_for
from coordinator.settings import Settings
from coordinator.store import claims, nodes
from coordinator.store.interface import AsyncStore, StoreUnavailable
from coordinator.store.records import Layout
from coordinator.store.sql.schema import migrate
from coordinator.store.sql.store import SqlStore
from coordinator.store.sql.tables import transactions
from coordinator.store.values import HOSTS_LENGTH, Saved
from tcc.errors import RequestError
from tcc.protocol import Outcome
from tests.coordinator.store.driven import Driven


class Participant:
    """Answers at once, unless it is called as the host `silent`."""

    has_circuit_breaker = True

    def check(self, url):
        return None

    def serves(self, url):
        return True

    async def send(self, request):
        if "silent" in request.url:
            await asyncio.Event().wait()
        return Reply(Outcome.DONE, 200)

    async def close(self):
        pass


@pytest.fixture
def database(tmp_path):
    migrate(database := SqlStore(f"sqlite:///{tmp_path}/store.db"))
    yield database
    database.close()


def run(database, story, observers=(), **settings):
    async def main():
        async_store, transports = AsyncStore(database), {"http": Participant()}
        engine = Engine(Settings(**settings), database, async_store, "here", Clock(), transports, observers)
        try:
            await engine.recovery.heartbeat()
            engine.continuity.gap_ended_at = 0.0  # As if another coordinator had watched the store all along.
            await asyncio.wait_for(story(engine), 15)
        finally:
            await engine.halt()
            await async_store.close()

    asyncio.run(main())


def saga(id, *urls, at=1000.0, **fields):
    branches = {f"b{n}": Branch(Plan(f"b{n}", url), Progress()) for n, url in enumerate(urls)}
    return Transaction(id, f"run-{id}", "saga", at, branches=branches, **fields)


def parked(transaction):
    rows = WriteBuilder(rules_for(transaction), None, Layout())
    rows.rules.plan_calls(transaction.created_at, None)
    return rows.next_write(transaction.created_at, "elsewhere", keeps_timer=False)


def outcome(engine, id, create=None):
    """A caller who waits for the end."""
    return engine.request(
        id, lambda rules: rules.transaction.state, create=create, until=lambda r: r.record.is_settled, wait=60
    )


def stored(database, id):
    with database.reading() as connection:
        return connection.execute(select(transactions).where(transactions.c.id == id)).one()


async def until(condition, meanwhile=lambda: None):
    while not condition():
        meanwhile()
        await asyncio.sleep(0.01)


def test_callers_are_answered_while_the_database_hangs(database, monkeypatch):
    healed = threading.Event()

    async def story(engine):
        outcome(engine, "flying", saga("flying", "http://silent")).add_done_callback(lambda f: f.exception())
        await until(lambda: engine.actors["flying"].waiting)
        for name in ("versions", "load"):
            monkeypatch.setattr(database, name, lambda *_: healed.wait(20) and {})
        await engine.tidy()
        caller = engine.request("other", lambda _: None)
        await asyncio.sleep(0)
        later = engine.clock.now() + 30
        monkeypatch.setattr(engine.clock, "now", lambda: later)
        await engine.tidy()
        with pytest.raises(RequestError, match="does not answer"):
            await caller

    try:
        run(database, story)
    finally:
        healed.set()


def test_caller_hears_of_another_coordinators_work_after_a_failed_read(database, monkeypatch):
    elsewhere = Driven("t", mode="saga", at=database.now() + 3600)  # Not due here.
    database.save([elsewhere.write(node=None)])

    def fail_once(*_):
        monkeypatch.undo()
        raise StoreUnavailable("connection reset")

    async def story(engine):
        monkeypatch.setattr(database, "versions", fail_once)
        caller = outcome(engine, "t")
        await until(lambda: database.versions is not fail_once)
        elsewhere.finish(database)
        assert await caller == "committed"

    run(database, story)


def test_due_work_is_taken_up_although_new_work_keeps_the_coordinator_nearly_full(database):
    database.save([parked(saga(f"due{n}", "http://a")) for n in range(5)])

    async def story(engine):
        for n in range(7):
            await engine.request(f"new{n}", lambda _: None, create=saga(f"new{n}", "http://silent"))
        await until(lambda: all(stored(database, f"due{n}").finished_at for n in range(5)), engine.recovery.claim_due)

    run(database, story, max_active=8)


def test_due_work_alone_leaves_room_for_new_work(database):
    database.save([parked(saga(f"due{n}", "http://silent")) for n in range(20)])

    async def story(engine):
        for _ in range(5):
            engine.recovery.swept_at = None
            await until(lambda: engine.recovery.swept_at, engine.recovery.claim_due)
        assert len(engine.actors) == 6

    run(database, story, max_active=8)


def test_due_work_is_taken_up_although_the_queue_for_the_store_never_shortens(database, monkeypatch):
    database.save([parked(saga("due", "http://a"))])
    monkeypatch.setattr(Context, "queued_work", 10_000)

    run(database, lambda engine: until(lambda: stored(database, "due").finished_at, engine.recovery.claim_due))


def test_woken_work_that_nobody_can_call_shows_as_stuck(database, monkeypatch):
    write = parked(saga("t", "local:gone/step"))
    database.save([write])
    claims.wake(database, write.row.lane, 0.5)

    async def story(engine):
        await until(lambda: engine.recovery.swept_at, engine.recovery.claim_due)
        assert not stored(database, "t").stuck
        later = engine.clock.now() + recovery.ABANDONED_SECONDS + 1
        monkeypatch.setattr(engine.clock, "now", lambda: later)
        await until(lambda: stored(database, "t").stuck, engine.recovery.claim_due)

    run(database, story)


@pytest.mark.parametrize("woken", [False, True])
def test_time_on_a_paused_host_does_not_count_towards_being_abandoned(database, monkeypatch, woken):
    write = parked(saga("t", "local:elsewhere/step"))
    database.save([write])
    if woken:
        claims.wake(database, write.row.lane, 0.5)
    nodes.pause(database, "local:elsewhere", 1000.0)

    async def story(engine):
        async def is_stuck_after(seconds):
            later = engine.clock.now() + seconds
            monkeypatch.setattr(engine.clock, "now", lambda: later)
            await until(lambda: engine.recovery.swept_at == later, engine.recovery.claim_due)
            return stored(database, "t").stuck

        assert not await is_stuck_after(1)
        assert not await is_stuck_after(2 * recovery.ABANDONED_SECONDS)
        nodes.resume(database, "local:elsewhere")
        await engine.recovery.heartbeat()
        assert not await is_stuck_after(recovery.ABANDONED_SECONDS - 1)
        assert await is_stuck_after(2)

    run(database, story)


def test_write_that_the_database_will_never_take_shows_as_stuck(database):
    with database.writing() as connection:
        connection.execute(
            text("""CREATE TRIGGER picky BEFORE UPDATE ON tcc_transactions WHEN NEW.state = 'committed'
                    BEGIN SELECT raise(ABORT, 'not acceptable'); END""")
        )

    async def story(engine):
        await engine.request("t", lambda _: None, create=saga("t", "http://a"))
        await until(lambda: stored(database, "t").stuck)

    run(database, story)


def test_observer_that_fails_loses_no_call(database):
    class Faulty(Observer):
        def call_starting(self, request):
            if request.attempt == 1:
                raise ValueError("no exporter")

    async def story(engine):
        assert await outcome(engine, "t", saga("t", "http://a")) == "committed"

    run(database, story, [Faulty()])


def test_any_text_fits_the_columns_of_every_database(database):
    hosts = parked(saga("t", *(f"local:{'ü' * 20}{n}/step" for n in range(40)))).row.hosts
    assert len(hosts.encode()) <= HOSTS_LENGTH

    driven = Driven("t", mode="saga", retry=Retry(stuck_after=1))
    database.save([driven.write()])
    write = driven.write(Reply(Outcome.UNKNOWN, label="NO\0CODE", message="from a machine's definition"))
    assert write.row.cause == "a:80 action NOCODE"
    assert database.save([write]) == [Saved.YES]


def test_a_finished_transaction_leaves_memory_without_the_garbage_collector(database):
    async def story(engine):
        current_caller.set(Caller())
        gc.collect()
        gc.disable()
        try:
            assert await outcome(engine, "brief", saga("brief", "http://a")) == "committed"
            await asyncio.sleep(0)
            assert not [one for one in gc.get_objects() if type(one) is Actor and one.id == "brief"]
        finally:
            gc.enable()

    run(database, story)
