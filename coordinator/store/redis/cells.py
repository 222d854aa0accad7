"""Cells: all that the store keeps. This is a storage format.

A cell is a field in its partition's hash. Its value has a stamp to compare, the starts of its index entries, and a
body. A partition's index is one sorted set, ordered by bytes, in which each entry ends with its cell's field. The
write script keeps the two in step.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from coordinator.store.interface import StoreUnavailable
from coordinator.store.redis import scripts
from coordinator.store.redis.partitions import Call, Partition, Partitions
from coordinator.store.redis.servers import Servers

T = TypeVar("T")

# What a put can expect, besides the start of the stored value.
ANYTHING, NOTHING = b"*", b"-"
DELETED = b""

Put = tuple[bytes, bytes, bytes]  # A field, what is expected there, and its new value.
Change = tuple[Partition, list[Put]]  # All of its puts happen, or none.
Place = tuple[Partition, bytes]

_short, _long = struct.Struct(">H").pack, struct.Struct(">I").pack


class Cell(NamedTuple):
    head: bytes  # Expect this to write only if neither the stamp nor the entries have changed.
    body: bytes

    @classmethod
    def of(cls, value: bytes) -> "Cell":
        entries_at = 6 + int.from_bytes(value[:2])
        body_at = entries_at + int.from_bytes(value[entries_at - 4 : entries_at])
        return cls(value[:body_at], value[body_at:])

    @property
    def stamp(self) -> bytes:
        return self.head[2 : 2 + int.from_bytes(self.head[:2])]

    @property
    def entries(self) -> list[bytes]:
        entries, at = [], 6 + int.from_bytes(self.head[:2])
        while at < len(self.head):
            start, at = at + 2, at + 2 + int.from_bytes(self.head[at : at + 2])
            entries.append(self.head[start:at])
        return entries


def stamped(stamp: bytes) -> bytes:
    """Returns what a put expects in order to replace a cell with this stamp."""
    return _short(len(stamp)) + stamp


def value_of(stamp: bytes, entries: Iterable[bytes], body: bytes) -> bytes:
    listed = b"".join([_short(len(entry)) + entry for entry in entries])
    return b"".join([_short(len(stamp)), stamp, _long(len(listed)), listed, body])


def required(results: Sequence[T | StoreUnavailable]) -> list[T]:
    """Raises the first failure, if there is one."""
    found = []
    for result in results:
        if isinstance(result, StoreUnavailable):
            raise type(result)(*result.args)
        found.append(result)
    return found


class Writing:
    """Turns changes into one call for each partition, and the replies into a result for each change."""

    def __init__(self, changes: Sequence[Change], are_new: Sequence[bool] | None = None) -> None:
        groups: defaultdict[tuple[Partition, bool], tuple[list[int], list[bytes]]] = defaultdict(lambda: ([], []))
        for number, (partition, puts) in enumerate(changes):
            numbers, arguments = groups[partition, are_new is not None and are_new[number]]
            numbers.append(number)
            arguments.append(b"%d" % len(puts))
            for put in puts:
                arguments += put
        self.calls = [
            Call(partition, scripts.ADD if is_new else scripts.WRITE, arguments)
            for (partition, is_new), (_, arguments) in groups.items()
        ]
        self._numbers = [numbers for numbers, _ in groups.values()]
        self._size = len(changes)

    def results(self, replies: list[Any]) -> list[Any]:
        """Says for each change whether it happened. A call's failure is passed on to all of its changes."""
        results: list[Any] = [None] * self._size
        for numbers, reply in zip(self._numbers, replies, strict=True):
            for position, number in enumerate(numbers):
                results[number] = reply[position] == ord("1") if isinstance(reply, bytes) else reply
        return results


class Cells:
    """Reads and writes cells, in one round trip to each shard. A shard's failure is the result of its own items."""

    def __init__(self, servers: Servers, partitions: Partitions) -> None:
        self.servers = servers
        self.partitions = partitions

    def read(self, places: Sequence[Place], is_durable: bool = True) -> list[Cell | StoreUnavailable | None]:
        """Returns only what is durable. Another writer may still be waiting for the disk or a replica."""
        fields: defaultdict[Partition, list[bytes]] = defaultdict(list)
        for partition, field in places:
            fields[partition].append(field)
        replies = self.servers.run([Call(one, scripts.READ, some) for one, some in fields.items()], is_durable)
        values = {
            partition: iter(reply if isinstance(reply, list) else [reply] * len(some))
            for (partition, some), reply in zip(fields.items(), replies, strict=True)
        }
        found = [next(values[partition]) for partition, _ in places]
        return [Cell.of(value) if isinstance(value, bytes) else value for value in found]

    def get(self, partition: Partition, field: bytes) -> Cell | None:
        return required(self.read([(partition, field)]))[0]

    def write(
        self, changes: Sequence[Change], are_new: Sequence[bool] | None = None, is_durable: bool = True
    ) -> list[bool | StoreUnavailable]:
        """A server at its maxmemory refuses the changes that are new work, and only those."""
        writing = Writing(changes, are_new)
        return writing.results(self.servers.run(writing.calls, is_durable))

    def change(self, partition: Partition, puts: list[Put]) -> bool:
        return required(self.write([(partition, puts)]))[0]
