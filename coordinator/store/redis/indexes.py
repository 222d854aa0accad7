"""Reads the partitions' indexes as if they were one. An entry only points to a cell, so it need not be durable."""

import heapq
import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from coordinator.store.interface import StoreUnavailable
from coordinator.store.redis import scripts
from coordinator.store.redis.cells import Cells, required
from coordinator.store.redis.partitions import Call, Partition

T = TypeVar("T")

TIME_BYTES = 8
END = b"\xff"  # After any text or time.
PAGE_ENTRIES = 1000
ALL_GROUPS = 10**9

_double = struct.Struct(">d")


def time_key(at: float) -> bytes:
    """Returns bytes that sort as the times do."""
    return _double.pack(at if at > 0 else 0.0)


def time_after(at: float) -> bytes:
    return time_key(math.nextafter(at, math.inf))


def read_time(key: bytes) -> float:
    return float(_double.unpack_from(key)[0])


class Span(NamedTuple):
    """The entries with this prefix whose remaining bytes are at least `low` and less than `high`."""

    prefix: bytes
    low: bytes = b""
    high: bytes = END

    def bounds(self) -> tuple[bytes, bytes]:
        return b"[" + self.prefix + self.low, b"(" + self.prefix + self.high


class Hit(NamedTuple):
    rest: bytes  # The entry, after its span's prefix.
    entry: bytes
    partition: Partition


class Group(NamedTuple):
    first: bytes  # A whole entry.
    size: int


def scan(
    cells: Cells,
    partitions: Sequence[Partition],
    spans: Sequence[Span],
    expected: int = PAGE_ENTRIES,
    *,
    backwards: bool = False,
    skips_down: bool = False,
) -> Iterator[Hit]:
    """Merges the spans of all the partitions. It reads about as much as is expected, and more when that is needed."""
    limit = max(min(expected, 2 * expected // len(partitions) + 3, PAGE_ENTRIES), 1)

    def read_on(partition: Partition, span: Span, entries: list[bytes], limit: int) -> Iterator[Hit]:
        while True:
            yield from (Hit(entry[len(span.prefix) :], entry, partition) for entry in entries)
            if len(entries) < limit:
                return
            last, limit = entries[-1][len(span.prefix) :], min(4 * limit, PAGE_ENTRIES)
            span = span._replace(high=last) if backwards else span._replace(low=last + b"\0")
            [entries] = first_entries(cells, [partition], [span], limit, backwards)[partition]

    pages = first_entries(cells, partitions, spans, limit, backwards, skips_down)
    streams = [
        read_on(partition, span, entries, limit)
        for partition, found in pages.items()
        for span, entries in zip(spans, found, strict=True)
        if entries
    ]
    return heapq.merge(*streams, reverse=backwards)


def first_entries(
    cells: Cells,
    partitions: Sequence[Partition],
    spans: Sequence[Span],
    limit: int,
    backwards: bool = False,
    skips_down: bool = False,
) -> dict[Partition, list[list[bytes]]]:
    """Returns the first whole entries of each span in each partition."""
    bounds = [bound for span in spans for bound in span.bounds()[:: -1 if backwards else 1]]
    arguments = [b"ZREVRANGEBYLEX" if backwards else b"ZRANGEBYLEX", b"%d" % limit, *bounds]
    return _ask_each(cells, partitions, scripts.SCAN, arguments, skips_down)


def groups(
    cells: Cells,
    partitions: Sequence[Partition],
    spans: Sequence[Span],
    *,
    offset: int = 0,
    limit: int = ALL_GROUPS,
    skips_down: bool = False,
) -> dict[Partition, list[Group]]:
    """Groups the entries by their bytes up to the first zero after the offset. The cost is for each group."""
    arguments = [b"%d" % offset, b"%d" % limit, *(bound for span in spans for bound in span.bounds())]
    found = _ask_each(cells, partitions, scripts.GROUPS, arguments, skips_down)
    return {partition: list(map(Group, reply[::2], reply[1::2])) for partition, reply in found.items() if reply}


def size_of(cells: Cells, partitions: Sequence[Partition], spans: Sequence[Span]) -> int:
    return sum(group.size for some in groups(cells, partitions, spans).values() for group in some)


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def _ask_each(
    cells: Cells, partitions: Sequence[Partition], script: scripts.Script, arguments: list[bytes], skips_down: bool
) -> dict[Partition, Any]:
    replies = cells.servers.run([Call(partition, script, arguments) for partition in partitions], is_durable=False)
    answers = zip(partitions, replies, strict=True)
    found = {partition: reply for partition, reply in answers if not isinstance(reply, StoreUnavailable)}
    if len(found) < len(partitions) and not (skips_down and found):
        required(replies)
    return found
