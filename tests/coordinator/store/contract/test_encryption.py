"""Encryption, which needs nothing of a store but that it keeps any bytes."""

import pytest

from coordinator.settings import Settings
from coordinator.store import claims, nodes
from coordinator.store.decoding import Sealed
from coordinator.store.encryption import rewriting
from coordinator.store.interface import StoreError
from coordinator.store.opening import open_store
from coordinator.store.tags import label_tag
from coordinator.store.values import Damaged, Filter, Loaded, Saved, Write
from tests.coordinator.store.driven import DONE, Driven

OLD, NEW, NEWEST = "an old key of 16 or more", "a new key of 16 or more", "the newest key of them all"
SMALL, LARGE = b'"Alice"', b'"%b"' % (b"Alice" * 150_000)

on_one_store = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


@pytest.fixture
def with_keys(store_url, monkeypatch):
    monkeypatch.setattr(rewriting, "START_SECONDS", 0)
    opened = []

    def open(*keys):
        opened.append(open_store(Settings(database=store_url, encryption_key=keys)))
        return opened[-1]

    yield open
    for store in opened:
        store.close()


def stored_bytes(store, id):
    [found] = store.inner.load([id])
    assert isinstance(found, Sealed)
    return b"".join([found.row.record, found.row.tags.encode(), *found.parts])


def payloads(store, *ids):
    return [bytes(one.transaction.branches["b0"].plan.payload) for one in store.load(list(ids))]


def test_nothing_is_stored_in_the_clear(with_keys):
    store = with_keys(OLD)
    for id, payload in ("small", SMALL), ("large", LARGE):
        Driven(id, payload=payload, labels={"name": "Alice"}, fingerprint="Alice", team="shop").finish(store)
        assert b"Alice" not in stored_bytes(store, id)

    assert payloads(with_keys(OLD), "small", "large") == [SMALL, LARGE]
    assert [one.head.labels for one in store.page(Filter(tags=("team:shop",)), None, 5)[0]] == [{"name": "Alice"}] * 2


def test_labels_are_hashed_with_the_key_and_found_through_every_change_of_it(with_keys):
    def search(*labels):
        wanted, cursor = Filter(tags=tuple(label_tag(*label) for label in labels)), None
        while True:
            page, cursor = store.page(wanted, cursor, 2)
            yield from (one.head.id for one in page)
            if cursor is None:
                return

    stores = [with_keys(*keys) for keys in ((), (OLD,), (NEW, OLD))]
    for number in range(7):
        writer, labels = stores[number % 3], {"customer": "42", "odd": str(number % 2)}
        Driven(f"t{number}", at=1000.0 + number, label_secret=writer.label_secret, labels=labels).finish(writer)
    store, guess = with_keys(NEW), Filter(tags=(label_tag("customer", "42"),))

    for stored_without_a_key in (3, 0):
        assert len(store.inner.page(guess, None, 10)[0]) == stored_without_a_key
        assert list(search(("customer", "42"))) == [f"t{number}" for number in reversed(range(7))]
        assert list(search(("customer", "42"), ("odd", "1"))) == ["t5", "t3", "t1"]
        assert rewriting.rewrite_some(store, 60)
    assert len({row.tags for row in store.rows([f"t{number}" for number in range(7)])}) == 2


@on_one_store
def test_a_missing_or_wrong_key_stops_the_start_and_changes_nothing(with_keys):
    Driven("t", payload=SMALL).finish(with_keys(OLD))

    for keys, message in (
        ((), "is encrypted; set TCC_ENCRYPTION_KEY"),
        ((NEW,), "not the key"),
        ((NEW, NEWEST), "not the"),
    ):
        with pytest.raises(StoreError, match=message):
            with_keys(*keys)

    assert payloads(with_keys(OLD), "t") == [SMALL]


@on_one_store
def test_a_changed_or_moved_record_is_damaged_and_can_be_flagged(with_keys):
    store = with_keys(OLD)
    store.save([Driven(id, payload=SMALL).write() for id in ("changed", "moved", "sound")])
    changed, moved, sound = store.inner.rows(["changed", "moved", "sound"])
    flipped = changed.record[:-1] + bytes([changed.record[-1] ^ 1])
    store.inner.save([Write(changed._replace(version=2, record=flipped))])
    store.inner.save([Write(moved._replace(version=2, record=sound.record))])
    broken = Driven("clear").write()
    store.inner.save([Write(broken.row._replace(record=b"{"))])

    for id in ("changed", "clear", "sound"):
        claims.quarantine(store, id, 1000.0, 1060.0)

    assert [type(one) for one in store.load(["changed", "moved", "clear", "sound"])] == [Damaged] * 3 + [Loaded]
    assert [row.stuck for row in store.rows(["changed", "clear", "sound"])] == [True] * 3


@pytest.mark.long
def test_the_latest_key_alone_opens_everything_and_all_is_rewritten_with_it(with_keys, monkeypatch):
    monkeypatch.setattr(rewriting, "BATCH_ROWS", 2)
    ids = []
    for keys in (), (OLD,), (NEW, OLD), (NEWEST, NEW):
        store = with_keys(*keys)
        for payload in SMALL, LARGE:
            ids.append(f"t{len(ids)}")
            Driven(ids[-1], payload=payload).finish(store)
    store = with_keys(NEWEST)
    assert payloads(store, *ids) == [SMALL, LARGE] * 4
    with pytest.raises(StoreError):
        with_keys(OLD, NEW)

    assert rewriting.rewrite_some(store, 60)

    store._keys = {store.key.id: store.key}
    assert payloads(store, *ids) == [SMALL, LARGE] * 4
    assert not any(b"Alice" in stored_bytes(store, id) for id in ids)


@on_one_store
def test_a_transaction_with_a_call_in_flight_is_rewritten_later(with_keys):
    driven = Driven("t", payload=LARGE)
    with_keys().save([driven.write()])
    store = with_keys(OLD)

    assert not rewriting.rewrite_some(store, 0.05)
    assert store.save([driven.write(DONE)]) == [Saved.YES]
    assert payloads(store, "t") == [LARGE]  # Its row is encrypted by now, and its parts are not.
    driven.finish(store)
    assert rewriting.rewrite_some(store, 60) and b"Alice" not in stored_bytes(store, "t")


@on_one_store
def test_a_new_key_waits_until_every_coordinator_has_it(with_keys):
    behind, ahead = with_keys(OLD), with_keys(OLD)
    ahead._given = with_keys(OLD, NEW)._given[::-1]  # As a start would, without its wait for the others to answer.
    ahead._keys = {key.id: key for key in ahead._given}
    for name in ("behind", "ahead"):
        nodes.announce(behind, nodes.Node(name, name, 0.0, behind.now() + 60))

    assert [node.id for node in ahead.follow_keyring("ahead")] == ["behind"]
    Driven("before", payload=SMALL).finish(ahead)
    assert payloads(behind, "before") == [SMALL]

    nodes.remove(behind, "behind")
    assert ahead.follow_keyring("ahead") == []
    Driven("after", payload=SMALL).finish(ahead)
    assert isinstance(behind.load(["after"])[0], Damaged)
    assert payloads(with_keys(NEW), "before", "after") == [SMALL] * 2
