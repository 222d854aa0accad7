"""How the whole system is doing, for operators. Every function blocks."""

from typing import NamedTuple

from msgspec import Struct

from coordinator.core.transitions import UNFINISHED, State
from coordinator.store import nodes, statistics, tags, tally
from coordinator.store.causes import COORDINATOR
from coordinator.store.interface import Store
from coordinator.store.tally import ALERTED, CALLED, DROPPED, FINISHED, OTHER, STARTED, Numbers, Tally
from coordinator.store.values import Listed
from tcc.protocol import Outcome, format_time

WINDOWS = {"10m": (10, 60), "1h": (60, 60), "24h": (1800, 48)}  # name: (seconds in a slice, slices)
DEFAULT_WINDOW = "10m"


class Cause(NamedTuple):
    text: str
    participant: str
    operation: str
    error: str
    transactions: int


class Activity(NamedTuple):
    """What happened in one span of time."""

    start: float
    seconds: float  # As far as they have passed.
    started: int
    committed: int
    aborted: int
    median: float | None
    p99: float | None


class Health(Struct):
    participant: str
    stuck: int = 0
    paused_since: str | None = None
    calls: int = 0
    failures: int = 0  # Calls that went unanswered.
    p95_seconds: float | None = None


class History:
    """The counts of a recent window of time."""

    def __init__(self, store: Store, window: str, now: float) -> None:
        seconds, number = WINDOWS[window]
        first = (int(now // seconds) - number + 1) * seconds
        stored = statistics.slices(store, seconds, first)
        starts = range(first, first + number * seconds, seconds)
        self.tally = tally.add_up(*stored.values())
        self.slices = [_activity(at, min(max(now - at, 1), seconds), stored.get(at, [])) for at in starts]
        self.whole = _activity(first, now - first, self.tally)


def count_unfinished(store: Store) -> dict[State, int]:
    counts = store.count("state")
    return {state: counts.get(state, 0) for state in UNFINISHED}


def oldest_unfinished(store: Store, limit: int) -> list[Listed]:
    rows = store.rows(list({id for state in UNFINISHED for id in store.find(state, limit)}))
    return [Listed.of(row) for row in sorted(rows, key=lambda row: (row.created_at, row.id))[:limit]]


def count_stuck(store: Store) -> dict[str, int]:
    """Counts each stuck transaction once, under its first cause. The commonest comes first."""
    return dict(sorted(store.count("cause").items(), key=lambda item: (-item[1], item[0])))


def count_tagged(store: Store, kind: str) -> dict[str, int]:
    """Counts the transactions by the value of their tags of one kind, the commonest first."""
    prefix = tags.tag(kind, "")
    counts = sorted(store.count_tags(prefix).items(), key=lambda item: (-item[1], item[0]))
    return {tag.removeprefix(prefix): number for tag, number in counts}


def causes(store: Store) -> list[Cause]:
    """Says why transactions are stuck, the commonest reason first. One that is stuck twice counts under both."""
    found = []
    for text, number in count_tagged(store, tags.CAUSE).items():
        participant, operation, error = [*text.split(" ", 2), "", ""][:3]
        found.append(Cause(text, participant, operation, error, number))
    return found


def participants(store: Store, counted: Tally) -> list[Health]:
    """Lists the participants that were called lately, hold up work, or are paused; the worst first."""
    found: dict[str, Health] = {}
    durations: dict[str, list[Numbers]] = {}

    def health_of(host: str) -> Health:
        return found.get(host) or found.setdefault(host, Health(host))

    for series, numbers in counted:
        if series.event == CALLED and series.participant != OTHER:
            health = health_of(series.participant)
            health.calls += tally.count(numbers)
            health.failures += tally.count(numbers) if series.outcome == Outcome.UNKNOWN else 0
            if len(numbers) > 2:
                durations.setdefault(series.participant, []).append(numbers)
    for host, some in durations.items():
        found[host].p95_seconds = tally.quantile(tally.merge(some), 0.95)
    for host, number in count_tagged(store, tags.STUCK_AT).items():
        if host != COORDINATOR:
            health_of(host).stuck = number
    for host, since in nodes.paused_hosts(store).items():
        health_of(host).paused_since = format_time(since)
    return sorted(found.values(), key=lambda one: (not one.paused_since, -one.stuck, -one.failures, one.participant))


def dropped_alerts(store: Store, now: float) -> int:
    """Counts the alerts that the alert URL has refused in the last 24 hours."""
    counted = History(store, "24h", now).tally
    return sum(tally.count(numbers) for series, numbers in counted if series == tally.Series(ALERTED, "", DROPPED))


def recent_participants(store: Store, now: float) -> list[Health]:
    return participants(store, History(store, DEFAULT_WINDOW, now).tally)


def _activity(start: float, seconds: float, counted: Tally) -> Activity:
    def merged(event: str, outcome: str = "") -> Numbers:
        return tally.merge(numbers for series, numbers in counted if (series.event, series.outcome) == (event, outcome))

    committed, aborted = merged(FINISHED, State.COMMITTED), merged(FINISHED, State.ABORTED)
    finished = tally.merge([committed, aborted])
    started, *ends = (tally.count(numbers) for numbers in (merged(STARTED), committed, aborted))
    median, p99 = tally.quantile(finished, 0.5), tally.quantile(finished, 0.99)
    return Activity(start, seconds, started, ends[0], ends[1], median, p99)
