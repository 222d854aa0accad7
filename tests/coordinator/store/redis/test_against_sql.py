"""Random rows, too many for the first page of any index, give the same answers as in the SQL store."""

import itertools
import random

import pytest

from coordinator.core.transitions import State
from coordinator.store import claims
from coordinator.store.values import NEVER, NOBODY, WOKEN, Due, Filter, IdPrefix, Write, join_tags
from tests.coordinator.store.driven import Driven

LANES, CAUSES, TAGS = ["|a:80", "|a:80 b:80", "|é"], ["a:80 try x", "a:80 try xy", "b:80 try x"], ["k:1", "k:10", "j:1"]


def draw_rows(rng, count):
    template = Driven("t").write().row
    for number, due_at in enumerate(rng.sample(range(1, 10**5), count)):
        state, cause = rng.choice(list(State)), rng.choice([None, None, *CAUSES])
        is_over = state in (State.COMMITTED, State.ABORTED)
        yield template._replace(
            id=f"t{number}",
            run=f"r{number}",
            mode=rng.choice(["tcc", "saga"]),
            created_at=1000.0 + rng.randrange(200) / 4,
            state=state.value,
            stuck=bool(cause),
            cause=cause,
            owner=None if is_over and not cause else rng.choice([NOBODY] * 6 + ["n1", "n2"]),
            lane=rng.choice(LANES),
            due_at=due_at / 8,
            finished_at=1000.0 + rng.randrange(80) if is_over else None,
            hosts=rng.choice([" a:80 ", " a:80 b:80 "]),
            tags=join_tags(rng.sample(TAGS, rng.randrange(3))),
        )


def listed(store, wanted):
    ids, cursor = [], None
    while True:
        page, cursor = store.page(wanted, cursor, 70)
        ids += [one.head.id for one in page]
        if cursor is None:
            return ids


def answers(store):
    for by, tags in itertools.product(["state", "cause", "owner", "lane"], [(), ("k:1",), ("k:10", "j:1")]):
        yield store.count(by, tags)
        yield store.count_tags("k:", tags)
    for due_by, due_after in (NEVER, None), (500.0, None), (9000.0, 100.0), (500.0, 400.0):
        yield set(store.backlogs(due_by, due_after))
    for owner, lanes, stuck in itertools.product([NOBODY, "n1"], [None, LANES[:2]], [None, True]):
        yield store.find(Due(owner, lanes, stuck, 9000.0, 1000.0), 40)
    yield store.find(IdPrefix("t1"), None), store.find(State.RUNNING, 100)
    filters = {"state": State.RUNNING, "stuck": True, "mode": "saga", "participant": "b:80", "cause": CAUSES[0]}
    filters |= {"since": 1010.0, "until": 1030.0, "tags": ("k:1",)}
    for pair in itertools.combinations(filters.items(), 2):
        yield listed(store, Filter(**dict(pair)))


@pytest.mark.parametrize("kind", ["redis_alone", pytest.param("redis_shards", marks=pytest.mark.long)])
def test_lists_counts_and_claims_agree(request, opened, kind):
    stores = opened("sqlite://"), opened(request.getfixturevalue(kind).new_database())
    writes = list(map(Write, draw_rows(random.Random(1), 1200)))
    results = []
    for store in stores:
        for start in range(0, len(writes), 200):
            store.save(writes[start : start + 200])
        claims.wake(store, LANES[2], 6000.0)
        moved = sorted(store.move(Due(NOBODY, LANES[:1], False, 5000.0, WOKEN), 25, "n2"))
        results.append([moved, store.purge(1040.0), *answers(store)])

    for expected, found in zip(*results, strict=True):
        assert found == expected
