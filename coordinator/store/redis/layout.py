"""Creates a new store's partitions, and finds out how many an existing store has."""

from msgspec import Struct

from coordinator.store.documents import ABSENT, Kind
from coordinator.store.interface import StoreError
from coordinator.store.redis import documents, scripts
from coordinator.store.redis.cells import Cells, required
from coordinator.store.redis.indexes import Span
from coordinator.store.redis.partitions import Call, Partitions
from coordinator.store.redis.servers import PartitionLost, Servers

REVISION = 1
CLUSTER_PARTITIONS = 256


class Layout(Struct):
    revision: int
    partitions: int


_KIND, _NAME = Kind("layout", Layout), "store"


def open_partitions(servers: Servers) -> tuple[Partitions, bool]:
    """Returns the partitions, and whether the store is new. The layout is stored last, so it proves the rest."""
    address = servers.address
    count = address.partitions or (CLUSTER_PARTITIONS if servers.is_cluster else 1)
    cells, is_new = Cells(servers, Partitions(address.prefix, count)), False
    if _read(cells) is None:
        # Another coordinator may have created the store, and used it, since the first read.
        if address.is_durable and _holds_data(cells) and _read(cells) is None:
            raise StoreError(f"Redis has transactions, but has lost {cells.partitions.home.name}:*; restore a backup")
        _create_missing(cells)
        is_new = documents.put(cells, _KIND, _NAME, Layout(REVISION, count), ABSENT)
    layout = _read(cells)
    if layout is None or layout.revision > REVISION:
        raise StoreError("the store was written by a newer version of tcc-toolkit; upgrade this one")
    if address.partitions not in (None, layout.partitions):
        raise StoreError(f"this store was created with partitions={layout.partitions}, which cannot be changed")
    partitions = Partitions(address.prefix, layout.partitions)
    if not address.is_durable:
        _create_missing(Cells(servers, partitions))
    return partitions, is_new


def _read(cells: Cells) -> Layout | None:
    try:
        found = documents.get(cells, _KIND, _NAME)
    except PartitionLost:
        return None
    return found.value if found else None


def _holds_data(cells: Cells) -> bool:
    arguments = [b"ZRANGEBYLEX", b"1", *Span(b"", b"\0").bounds()]
    replies = cells.servers.run([Call(one, scripts.SCAN, arguments) for one in cells.partitions.all], is_durable=False)
    return any(entries for [entries] in required([one for one in replies if not isinstance(one, PartitionLost)]))


def _create_missing(cells: Cells) -> None:
    required(cells.servers.run([Call(one, scripts.CREATE) for one in cells.partitions.all], is_durable=True))
