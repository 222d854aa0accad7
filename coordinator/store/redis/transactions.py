"""Saves, loads and purges transactions. A row shares its partition with its parts and its alerts."""

from itertools import islice
from typing import Any

from coordinator.core.transitions import FINISHED
from coordinator.store.alerts import StoredAlert
from coordinator.store.claims import BATCH_ROWS
from coordinator.store.decoding import decode, part_numbers
from coordinator.store.interface import PartlyUnavailable, StoreFull, StoreUnavailable
from coordinator.store.redis import alerts, indexes, locks, rows
from coordinator.store.redis.cells import (
    ANYTHING,
    DELETED,
    NOTHING,
    Cell,
    Cells,
    Change,
    Put,
    Writing,
    required,
    stamped,
    value_of,
)
from coordinator.store.redis.indexes import Span
from coordinator.store.values import Damaged, Loaded, Rejected, Result, Row, Saved, Write

_PART = b"p"  # Its one index entry, and the start of its field. The run and the number follow.


def save(cells: Cells, writes: list[Write]) -> list[Result]:
    results: dict[str, Any] = {}
    changes: dict[str, Change] = {}
    for write in writes:
        try:
            changes[write.row.id] = _change_of(cells, write)
        except (TypeError, ValueError) as error:
            results[write.row.id] = Rejected(type(error).__name__)
        except StoreUnavailable as error:
            results[write.row.id] = error
    are_new = [write.row.version == 1 for write in writes if write.row.id in changes]
    results.update(zip(changes, map(result_of, cells.write(list(changes.values()), are_new)), strict=True))
    # A caller that repeats its request must learn the outcome, even from a full server.
    refused = [id for id, result in results.items() if isinstance(result, StoreFull)]
    for id, stored in zip(refused, cells.read([rows.place_of(cells, id) for id in refused]), strict=True):
        results[id] = Saved.STALE if isinstance(stored, Cell) else stored or results[id]
    locks.follow(cells, [write for write in writes if write.extras and results[write.row.id] is Saved.YES])
    return [results[write.row.id] for write in writes]


def one_trip(cells: Cells, writes: list[Write]) -> Writing | None:
    """Returns the calls of a batch that needs nothing else, or None to leave the batch to `save`."""
    for extras in (write.extras for write in writes if write.extras):
        if extras.request_locks or extras.release_locks or extras.encoded.drop_parts_before:
            return None
    try:
        return Writing([_change_of(cells, write) for write in writes], [write.row.version == 1 for write in writes])
    except (TypeError, ValueError):
        return None


def result_of(written: bool | Exception) -> Result:
    return Saved.YES if written is True else Saved.STALE if written is False else written


def load(cells: Cells, ids: list[str]) -> list[Loaded | Damaged | None]:
    found = {row.id: row for row in read_rows(cells, ids)}
    return [_assemble(cells, found[id]) if id in found else None for id in ids]


def read_rows(cells: Cells, ids: list[str]) -> list[Row]:
    return [row for _, row in rows.read(cells, ids)]


def versions(cells: Cells, ids: list[str]) -> dict[str, int]:
    return {row.id: row.version for some in indexes.batches(ids, BATCH_ROWS) for row in read_rows(cells, some)}


def purge(cells: Cells, horizon: float) -> int:
    spans = [Span(rows.group(rows.BY_STATE, state), high=indexes.time_key(horizon)) for state in sorted(FINISHED)]
    hits = indexes.scan(cells, cells.partitions.by_id, spans, BATCH_ROWS, skips_down=True)
    old = (
        (cell, row)
        for ids in indexes.batches(map(rows.id_of, hits), BATCH_ROWS)
        for cell, row in rows.read(cells, ids, skips_down=True)
        if row.owner is None and row.finished_at is not None and row.finished_at < horizon
    )
    changes = []
    for cell, row in islice(old, BATCH_ROWS):
        partition, field = rows.place_of(cells, row.id)
        parts = _without_parts(cells, row, indexes.END) if part_numbers(row) else []
        changes.append((partition, [(field, cell.head, DELETED), *parts]))
    return sum(required(cells.write(changes)))


def _change_of(cells: Cells, write: Write) -> Change:
    row, extras = write.row, write.extras
    partition, field = rows.place_of(cells, row.id)
    expected = NOTHING if row.version == 1 else stamped(rows.stamp(row.run, row.version - 1))
    puts = [(field, expected, rows.encode(row))]
    if extras:
        encoded = extras.encoded
        puts += [(_part(row, number), ANYTHING, value_of(b"", [_PART], data)) for number, data in encoded.new_parts]
        if encoded.drop_parts_before:
            puts += _without_parts(cells, row, encoded.drop_parts_before.to_bytes(4))
        if extras.alert:
            puts.append(alerts.addition(StoredAlert((row.run, row.version), extras.now, extras.alert), ANYTHING))
    return partition, puts


def _part(row: Row, number: int) -> bytes:
    return rows.group(_PART, row.run) + number.to_bytes(4)


def _without_parts(cells: Cells, row: Row, before: bytes) -> list[Put]:
    start = rows.group(_PART, row.run)
    hits = indexes.scan(cells, [cells.partitions.of(row.id)], [Span(_PART + start, high=before)])
    return [(start + hit.rest, ANYTHING, DELETED) for hit in hits]


def _assemble(cells: Cells, row: Row) -> Loaded | Damaged | None:
    numbers = part_numbers(row)
    found = cells.read([(cells.partitions.of(row.id), _part(row, number)) for number in numbers])
    if failure := next((one for one in found if isinstance(one, StoreUnavailable)), None):
        raise PartlyUnavailable(str(failure), frozenset([row.id]))
    if len(parts := [one.body for one in found if isinstance(one, Cell)]) == len(numbers):
        return decode(row, parts)
    for newer in read_rows(cells, [row.id]):  # The parts were compacted or purged after the row was read.
        return Damaged("some of its parts are missing") if newer.version == row.version else _assemble(cells, newer)
    return None
