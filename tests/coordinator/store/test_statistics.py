from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from coordinator.service.overview import History
from coordinator.store import keys, statistics, tally
from coordinator.store.database import Database
from coordinator.store.schema import migrate
from coordinator.store.statistics import MAX_PARTICIPANTS, SILENCE_SECONDS, Report
from coordinator.store.tally import CALLED, FINISHED, OTHER, STARTED, Series

NOW = 1_800_000_000.0
STARTS = Series(STARTED, "tcc")


@pytest.fixture
def store(database_url):
    store = Database(database_url)
    migrate(store)
    yield store
    store.close()


def counts(store):
    return {series: tally.count(numbers) for series, numbers in statistics.totals(store).tally}


def calls_to(hosts):
    return [(Series(CALLED, "try", "done", host), [0.5, 1]) for host in hosts]


def test_reports_of_many_nodes_add_up_once_each_and_they_agree_on_a_key(store):
    def node(name):
        for second in range(5):
            report = Report(name, NOW + second, [(STARTS, [0, 3])], NOW + second)
            statistics.add(store, report)
            statistics.add(store, report)  # The first commit went unheard.
        return keys.shared_key(store, "sessions")

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(node, "abcd"))) == 1

    assert counts(store) == {STARTS: 60}
    assert statistics.totals(store).swept_at == NOW + 4
    assert [History(store, window, NOW + 5).whole.started for window in ("10m", "1h", "24h")] == [60, 60, 60]


def test_participants_beyond_the_limit_share_a_series_until_others_fall_silent(store):
    statistics.add(store, Report("a", NOW, calls_to(f"h{n}:80" for n in range(MAX_PARTICIPANTS + 7)), None))
    assert len(counts(store)) == MAX_PARTICIPANTS + 1

    statistics.add(store, Report("b", NOW + SILENCE_SECONDS + 1, calls_to(["new:80"]), None))

    assert {series.participant: count for series, count in counts(store).items()} == {OTHER: 7, "new:80": 1}
    assert list(statistics.totals(store).reported_at) == ["b"]


def test_old_slices_are_dropped_and_totals_are_not(store):
    for step in range(70):
        statistics.add(store, Report("a", NOW + step * 1800, [(STARTS, [0, 1])], None))

    with store.reading() as connection:
        rows = connection.scalar(select(func.count()).select_from(statistics.statistics))
    assert rows == 1 + 1 + 3 + statistics.SLICES_KEPT
    assert counts(store) == {STARTS: 70}
    assert [History(store, window, NOW + 69 * 1800).whole.started for window in ("10m", "1h", "24h")] == [1, 2, 48]


def test_history_has_each_slice_with_its_outcomes_and_latency(store):
    ends = [
        (Series(FINISHED, "tcc", "committed"), [0.7, 0, 0, 0, 90]),  # Between 5 and 10 ms.
        (Series(FINISHED, "saga", "aborted"), [0.2, 0, 0, 0, 0, 10]),  # Between 10 and 25 ms.
    ]
    statistics.add(store, Report("a", NOW + 3, ends, None))

    *_, busy, idle = History(store, "10m", NOW + 14).slices

    assert (busy.start, busy.seconds, busy.committed, busy.aborted) == (NOW, 10, 90, 10)
    assert (busy.median, busy.p99) == pytest.approx((0.005 + 0.005 * 50 / 90, 0.0235))
    assert (idle.seconds, idle.committed, idle.median) == (4, 0, None)
