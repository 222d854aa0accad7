"""Saving, loading, listing and purging."""

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor

from msgspec import Raw

from coordinator.core.events import Reply
from coordinator.core.transitions import State
from coordinator.engine.write_builder import WriteBuilder
from coordinator.modes import rules_for
from coordinator.monitoring import overview
from coordinator.store.values import Damaged, Filter, IdPrefix, Listed, Rejected, Saved, Write
from tcc.protocol import Outcome
from tests.coordinator.store.driven import DONE, Driven


def test_stale_or_invalid_write_fails_alone(store):
    taken, overtaken, reused, sound, invalid = (Driven(id) for id in ("taken", "overtaken", "reused", "ok", "invalid"))
    store.save([one.write() for one in (taken, overtaken, reused, sound, invalid)])
    stale = overtaken.write(DONE)
    store.save([stale])
    batch = [
        Driven("taken").write(),
        stale,
        Write(reused.write(DONE).row._replace(run="another")),
        Write(Driven("purged").write().row._replace(version=2)),
        sound.write(DONE),
        Driven("new").write(),
        Write(invalid.write(DONE).row._replace(record=None)),
    ]

    *results, invalid_result = store.save(batch)

    assert results == [Saved.STALE] * 4 + [Saved.YES] * 2
    assert isinstance(invalid_result, Rejected)
    versions = store.versions([write.row.id for write in batch])
    assert versions == {"taken": 1, "overtaken": 2, "reused": 1, "ok": 2, "new": 1, "invalid": 1}


def test_of_racing_writers_exactly_one_wins_each_row(store, open_again):
    driven = [Driven(f"t{n}") for n in range(40)]
    store.save([one.write() for one in driven])
    writes = [one.write(DONE) for one in driven] + [Driven(f"new{n}").write() for n in range(10)]
    together = threading.Barrier(4)

    def race(seed):
        own, mine = open_again(), random.Random(seed).sample(writes, len(writes))
        together.wait()
        results = own.save(mine)
        return [write.row.id for write, result in zip(mine, results, strict=True) if result is Saved.YES]

    with ThreadPoolExecutor(4) as pool:
        won = [id for ids in pool.map(race, range(4)) for id in ids]
    assert sorted(won) == sorted(write.row.id for write in writes)


def test_long_saga_reloads_whole_at_any_step_and_its_writes_stay_small(store):
    saga, written = Driven("saga", count=300, mode="saga", payload=b'{"amount": 1.10}'), 0
    store.save([saga.write()])
    for step in range(300):
        write = saga.write(Reply(Outcome.DONE, 200, Raw(b'{"step": %d}' % step)))
        written += len(write.row.record) + sum(
            len(d) for _, d in (write.extras.encoded.new_parts if write.extras else ())
        )
        assert store.save([write]) == [Saved.YES]
        if step % 37 == 0:
            [loaded] = store.load(["saga"])
            assert loaded.transaction == saga.transaction
            assert list(loaded.transaction.branches) == list(saga.transaction.branches)
            saga.transaction, saga.rows = (
                loaded.transaction,
                WriteBuilder(rules_for(loaded.transaction), loaded.row, loaded.layout),
            )

    assert saga.transaction.state is State.COMMITTED
    assert written / 300 < 3000


def test_a_load_answers_for_each_id_in_order(store):
    sound, damaged = Driven("sound").write(), Driven("damaged").write()
    store.save([sound, Write(damaged.row._replace(record=b"{"))])

    missing, broken, loaded, other_case = store.load(["missing", "damaged", "sound", "Sound"])

    assert (missing, type(broken), loaded.row, other_case) == (None, Damaged, sound.row, None)
    assert [(one.head.id, one.head.stuck) for one in map(Listed.of, store.rows(["sound", "missing", "damaged"]))] == [
        ("sound", False),
        ("damaged", True),
    ]


def test_the_event_loop_gets_the_same_results(store):
    one, large = Driven("one"), Driven("large", payload=b'"%s"' % (b"x" * 9000))
    first, second = one.write(), one.write(DONE)

    async def run():
        attached = store.attach()
        batches = [first], [first, Driven("new").write()], [large.write(), second], [second]
        results = [await attached.save(batch) for batch in batches]
        versions = await attached.offload(store.versions, ["one", "new", "large"])
        await attached.close()
        return results, versions

    results, versions = asyncio.run(run())

    assert results == [[Saved.YES], [Saved.STALE, Saved.YES], [Saved.YES, Saved.YES], [Saved.STALE]]
    assert versions == {"one": 2, "new": 1, "large": 1}
    assert store.load(["large"])[0].transaction == large.transaction


def test_lists_and_counts_follow_the_writes(store):
    Driven("ab-done", at=1001.0).finish(store)
    stuck = Driven("ab-stuck", at=1002.0, host="b").write().row._replace(stuck=True, cause="b:80 try timeout")
    store.save([Driven("old").write(), Write(stuck), Driven("saga", at=1003.0, mode="saga").write()])

    def listed(**wanted):
        ids, cursor = [], None
        while True:
            page, cursor = store.page(Filter(**wanted), cursor, 2)
            ids += [one.head.id for one in page]
            if cursor is None:
                return ids

    assert listed() == ["saga", "ab-stuck", "ab-done", "old"]
    assert listed(state=State.COMMITTED) == ["ab-done"]
    assert listed(stuck=True) == listed(cause=stuck.cause) == listed(participant="b:80") == ["ab-stuck"]
    assert listed(stuck=False, mode="tcc") == listed(until=1002.0) == ["ab-done", "old"]
    assert (listed(participant="b"), listed(participant="b:8")) == (["ab-stuck"], [])  # With no port, any port.
    assert listed(since=1003.0) == ["saga"]
    assert store.find(IdPrefix("ab"), 5) == ["ab-done", "ab-stuck"]
    oldest = [(one.head.created_at, one.head.id) for one in overview.oldest_unfinished(store, 2)]
    assert oldest == [(1000.0, "old"), (1002.0, "ab-stuck")]
    assert (sum(store.count("state").values()), store.count("cause")) == (3, {stuck.cause: 1})


def test_a_purged_id_can_be_used_again_and_unfinished_work_is_never_purged(store):
    Driven("old").finish(store)
    Driven("recent", at=3000.0).finish(store)
    unheard = Driven("unheard", notify="http://a/done")
    store.save([Driven("unfinished").write()])
    for _ in range(3):
        store.save([unheard.write(DONE)])

    assert (store.purge(2000.0), store.purge(2000.0)) == (1, 0)

    assert set(store.versions(["old", "recent", "unfinished", "unheard"])) == {"recent", "unfinished", "unheard"}
    assert store.save([Driven("old").write()]) == [Saved.YES]
