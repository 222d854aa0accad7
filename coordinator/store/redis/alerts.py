"""The queue of alerts. Each is in its transaction's partition, so that one write stores both."""

from collections.abc import Sequence
from itertools import islice

import msgspec

from coordinator.store.alerts import AlertKey, StoredAlert
from coordinator.store.redis import indexes
from coordinator.store.redis.cells import ANYTHING, DELETED, NOTHING, Cell, Cells, Put, required, value_of
from coordinator.store.redis.indexes import TIME_BYTES, Span, time_key

_ALERT = b"a"  # Starts the field, before RUN 0 VERSION, and the entry, before the time.

_decode = msgspec.json.Decoder(StoredAlert).decode


def addition(stored: StoredAlert, expected: bytes) -> Put:
    body = msgspec.json.encode(stored._replace(alert=stored.alert.redacted()))
    return _field(stored.key), expected, value_of(b"", [_ALERT + time_key(stored.at)], body)


def oldest(cells: Cells, limit: int) -> list[StoredAlert]:
    """Leaves out the shards that are down. An outage is the time when alerts matter most."""
    hits = islice(indexes.scan(cells, cells.partitions.by_id, [Span(_ALERT)], limit, skips_down=True), limit)
    found = cells.read([(hit.partition, hit.rest[TIME_BYTES:]) for hit in hits])
    return [_decode(cell.body) for cell in found if isinstance(cell, Cell)]


def change(cells: Cells, add: Sequence[StoredAlert] = (), remove: Sequence[AlertKey] = ()) -> None:
    required(cells.write([(cells.partitions.of(one.alert.id), [addition(one, NOTHING)]) for one in add]))
    if remove:  # A key does not say which partition has its alert.
        firsts = indexes.first_entries(cells, cells.partitions.by_id, [Span(_ALERT)], 1, skips_down=True)
        puts = [(_field(key), ANYTHING, DELETED) for key in set(remove)]
        required(cells.write([(partition, puts) for partition, [entries] in firsts.items() if entries]))


def _field(key: AlertKey) -> bytes:
    return b"%b%b\0%b" % (_ALERT, key[0].encode(), key[1].to_bytes(8))
