"""Documents, in the home partition. A cell's stamp is the document's version.

Every load and every takeover reads advisory documents, such as the heartbeats. So those have copies on several shards,
of which any one is enough. Their stamps are the times of the writes.
"""

import time
from typing import Any, TypeVar

import msgspec

from coordinator.store.documents import ABSENT, Document, Kind
from coordinator.store.interface import StoreUnavailable
from coordinator.store.redis import indexes, rows
from coordinator.store.redis.cells import (
    ANYTHING,
    DELETED,
    NOTHING,
    Cell,
    Cells,
    Place,
    Put,
    required,
    stamped,
    value_of,
)
from coordinator.store.redis.indexes import Span
from coordinator.store.redis.partitions import Partition

T = TypeVar("T")

# Each is a cell's one index entry, and the start of its field.
_LATEST = b"d"  # KIND 0 NAME
_VERSION = b"v"  # KIND 0 NAME 0 VERSION


def get(cells: Cells, kind: Kind[T], name: str, version: int | None = None) -> Document[T] | None:
    field = _latest(kind, name) if version is None else _version(kind, name, version)
    found = _read(cells, kind, [(partition, field) for partition in _homes(cells, kind)])
    return _document(kind, name, found[field]) if found else None


def of_kind(cells: Cells, kind: Kind[T]) -> list[Document[T]]:
    start = _latest(kind, "")
    hits = indexes.scan(cells, _homes(cells, kind), [Span(_LATEST + start)], skips_down=True)
    found = _read(cells, kind, [(hit.partition, start + hit.rest) for hit in hits])
    return [_document(kind, field[len(start) :].decode(), cell) for field, cell in found.items()]


def put(cells: Cells, kind: Kind[T], name: str, value: T, version: int | None) -> bool:
    field, body = _latest(kind, name), msgspec.json.encode(value)
    if kind.is_advisory:
        _change_copies(cells, [(field, ANYTHING, value_of(b"%d" % time.time_ns(), [_LATEST], body))])
        return True
    while version is None:
        stored = cells.get(cells.partitions.home, field)
        if put(cells, kind, name, value, int(stored.stamp) if stored else ABSENT):
            return True
    expected, stamp = NOTHING if version == ABSENT else stamped(b"%d" % version), b"%d" % (version + 1)
    puts = [(field, expected, value_of(stamp, [_LATEST], body))]
    if kind.keeps_history:
        puts.append((_version(kind, name, version + 1), ANYTHING, value_of(stamp, [_VERSION], body)))
    return cells.change(cells.partitions.home, puts)


def remove(cells: Cells, kind: Kind[T], names: list[str]) -> None:
    fields = [_latest(kind, name) for name in set(names)]
    for start in (_version_start(kind, name) for name in set(names) if kind.keeps_history):
        fields += [start + hit.rest for hit in indexes.scan(cells, [cells.partitions.home], [Span(_VERSION + start)])]
    puts = [(field, ANYTHING, DELETED) for field in fields]
    if kind.is_advisory:
        _change_copies(cells, puts)
    else:
        cells.change(cells.partitions.home, puts)


def count_versions(cells: Cells, kind: Kind[T], may_wait: bool = True) -> int | None:
    span = Span(_VERSION + rows.group(_VERSION, kind.name))
    return indexes.size_of(cells, [cells.partitions.home], [span]) if may_wait else None


def _latest(kind: Kind[Any], name: str) -> bytes:
    return rows.group(_LATEST, kind.name) + name.encode(errors="replace")


def _version_start(kind: Kind[Any], name: str) -> bytes:
    return rows.group(rows.group(_VERSION, kind.name), name)


def _version(kind: Kind[Any], name: str, version: int) -> bytes:
    return _version_start(kind, name) + b"%d" % version


def _homes(cells: Cells, kind: Kind[Any]) -> list[Partition]:
    return cells.partitions.copies if kind.is_advisory else [cells.partitions.home]


def _read(cells: Cells, kind: Kind[Any], places: list[Place]) -> dict[bytes, Cell]:
    """Returns the newest copy of each field."""
    results = cells.read(places, is_durable=not kind.is_advisory)
    if all(isinstance(one, StoreUnavailable) for one in results):
        required(results)
    found: dict[bytes, Cell] = {}
    for (_, field), cell in zip(places, results, strict=True):
        if isinstance(cell, Cell) and (field not in found or int(cell.stamp) > int(found[field].stamp)):
            found[field] = cell
    return found


def _change_copies(cells: Cells, puts: list[Put]) -> None:
    results = cells.write([(partition, puts) for partition in cells.partitions.copies], is_durable=False)
    if True not in results:
        required(results)


def _document(kind: Kind[T], name: str, cell: Cell) -> Document[T]:
    return Document(name, 1 if kind.is_advisory else int(cell.stamp), msgspec.json.decode(cell.body, type=kind.type))
