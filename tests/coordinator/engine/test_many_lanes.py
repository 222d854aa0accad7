"""The cost of looking for work follows what is due, and not what waits. It is counted in SQLite's own steps."""

import asyncio

import pytest
from sqlalchemy import event

from coordinator.engine import write_builder
from coordinator.engine.due_lanes import DueLanes
from coordinator.store import claims
from coordinator.store.interface import StoreUnavailable
from coordinator.store.sql import locks
from coordinator.store.values import Write
from tests.coordinator.engine.test_engine import database, outcome, parked, run, saga, until

__all__ = ["database"]
NOW = 5000.0


def park(database, name, count, hosts, due_at):
    row = parked(saga("t", "http://a")).row
    rows = [row._replace(id=f"{name}{n}", lane=f"|{name}{n % hosts}:80", due_at=due_at) for n in range(count)]
    for start in range(0, count, 1000):
        database.save([Write(row) for row in rows[start : start + 1000]])


@pytest.mark.parametrize("is_woken", [False, True])
def test_a_sweep_reads_neither_waiting_lanes_nor_a_backlog_that_stays_due(database, is_woken):
    park(database, "pending", 3000, 3000, NOW + 3600)
    park(database, "paused", 3000, 1, NOW + 60 if is_woken else NOW - 60)
    claims.wake(database, "|paused0:80", NOW)
    lanes, steps = DueLanes(database), []
    assert [one.lane for one in lanes.read(NOW)] == ["|paused0:80"]
    park(database, "timer", 1, 1, NOW + 0.1)
    claims.wake(database, "|pending7:80", NOW)
    event.listen(
        database.engine, "checkout", lambda driver, *_: driver.set_progress_handler(lambda: steps.append(1), 1)
    )

    found = lanes.read(NOW + 0.25)

    assert {one.lane for one in found} == {"|paused0:80", "|pending7:80", "|timer0:80"}
    assert 0 < len(steps) < 1000


def test_work_that_was_stored_long_overdue_is_found_beside_a_large_backlog(database):
    park(database, "paused", 3000, 1, NOW - 60)
    (lanes := DueLanes(database)).read(NOW)
    park(database, "late", 1, 1, NOW - 600)

    assert [one.lane for one in lanes.read(NOW + 1)] == ["|late0:80", "|paused0:80"]


def test_a_read_that_ends_late_neither_breaks_a_sweep_nor_hides_due_work(database):
    park(database, "timer", 2, 2, NOW)
    lanes = DueLanes(database)
    found = lanes.read(NOW + 1)

    assert lanes.read(NOW - 1) == []
    lanes.drained(found[:1])

    assert [one.lane for one in lanes.read(NOW + 2)] == ["|timer0:80", "|timer1:80"]


def test_small_lanes_share_a_claim(database, monkeypatch):
    database.save([parked(saga(f"t{n}", f"http://host{n}")) for n in range(300)])
    moves, move = [], database.move
    monkeypatch.setattr(database, "move", lambda *arguments: moves.append(1) or move(*arguments))

    async def story(engine):
        engine.recovery.claim_due()
        await until(lambda: not database.count("state"))

    run(database, story)

    assert len(moves) == 2


def test_a_lock_is_handed_on_with_no_read_and_no_call(database, monkeypatch):
    unwanted = []
    monkeypatch.setattr(write_builder, "ASK_FOR_LOCKS_SECONDS", 3600)
    monkeypatch.setattr(database, "versions", lambda _: {})  # The watcher could see a woken row before its actor does.
    for method in ("acquire_locks", "load", "move"):
        monkeypatch.setattr(database, method, lambda *_, method=method: unwanted.append(method))

    async def story(engine):
        sagas = [saga(f"t{n}", "http://a", at=engine.clock.now() + n / 1e6, locks=["x"]) for n in range(4)]
        assert await asyncio.gather(*(outcome(engine, one.id, one) for one in sagas)) == ["committed"] * 4

    run(database, story)

    assert unwanted == []
    assert [row.version for row in database.rows(["t0", "t3"])] == [3, 4]  # One more for being woken.


def test_a_store_that_fails_while_locks_are_taken_uses_up_no_attempt(database, monkeypatch):
    def fail_once(_):
        monkeypatch.undo()
        raise StoreUnavailable("too many connections")

    async def story(engine):
        monkeypatch.setattr(database, "acquire_locks", fail_once)
        monkeypatch.setattr(locks, "_take_all", lambda *_: [])  # So it has to ask.
        monkeypatch.setattr(write_builder, "ASK_FOR_LOCKS_SECONDS", 0)
        assert await outcome(engine, "t", saga("t", "http://a", at=engine.clock.now(), locks=["x"])) == "committed"

    run(database, story)

    assert "too many connections" not in repr(database.load(["t"])[0].transaction)
