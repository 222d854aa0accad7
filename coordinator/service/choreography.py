"""Follows choreographed sagas through the reports that services' relays send. Every function blocks."""

from collections import defaultdict

import msgspec
from msgspec import UNSET, Struct, UnsetType

from coordinator.core.views import Time, optional_time
from coordinator.engine.engine import Engine
from coordinator.engine.observers import log
from coordinator.service.queries import read_cursor
from coordinator.store import shared_settings
from coordinator.store.interface import Store
from coordinator.store.values import OVERDUE, RUNNING, SAGA_ENDS, SagaEvent, SagaRow
from tcc.errors import RequestError
from tcc.events.brokers import Delivery
from tcc.events.event import SagaReport, parse_time
from tcc.protocol import format_time, is_name

STATES = (RUNNING, OVERDUE, *SAGA_ENDS)
EVENTS_SHOWN = 1000

_LAST_SECOND = 253_402_300_799  # Of the year 9999, beyond which no time can be shown.


class EventView(Struct):
    id: str
    topic: str
    source: str | None
    cause: str | None
    depth: int
    published_at: Time


class SagaView(Struct):
    id: str
    state: str
    overdue: bool
    started_at: Time
    deadline: Time
    finished_at: Time | None
    events: list[EventView] | UnsetType = UNSET  # Left out of lists.


class SagaPage(Struct):
    sagas: list[SagaView]
    next: str | None


def take_report(engine: Engine, timeout: float, delivery: Delivery) -> None:
    try:
        report, published_at = _read_report(delivery.message.body)
    except (ValueError, RecursionError) as error:
        log.warning("dropped a saga report: %.200r", str(error))
    else:
        record(engine.store, report, published_at, engine.clock.now(), timeout)


def record(store: Store, report: SagaReport, published_at: float, now: float, timeout: float) -> None:
    """Stores a report. Reports may come twice and in any order."""
    saga = SagaRow(report.saga, report.end or RUNNING, now, now + timeout, published_at if report.end else None)
    event = SagaEvent(report.id, report.topic, report.source, report.cause, published_at) if report.topic else None
    store.record_saga(saga, event)


def purge(engine: Engine) -> None:
    retention = shared_settings.read(engine.store).retention_for(engine.settings)
    while retention and engine.store.purge_sagas(engine.clock.now() - retention):
        pass


def list_sagas(store: Store, state: str | None = None, cursor: str | None = None, limit: int = 50) -> SagaPage:
    """Lists sagas, newest first. The state "running" includes the overdue."""
    if state is not None and state not in STATES:
        raise RequestError(400, "invalid", f"Must be one of: {', '.join(STATES)}.", "state")
    now = store.now()
    rows = store.list_sagas(state, read_cursor(cursor), limit + 1, now)
    last = rows[limit - 1] if len(rows) > limit else None
    return SagaPage([_summary(row, now) for row in rows[:limit]], f"{last.started_at!r}_{last.id}" if last else None)


def get_saga(store: Store, id: str) -> SagaView:
    found = store.load_saga(id, EVENTS_SHOWN) if is_name(id) else None
    if found is None:
        raise RequestError(404, "not_found", f"there is no saga {id[:128]!r}")
    return msgspec.structs.replace(_summary(found[0], store.now()), events=_chain(found[1]))


def count_overdue(store: Store) -> int:
    return store.count_overdue_sagas(store.now())


def _read_report(body: bytes) -> tuple[SagaReport, float]:
    report = msgspec.json.decode(body, type=SagaReport)
    for field in ("saga", "id", "topic", "source"):
        if (name := getattr(report, field)) is not None and not is_name(name):
            raise ValueError(f"its {field} is not a name")
    published_at = parse_time(report.published_at)
    if published_at is None or not 0 <= published_at < _LAST_SECOND:
        raise ValueError("its published_at is not an RFC 3339 time")
    if report.cause is not None and not is_name(report.cause):  # A foreign message, which no report can name either.
        report = msgspec.structs.replace(report, cause=None)
    return report, published_at


def _summary(saga: SagaRow, now: float) -> SagaView:
    is_overdue, deadline = saga.state == RUNNING and saga.deadline < now, format_time(min(saga.deadline, _LAST_SECOND))
    started_at, finished_at = format_time(saga.started_at), optional_time(saga.finished_at)
    return SagaView(saga.id, saga.state, is_overdue, started_at, deadline, finished_at)


def _chain(links: list[SagaEvent]) -> list[EventView]:
    """Lists each event after its cause, whatever the services' clocks say."""
    known = {link.id for link in links}
    effects = defaultdict(list)
    for link in links:
        effects[link.cause].append(link)
    first = [link for link in links if link.cause not in known]
    # Every link is a starting point in the end, so that even causes which form a circle are shown.
    pending = [(link, 0) for link in reversed([*first, *links])]
    chain: dict[str, EventView] = {}
    while pending:
        link, depth = pending.pop()
        if link.id not in chain:
            published_at = format_time(link.published_at)
            chain[link.id] = EventView(link.id, link.topic, link.source, link.cause, depth, published_at)
            pending += [(effect, depth + 1) for effect in reversed(effects[link.id])]
    return list(chain.values())
