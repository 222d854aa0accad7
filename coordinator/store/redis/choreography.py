"""Choreographed sagas and their events, spread over the partitions by the saga's id."""

from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec

from coordinator.store.claims import BATCH_ROWS
from coordinator.store.redis import indexes, rows
from coordinator.store.redis.cells import ANYTHING, DELETED, NOTHING, Cell, Cells, required, value_of
from coordinator.store.redis.indexes import TIME_BYTES, Hit, Span, time_key
from coordinator.store.values import OVERDUE, RUNNING, SAGA_ENDS, Cursor, SagaEvent, SagaRow

_SAGA = b"g"  # The field is this and the id. The entry is this, STATE 0 STARTED.
_DEADLINES = b"r\0"  # Entries of the running: DEADLINE
_EVENT = b"e"  # The field is this, SAGA 0 ID. The entry is this, SAGA 0 PUBLISHED.

_decode_saga = msgspec.msgpack.Decoder(SagaRow).decode
_decode_event = msgspec.msgpack.Decoder(SagaEvent).decode


def record(cells: Cells, saga: SagaRow, event: SagaEvent | None) -> None:
    partition, field = cells.partitions.of(saga.id), _SAGA + saga.id.encode()
    changes = [(partition, [(field, NOTHING, _encode(saga))])]
    if event:
        start = rows.group(_EVENT, saga.id)
        value = value_of(b"", [start + time_key(event.published_at)], msgspec.msgpack.encode(event))
        changes.append((partition, [(start + event.id.encode(), NOTHING, value)]))
    is_done = required(cells.write(changes))[0]
    while saga.finished_at is not None and not is_done and (cell := cells.get(partition, field)):
        stored = _decode_saga(cell.body)
        if stored.finished_at is not None and stored.finished_at >= saga.finished_at:
            return
        ended = stored._replace(state=saga.state, finished_at=saga.finished_at)
        is_done = cells.change(partition, [(field, cell.head, _encode(ended))])


def page(cells: Cells, state: str | None, before: Cursor | None, limit: int, now: float) -> list[SagaRow]:
    states = (RUNNING, *SAGA_ENDS) if state is None else (RUNNING if state == OVERDUE else state,)
    high = time_key(before.created_at) + _SAGA + before.id.encode(errors="replace") if before else indexes.END
    spans = [Span(rows.group(_SAGA, one), high=high) for one in states]
    found = _read(cells, indexes.scan(cells, cells.partitions.by_id, spans, limit, backwards=True), limit)
    return list(islice((saga for _, saga in found if state != OVERDUE or saga.deadline < now), limit))


def load(cells: Cells, id: str, limit: int) -> tuple[SagaRow, list[SagaEvent]] | None:
    if not (cell := cells.get(cells.partitions.of(id), _SAGA + id.encode())):
        return None
    events = required(cells.read([(hit.partition, _field_of(hit)) for hit in islice(_events(cells, id), limit)]))
    return _decode_saga(cell.body), [_decode_event(event.body) for event in events if event]


def count_overdue(cells: Cells, now: float) -> int:
    return indexes.size_of(cells, cells.partitions.by_id, [Span(_DEADLINES, high=time_key(now))])


def purge(cells: Cells, horizon: float) -> int:
    spans = [Span(rows.group(_SAGA, state), high=time_key(horizon)) for state in SAGA_ENDS]
    found = _read(cells, indexes.scan(cells, cells.partitions.by_id, spans, BATCH_ROWS, skips_down=True), BATCH_ROWS)
    changes = []
    for cell, saga in islice((one for one in found if (one[1].finished_at or 0.0) < horizon), BATCH_ROWS):
        events = [(_field_of(hit), ANYTHING, DELETED) for hit in _events(cells, saga.id)]
        changes.append((cells.partitions.of(saga.id), [(_SAGA + saga.id.encode(), cell.head, DELETED), *events]))
    return sum(required(cells.write(changes)))


def _encode(saga: SagaRow) -> bytes:
    entries = [rows.group(_SAGA, saga.state) + time_key(saga.started_at)]
    if saga.state == RUNNING:
        entries.append(_DEADLINES + time_key(saga.deadline))
    return value_of(time_key(saga.finished_at or 0.0), entries, msgspec.msgpack.encode(saga))


def _read(cells: Cells, hits: Iterable[Hit], at_once: int) -> Iterator[tuple[Cell, SagaRow]]:
    for batch in indexes.batches(hits, at_once):
        found = required(cells.read([(hit.partition, _field_of(hit)) for hit in batch]))
        yield from ((cell, _decode_saga(cell.body)) for cell in found if cell)


def _events(cells: Cells, id: str) -> Iterator[Hit]:
    return indexes.scan(cells, [cells.partitions.of(id)], [Span(rows.group(_EVENT, id))])


def _field_of(hit: Hit) -> bytes:
    return hit.rest[TIME_BYTES:]
