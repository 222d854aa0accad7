"""A transaction's row and its locks are written in two steps, and a coordinator can die between them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from coordinator.store.redis import locks
from coordinator.store.values import WOKEN, Saved, Write
from tests.coordinator.store.contract.test_claims import locking
from tests.support.stored import lock_entries


@pytest.fixture
def store(redis_shards, opened):
    return opened(redis_shards.new_database())


def save_row_only(store, write):
    assert store.save([Write(write.row)]) == [Saved.YES]


def test_a_request_that_was_never_added_still_excludes_and_is_excluded(store):
    first, second = locking("1", 1000.0, ["x"]), locking("2", 999.0, ["y", "x"])
    save_row_only(store, first[0])
    save_row_only(store, second[0])

    assert store.acquire_locks(first[2]) is None
    assert store.acquire_locks(second[2]) == "x is taken or awaited by 1"
    assert store.first_in_line(["x", "y"]) == {"x": ("1", True), "y": ("2", False)}


@pytest.mark.parametrize("finder", ["the next in line", "a reader", "the sweep"])
def test_a_lock_that_was_never_released_is_freed(store, finder):
    holder, waiter = locking("1", 1000.0, ["x"]), locking("2", 1001.0, ["x"])
    store.save([holder[0], waiter[0]])
    assert store.acquire_locks(holder[2]) is None
    locks.sweep(store, b"")
    assert store.first_in_line(["x"]) == {"x": ("1", True)}
    save_row_only(store, holder[1])

    if finder != "the next in line":
        store.first_in_line(["x"]) if finder == "a reader" else locks.sweep(store, b"")
        assert store.rows(["2"])[0].due_at == WOKEN

    assert store.acquire_locks(waiter[2]) is None
    assert store.first_in_line(["x"]) == {"x": ("2", True)}


def test_a_lock_that_is_taken_after_its_transaction_ended_is_swept(store):
    late = locking("1", 1000.0, ["x"])
    assert store.save([late[0]]) + store.save([late[1]]) == [Saved.YES] * 2
    store.acquire_locks(late[2])
    assert lock_entries(store)

    locks.sweep(store, b"")

    assert lock_entries(store) == []


def test_a_repeated_id_requests_nothing(store):
    save_row_only(store, locking("1", 1000.0, [])[0])

    assert store.save([locking("1", 1000.0, ["x"])[0]]) == [Saved.STALE]
    assert lock_entries(store) == []


def test_of_those_who_find_the_line_empty_only_one_gets_the_lock(store, monkeypatch):
    racers = [locking(f"t{n}", 1000.0 - n, ["x", f"own{n}"]) for n in range(8)]
    store.save([Write(request.row) for request, _, _ in racers])
    monkeypatch.setattr(locks, "_firsts", lambda *_: {})

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(store.acquire_locks, [transaction for _, _, transaction in racers]))

    assert answers.count(None) == 1
    assert len(lock_entries(store)) == 2
