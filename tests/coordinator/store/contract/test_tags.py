"""The index of tags."""

import asyncio
import itertools

from coordinator.core.events import Reply
from coordinator.core.transitions import State
from coordinator.store.values import TAG_LENGTH, Filter, Saved, Write, join_tags
from tcc.protocol import Outcome
from tests.coordinator.store.driven import DONE, Driven


def tagged(driven, *tags, reply=None):
    """Gives the next write, with these tags in place of its own."""
    write = driven.write(reply)
    driven.rows.last = write.row = write.row._replace(tags=join_tags(tags))
    return write


def found(store, *tags, **fields):
    ids, cursor = [], None
    while True:
        page, cursor = store.page(Filter(tags=tags, **fields), cursor, 4)
        ids += [one.head.id for one in page]
        if cursor is None:
            return ids


def test_all_tags_and_fields_of_a_filter_must_match(store):
    choices = list(itertools.product(["t:a", "t:A", "t:a%"], ["c:é 1", "c:é 10", "c:_ 1"], ["tcc", "saga"]))
    store.save([tagged(Driven(f"t{n:02}", at=1000.5 + n // 2, mode=c[2]), *c[:2]) for n, c in enumerate(choices)])

    def having(*wanted):
        return [f"t{n:02}" for n, choice in enumerate(choices) if set(wanted) <= set(choice)][::-1]

    for tags in [("t:a",), ("t:a%",), ("t:A", "c:é 1"), ("c:_ 1", "t:a"), ("t:a", "t:A"), ("t:",)]:
        assert found(store, *tags) == found(store, *tags, state=State.RUNNING, stuck=False) == having(*tags)
        assert found(store, *tags, mode="saga") == having(*tags, "saga")
        assert found(store, *tags, state=State.ABORTED) == found(store, *tags, stuck=True) == []
    assert found(store, "t:a", since=1001.5, until=1002.5) == ["t03", "t02"]
    assert store.count_tags("t:") == {"t:a": 6, "t:A": 6, "t:a%": 6}
    assert store.count("state", ("t:a", "c:é 1")) == {"running": 2}


def test_tags_change_with_their_row_and_not_without_it(store):
    async def save_from_the_loop(writes):
        attached = store.attach()
        try:
            return await attached.save(writes)
        finally:
            await attached.close()

    longest = "k:" + "é" * (TAG_LENGTH // 2 - 1)
    for number, save in enumerate([store.save, lambda writes: asyncio.run(save_from_the_loop(writes))]):
        one, large = Driven(f"one{number}"), Driven(f"large{number}", payload=b'"%b"' % (b"x" * 5000))
        assert save([tagged(one, "k:kept", "k:gone")]) == save([tagged(large, longest)]) == [Saved.YES]
        second = tagged(one, "k:kept", "k:new", reply=DONE)
        stale = Write(second.row._replace(tags=join_tags(["k:never"])), old_tags=second.row.tags)
        assert save([second]) + save([stale, tagged(large, reply=DONE)]) == [Saved.YES, Saved.STALE, Saved.YES]

        assert store.count_tags("k:") == {"k:kept": number + 1, "k:new": number + 1}
        assert found(store, "k:new")[0] == f"one{number}"
        assert store.rows([f"one{number}"])[0].tags == join_tags(["k:kept", "k:new"])


def test_tags_are_purged_with_their_transaction(store):
    old = Driven("old")
    for reply in (None, DONE, DONE):
        store.save([tagged(old, "k:both", "k:old", reply=reply)])
    store.save([tagged(Driven("live"), "k:both")])

    assert store.purge(2000.0) == 1
    assert store.count_tags("k:") == {"k:both": 1}


def test_a_stuck_transaction_has_the_tags_of_its_calls_until_it_recovers(store):
    driven = Driven("t")
    store.save([driven.write()])
    store.save([driven.write(DONE)])
    store.save([driven.write(Reply(Outcome.REFUSED, 409))])
    [cause] = store.count("cause", ("stuck:a:80",))

    assert found(store, "stuck:a:80", f"cause:{cause}") == ["t"]
    driven.now += 1000
    store.save([driven.write()])
    driven.finish(store)
    assert store.count_tags("stuck:") == store.count_tags("cause:") == {}
