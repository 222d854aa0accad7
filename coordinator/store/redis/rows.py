"""A transaction's row as a cell. This is a storage format. Its index entries, each followed by its field, are:

i                              all, by id
s STATE 0 CREATED              all, by state
t TAG 0 CREATED                one for each tag
c CAUSE 0 CREATED, k 0 CREATED the stuck
o OWNER 0 DUE                  the owned
l STUCK LANE 0 DUE             the unowned, by lane
w DUE STUCK LANE 0             the unowned, by due time
"""

from collections.abc import Sequence
from functools import lru_cache

import msgspec

from coordinator.store.interface import PartlyUnavailable, StoreUnavailable
from coordinator.store.redis.cells import Cell, Cells, Change, Place, value_of
from coordinator.store.redis.indexes import TIME_BYTES, Hit, time_key
from coordinator.store.values import Row, split_tags

ROW = b"t"  # Its field is this and the id.
BY_ID, BY_STATE, BY_TAG, BY_CAUSE, STUCK, BY_OWNER, BY_LANE, BY_DUE = b"i", b"s", b"t", b"c", b"k\0", b"o", b"l", b"w"

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Row).decode


@lru_cache(maxsize=256)  # Each write needs those of its state and its owner.
def group(index: bytes, name: str) -> bytes:
    return b"%b%b\0" % (index, name.encode())


def lane_group(lane: str, stuck: bool) -> bytes:
    return b"%b%d%b\0" % (BY_LANE, stuck, lane.encode())


def stamp(run: str, version: int) -> bytes:
    return b"%b %d" % (run.encode(), version)


def encode(row: Row) -> bytes:
    if not isinstance(row.record, bytes):  # It could be written, but never read again.
        raise TypeError("the record is missing")
    created = time_key(row.created_at)
    entries = [BY_ID, group(BY_STATE, row.state) + created]
    if row.owner:
        entries.append(group(BY_OWNER, row.owner) + time_key(row.due_at))
    elif row.owner is not None:
        lane, due = lane_group(row.lane, row.stuck), time_key(row.due_at)
        entries += (lane + due, BY_DUE + due + lane[1:])
    if row.cause:
        entries += (group(BY_CAUSE, row.cause) + created, STUCK + created)
    if row.tags:
        entries += [group(BY_TAG, tag) + created for tag in split_tags(row.tags)]
    return value_of(stamp(row.run, row.version), entries, _encode(row))


def decode(cell: Cell) -> Row:
    return _decode(cell.body)


def place_of(cells: Cells, id: str) -> Place:
    return cells.partitions.of(id), ROW + id.encode(errors="replace")


def field_of(hit: Hit) -> bytes:
    entry = hit.entry
    if entry.startswith(BY_ID):
        return entry[len(BY_ID) :]
    if entry.startswith(BY_DUE):
        return entry[len(BY_DUE) + TIME_BYTES :].partition(b"\0")[2]
    return entry.partition(b"\0")[2][TIME_BYTES:]


def id_of(hit: Hit) -> str:
    return field_of(hit)[len(ROW) :].decode()


def read(cells: Cells, ids: Sequence[str], skips_down: bool = False) -> list[tuple[Cell, Row]]:
    """Returns those that exist, in order."""
    found = cells.read([place_of(cells, id) for id in ids])
    failures = {id: one for id, one in zip(ids, found, strict=True) if isinstance(one, StoreUnavailable)}
    if failures and not skips_down:
        raise PartlyUnavailable(str(next(iter(failures.values()))), frozenset(failures))
    return [(one, decode(one)) for one in found if isinstance(one, Cell)]


def replacement(cells: Cells, stored: Cell, row: Row) -> Change:
    """Returns a change that happens only if the stored row keeps its version, its owner and its due time."""
    partition, field = place_of(cells, row.id)
    return partition, [(field, stored.head, encode(row))]
