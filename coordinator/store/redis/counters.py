"""Counters, in one cell of the home partition for each slice of time."""

import os
from collections.abc import Callable

from coordinator.store.interface import Counters
from coordinator.store.redis import indexes
from coordinator.store.redis.cells import ANYTHING, DELETED, NOTHING, Cells, required, value_of
from coordinator.store.redis.indexes import Span, time_key
from coordinator.store.values import Slice

_SLICE = b"m"  # Its one index entry, and the start of its field. The length and the start follow.


def read(cells: Cells, seconds: int, since: int) -> Counters:
    slices = _slices(cells, seconds, time_key(since), indexes.END)
    found = required(cells.read([(cells.partitions.home, _field(one)) for one in slices], is_durable=False))
    return {one: cell.body for one, cell in zip(slices, found, strict=True) if cell}


def change(cells: Cells, slices: list[Slice], change: Callable[[Counters], Counters], keep: int) -> None:
    home, is_done = cells.partitions.home, False
    while not is_done:
        found = required(cells.read([(home, _field(one)) for one in slices], is_durable=False))
        stored = {one: cell for one, cell in zip(slices, found, strict=True) if cell}
        puts = []
        for one, data in change({one: cell.body for one, cell in stored.items()}).items():
            expected = stored[one].head if one in stored else NOTHING
            puts.append((_field(one), expected, value_of(os.urandom(8), [_SLICE], data)))
            if one.seconds and one not in stored:
                too_old = _slices(cells, one.seconds, b"", indexes.time_after(one.start - keep * one.seconds))
                puts += [(_field(old), ANYTHING, DELETED) for old in too_old]
        is_done = cells.change(home, puts)


def _field(one: Slice) -> bytes:
    return _SLICE + time_key(one.seconds) + time_key(one.start)


def _slices(cells: Cells, seconds: int, low: bytes, high: bytes) -> list[Slice]:
    hits = indexes.scan(cells, [cells.partitions.home], [Span(_SLICE + _SLICE + time_key(seconds), low, high)])
    return [Slice(seconds, int(indexes.read_time(hit.rest))) for hit in hits]
