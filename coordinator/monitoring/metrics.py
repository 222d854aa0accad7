"""Prometheus metrics. They are read from the store, so every process gives the same answer for all of them."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from coordinator.core.transitions import State
from coordinator.core.waiting import AWAITED
from coordinator.modes import MODE_NAMES
from coordinator.monitoring import ages, overview
from coordinator.monitoring.counting import QUEUED
from coordinator.store import nodes, statistics, tags
from coordinator.store.interface import Store
from coordinator.store.statistics import MAX_PARTICIPANTS
from coordinator.store.tally import (
    ALERTED,
    BOUNDS_SECONDS,
    CALLED,
    DROPPED,
    FAILED,
    FINISHED,
    OTHER,
    RETRIED,
    STARTED,
    Series,
    Tally,
    add_up,
    count,
)

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_BOUNDS = [*map(floatToGoString, BOUNDS_SECONDS), "+Inf"]
# A series that is there from the start lets Prometheus see its first increase.
_ZEROS: Tally = [(Series(STARTED, mode), [0.0, 0.0]) for mode in MODE_NAMES] + [
    (Series(FINISHED, mode, state), [0.0] * (len(_BOUNDS) + 1))
    for mode in MODE_NAMES
    for state in (State.COMMITTED, State.ABORTED)
]
_ZEROS += [(Series(ALERTED, "", outcome), [0.0, 0.0]) for outcome in (FAILED, DROPPED)]
_LABELS: dict[str, Callable[[Series], str]] = {
    "mode": lambda series: series.kind,
    "operation": lambda series: series.kind,
    "outcome": lambda series: series.outcome,
    "participant": lambda series: series.participant,
}


def exposition(store: Store, now: float) -> bytes:
    """Returns all metrics in Prometheus's text format. It blocks."""
    return generate_latest(_Collector(store, now))


class _Collector(Collector):
    def __init__(self, store: Store, now: float) -> None:
        self._store = store
        self._now = now

    def collect(self) -> Iterator[Metric]:
        totals = statistics.totals(self._store)
        yield from _counters(add_up(_ZEROS, totals.tally))
        yield from self._gauges()
        if totals.swept_at is not None:
            yield self._age("tcc_last_sweep_age_seconds", "Since due work was last looked for.", totals.swept_at)

    def _gauges(self) -> Iterator[Metric]:
        store = self._store
        unfinished = {state.value: number for state, number in overview.count_unfinished(store).items()}
        yield _gauge("tcc_transactions_unfinished", "Transactions that have not ended.", "state", unfinished)
        stuck: Counter[str] = Counter()
        for host, number in overview.count_tagged(store, tags.STUCK_AT).items():
            stuck[host if host in stuck or len(stuck) < MAX_PARTICIPANTS else OTHER] += number
        total = sum(overview.count_stuck(store).values())
        yield GaugeMetricFamily("tcc_transactions_stuck", "Transactions that need a person.", total)
        yield _gauge("tcc_participant_stuck", "Transactions that are stuck on a participant.", "participant", stuck)
        paused = dict.fromkeys(sorted(nodes.paused_hosts(store))[:MAX_PARTICIPANTS], 1)
        yield _gauge("tcc_participant_paused", "Calls to this participant are held.", "participant", paused)
        waiting = dict.fromkeys(AWAITED, 0) | overview.count_tagged(store, tags.WAITS_FOR)
        yield _gauge("tcc_transactions_waiting", "For a signal, a timer or a person.", "for", waiting)
        oldest = ages.oldest_at_work(store) or self._now
        yield self._age("tcc_oldest_unfinished_age_seconds", "Since its start or its latest wait, or 0.", oldest)
        due_at = ages.earliest_overdue(store, self._now) or self._now
        yield self._age("tcc_timer_overdue_seconds", "Of the oldest timer that is due and has not fired, or 0.", due_at)
        overdue = store.count_overdue_sagas(self._now)
        yield GaugeMetricFamily("tcc_sagas_overdue", "Choreographed sagas.", overdue)
        yield GaugeMetricFamily("tcc_coordinators", "Live processes.", len(nodes.live(store, self._now)))

    def _age(self, name: str, meaning: str, since: float) -> Metric:
        return GaugeMetricFamily(name, meaning, max(self._now - since, 0.0))


def _counters(tally: Tally) -> Iterator[Metric]:
    def of(event: str) -> Tally:
        return sorted(entry for entry in tally if entry[0].event == event)

    yield _counter("tcc_transactions_started", "Transactions stored.", of(STARTED), "mode")
    yield _counter("tcc_transactions_finished", "Transactions that have ended.", of(FINISHED), "mode", "outcome")
    yield _histogram("tcc_transaction_duration_seconds", "From submission to the end.", of(FINISHED), "mode", "outcome")
    yield _counter("tcc_calls", "Calls to participants.", of(CALLED), "participant", "operation", "outcome")
    yield _counter("tcc_call_retries", "Calls that followed a failure.", of(RETRIED), "participant", "operation")
    yield _counter("tcc_alert_failures", "Posts that the alert URL did not take.", of(ALERTED), "outcome")
    answered = add_up([(series._replace(outcome=""), n) for series, n in of(CALLED) if series.outcome != QUEUED])
    yield _histogram("tcc_call_duration_seconds", "Until the reply or failure.", answered, "participant", "operation")


def _counter(name: str, meaning: str, tally: Tally, *labels: str) -> Metric:
    family = CounterMetricFamily(name, meaning, labels=labels)
    for series, numbers in tally:
        family.add_metric([_LABELS[label](series) for label in labels], count(numbers))
    return family


def _histogram(name: str, meaning: str, tally: Tally, *labels: str) -> Metric:
    family = HistogramMetricFamily(name, meaning, labels=labels)
    for series, numbers in tally:
        buckets = list(zip(_BOUNDS, accumulate(numbers[1:]), strict=True))
        family.add_metric([_LABELS[label](series) for label in labels], buckets, numbers[0])
    return family


def _gauge(name: str, meaning: str, label: str, values: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
