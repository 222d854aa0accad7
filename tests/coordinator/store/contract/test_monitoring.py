"""Alerts, counters and choreographed sagas."""

from concurrent.futures import ThreadPoolExecutor

from coordinator.monitoring import alert_queue
from coordinator.store.alerts import Alert, StoredAlert
from coordinator.store.records import Encoded
from coordinator.store.values import Cursor, Extras, SagaEvent, SagaRow, Saved, Slice, Write
from tests.coordinator.store.driven import Driven


def alert(id, at):
    return StoredAlert((f"run-{id}", 1), at, Alert("stuck", id, "a:80"))


def test_an_alert_is_stored_with_its_write_and_without_the_participants_words(store):
    news = Alert("stuck", "t", "a:80", "b0", "HTTP 500: card 4242")
    write = Write(Driven("t").write().row, Extras(Encoded(b""), [], False, news, 1000.0))

    assert [store.save([write]), store.save([write])] == [[Saved.YES], [Saved.STALE]]

    [stored] = alert_queue.lease(store, 1000.0, 1030.0)
    assert stored == (("run-t", 1), 1000.0, news.redacted())
    assert "4242" not in stored.alert.error


def test_alerts_are_leased_to_one_coordinator_until_they_are_removed(store):
    first, second = alert("1", 1000.0), alert("2", 1001.0)
    store.change_alerts([second, first])
    store.change_alerts([first])

    assert alert_queue.waiting(store, 1002.0) == [first, second]
    assert alert_queue.lease(store, 1002.0, 1030.0) == [first, second]
    assert (alert_queue.waiting(store, 1003.0), alert_queue.lease(store, 1003.0, 1033.0)) == ([], [])
    store.change_alerts(remove=[first.key])
    alert_queue.release(store, 1030.0, 1005.0)
    assert alert_queue.lease(store, 1005.0, 1035.0) == alert_queue.lease(store, 1035.0, 1065.0) == [second]
    alert_queue.purge(store, 1002.0)
    assert alert_queue.waiting(store, 2000.0) == []


def test_counters_change_atomically_and_old_slices_are_dropped(store):
    def count(start):
        slices = [Slice(0, 0), Slice(10, start)]
        store.change_counters(slices, lambda old: {one: b"%d" % (int(old.get(one, 0)) + 1) for one in slices}, 2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, [100] * 12))
    assert store.read_counters(10, 100) == {Slice(10, 100): b"12"}
    count(110)
    count(120)

    assert store.read_counters(0, 0) == {Slice(0, 0): b"14"}
    assert store.read_counters(10, 0) == {Slice(10, 110): b"1", Slice(10, 120): b"1"}


def test_a_saga_keeps_its_first_start_its_latest_end_and_each_event_once(store):
    early, late = SagaEvent("b", "placed", None, None, 999.0), SagaEvent("a", "paid", "shop", "b", 1001.0)
    store.record_saga(SagaRow("s", "running", 1000.0, 1060.0, None), late)
    store.record_saga(SagaRow("s", "aborted", 1005.0, 1065.0, 1004.0), early)
    store.record_saga(SagaRow("s", "committed", 1006.0, 1066.0, 1003.0), late)

    assert store.load_saga("s", 10) == (SagaRow("s", "aborted", 1000.0, 1060.0, 1004.0), [early, late])
    assert (store.load_saga("s", 1)[1], store.load_saga("other", 10)) == ([early], None)


def test_sagas_are_listed_and_counted_and_only_ended_ones_are_purged(store):
    ended, overdue = SagaRow("a", "committed", 1000.0, 1060.0, 1001.0), SagaRow("b", "running", 1000.0, 1060.0, None)
    young = SagaRow("c", "running", 1090.0, 1150.0, None)
    for saga in ended, overdue, young:
        store.record_saga(saga, None)

    assert store.list_sagas(None, None, 2, 1100.0) == store.list_sagas("running", None, 5, 1100.0) == [young, overdue]
    assert store.list_sagas(None, Cursor(1000.0, "b"), 5, 1100.0) == [ended]
    assert (store.list_sagas("overdue", None, 5, 1100.0), store.count_overdue_sagas(1100.0)) == ([overdue], 1)
    assert store.purge_sagas(2000.0) == 1
    assert store.list_sagas(None, None, 5, 1100.0) == [young, overdue]
