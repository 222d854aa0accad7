"""Which node works on which transaction. A shard that is down is left out, so that it holds up only its own work."""

from collections.abc import Iterator
from itertools import islice

from coordinator.store.claims import BATCH_ROWS
from coordinator.store.redis import indexes, rows
from coordinator.store.redis.cells import Cells, required
from coordinator.store.redis.indexes import TIME_BYTES, Span, read_time, time_after
from coordinator.store.redis.partitions import Partition
from coordinator.store.values import NOBODY, WOKEN, Backlog, Due, Row

# With more due times than this in one partition, it is quicker to ask each of its lanes.
DUE_TIMES_READ = 200

_LANE_AT = len(rows.BY_DUE) + TIME_BYTES


def backlogs(cells: Cells, due_by: float, due_after: float | None = None) -> list[Backlog]:
    times = [(b"" if due_after is None else time_after(due_after), time_after(due_by))]
    if due_after is not None and due_after >= WOKEN:
        times.append((b"", time_after(WOKEN)))
    spans = [Span(rows.BY_DUE, *one) for one in times]
    found = indexes.groups(cells, cells.partitions.by_id, spans, offset=_LANE_AT, limit=DUE_TIMES_READ, skips_down=True)
    crowded = [partition for partition, some in found.items() if len(some) == DUE_TIMES_READ]
    pieces = list(_by_lane(cells, crowded, times)) if crowded else []
    for entry, size in (group for some in found.values() if len(some) < DUE_TIMES_READ for group in some):
        pieces.append(_backlog(entry[_LANE_AT:], entry[len(rows.BY_DUE) :], size))
    totals: dict[tuple[str, bool, bool], tuple[float, int]] = {}
    for lane, stuck, due_at, count in pieces:
        key = (lane, stuck, due_after is not None and due_at == WOKEN)
        earliest, total = totals.get(key, (due_at, 0))
        totals[key] = (min(earliest, due_at), total + (count or 0))
    return [Backlog(lane, stuck, at, None if woken else size) for (lane, stuck, woken), (at, size) in totals.items()]


def move(cells: Cells, due: Due, limit: int, owner: str, due_at: float | None = None) -> list[str]:
    moved: list[str] = []
    candidates = _candidates(cells, due, limit)
    while ids := list(islice(candidates, limit - len(moved))):  # Another node may have taken some first.
        found = [(cell, row) for cell, row in rows.read(cells, ids, skips_down=True) if _matches(row, due)]
        changes = [
            rows.replacement(cells, cell, row._replace(owner=owner, due_at=row.due_at if due_at is None else due_at))
            for cell, row in found
        ]
        results = cells.write(changes)
        moved += [row.id for (_, row), result in zip(found, results, strict=True) if result is True]
        if not moved:
            required(results)
    return moved


def find(cells: Cells, due: Due, limit: int | None) -> list[str]:
    ids = _candidates(cells, due, limit or indexes.PAGE_ENTRIES)
    if (due.lanes is None or due.owner != NOBODY) and (due.lanes, due.stuck) != (None, None):  # No index has these.
        found = (row for some in indexes.batches(ids, BATCH_ROWS) for _, row in rows.read(cells, some, skips_down=True))
        ids = (row.id for row in found if _matches(row, due))
    return list(islice(ids, limit))


def _candidates(cells: Cells, due: Due, expected: int) -> Iterator[str]:
    if due.owner != NOBODY:
        prefixes = [rows.group(rows.BY_OWNER, due.owner)]
    elif due.lanes is None:
        prefixes = [rows.BY_DUE]
    else:
        flags = (False, True) if due.stuck is None else (due.stuck,)
        prefixes = [rows.lane_group(lane, stuck) for lane in due.lanes for stuck in flags]
    spans = [Span(prefix, time_after(due.after), time_after(due.by)) for prefix in prefixes]
    return map(rows.id_of, indexes.scan(cells, cells.partitions.by_id, spans, expected, skips_down=True))


def _matches(row: Row, due: Due) -> bool:
    is_in_lane = (due.lanes is None or row.lane in due.lanes) and due.stuck in (None, row.stuck)
    return row.owner == due.owner and is_in_lane and due.after < row.due_at <= due.by


def _by_lane(cells: Cells, partitions: list[Partition], times: list[tuple[bytes, bytes]]) -> Iterator[Backlog]:
    every_lane = indexes.groups(cells, partitions, [Span(rows.BY_LANE)], skips_down=True)
    lanes = {group.first.partition(b"\0")[0] + b"\0" for some in every_lane.values() for group in some}
    spans = [Span(lane, *one) for lane in lanes for one in times]
    for some in indexes.groups(cells, partitions, spans, skips_down=True).values():
        for entry, size in some:
            yield _backlog(entry[len(rows.BY_LANE) :], entry.partition(b"\0")[2], size)


def _backlog(flag_and_lane: bytes, due: bytes, size: int) -> Backlog:
    return Backlog(flag_and_lane[1:].partition(b"\0")[0].decode(), flag_and_lane[:1] == b"1", read_time(due), size)
