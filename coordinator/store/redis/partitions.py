"""Partitions, and the calls that run on them.

A partition is two keys in one slot of the cluster, so a script changes it atomically, and resharding moves it whole.
"""

import itertools
import zlib
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from redis.crc import key_slot

from coordinator.store.redis.address import SLOTS
from coordinator.store.redis.scripts import Script


class Partition(NamedTuple):
    name: str
    slot: int
    keys: bytes  # Their count and their names, as they are sent.

    @classmethod
    def named(cls, prefix: str, tag: str) -> "Partition":
        name = f"{prefix}:{{{tag}}}"
        return cls(name, key_slot(tag.encode()), pack([b"2", f"{name}:cells".encode(), f"{name}:index".encode()]))


class Partitions:
    """Where things are. This is a storage format."""

    def __init__(self, prefix: str, count: int) -> None:
        self.home = Partition.named(prefix, "home")  # Documents and counters.
        self.locks = Partition.named(prefix, "locks")
        self.by_id = [Partition.named(prefix, tag) for tag in _spread_tags(count)]
        # Far apart, and so most likely on different shards.
        self.copies = list(dict.fromkeys(self.by_id[count * sixth // 6] for sixth in (1, 3, 5)))
        self.all = [self.home, self.locks, *self.by_id]

    def of(self, id: str) -> Partition:
        return self.by_id[zlib.crc32(id.encode(errors="replace")) % len(self.by_id)]


class Call(NamedTuple):
    partition: Partition
    script: Script
    arguments: Sequence[bytes] = ()

    def packed(self, must_write: bool, with_source: bool) -> bytes:
        partition, script, arguments = self
        words = (len(arguments) + 6, _naming(script, with_source), partition.keys, must_write, pack(arguments))
        return b"*%d\r\n%b%b$1\r\n%d\r\n%b" % words


@cache
def _naming(script: Script, with_source: bool) -> bytes:
    return pack([b"EVAL", script.source] if with_source else [b"EVALSHA", script.digest])


def pack(words: Iterable[bytes]) -> bytes:
    """Encodes the words of a command. redis-py's encoder takes any type, and is several times slower."""
    return b"".join([b"$%d\r\n%b\r\n" % (len(word), word) for word in words])


def _spread_tags(count: int) -> list[str]:
    """Returns one hash tag in each equal share of the slots, so that shards get partitions as they have slots."""
    tags: dict[int, str] = {}
    for number in itertools.takewhile(lambda _: len(tags) < count, itertools.count()):
        tags.setdefault(key_slot(b"%d" % number) * count // SLOTS, str(number))
    return [tags[share] for share in range(count)]
