"""Named locks, taken all or none and in order of arrival. All are in one partition, so that taking them is atomic.

A transaction's row may be on another shard, so no write covers both. The row is the truth, and the locks follow it:

- A request is added only after its row is durable, and taking the locks adds it if it is missing.
- A request is removed only after its row is seen to have ended, by the writer or by whoever finds it in the way.

So a crash between the two steps can delay a transaction, and can never give one lock to two.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import msgspec
from msgspec import Struct

from coordinator.core.model import Transaction
from coordinator.store.claims import BATCH_ROWS
from coordinator.store.interface import StoreUnavailable
from coordinator.store.redis import indexes, rows
from coordinator.store.redis.cells import ANYTHING, DELETED, NOTHING, Cell, Cells, Put, required, stamped, value_of
from coordinator.store.redis.indexes import TIME_BYTES, Span, time_key
from coordinator.store.values import WOKEN, Grant, LockRequest, Row, Write

_REQUEST, _HOLDER = b"q", b"h"  # Fields, followed by a run and by a lock's name. The first is also an index of all.
_LINE = b"n"  # Entries: NAME 0 RANK SINCE RUN 0 ID 0
_HOLDS, _WAITS = b"0", b"1"  # Ranks, so the holder is first in line. Each is also the stamp of its request.


class _Request(Struct, array_like=True):
    id: str
    run: str
    since: float
    names: list[str]

    @property
    def field(self) -> bytes:
        return _REQUEST + self.run.encode()

    def position(self, rank: bytes) -> bytes:
        return b"%b%b%b\0%b\0" % (rank, time_key(self.since), self.run.encode(), self.id.encode())

    def put(self, rank: bytes, expected: bytes) -> Put:
        entries = [_REQUEST, *(rows.group(_LINE, name) + self.position(rank) for name in self.names)]
        return self.field, expected, value_of(rank, entries, msgspec.msgpack.encode(self))

    def taking(self, expected: bytes, holder: bytes = NOTHING) -> list[Put]:
        """The holders' cells alone exclude others."""
        value = value_of(self.run.encode(), [], b"")
        return [self.put(_HOLDS, expected), *((field, holder, value) for field in self.holder_fields())]

    def holder_fields(self) -> list[bytes]:
        return [_HOLDER + name.encode() for name in self.names]


class _First(Struct):
    position: bytes
    id: str
    run: str
    is_held: bool


def follow(cells: Cells, saved: list[Write]) -> None:
    """Requests, releases and grants the locks of durable writes. If it fails, `acquire` and `sweep` make up for it."""
    pairs = [(write.row, write.extras) for write in saved if write.extras]
    new = [_Request(row.id, row.run, row.created_at, extras.request_locks) for row, extras in pairs]
    new = [one for one in new if one.names]
    with suppress(StoreUnavailable):
        woken = _release(cells, [row.run for row, extras in pairs if extras.release_locks])
        cells.write([(cells.partitions.locks, [one.put(_WAITS, NOTHING)]) for one in new])
        versions = {row.run: row.version for row in (*(row for row, _ in pairs), *woken)}
        taken = _take(cells, [*new, *(one for _, one in _requests(cells, [row.run for row in woken]))])
        Grant.report(saved, [Grant(one.id, one.run, versions[one.run]) for one in taken])


def acquire(cells: Cells, transaction: Transaction) -> str | None:
    own = _Request(transaction.id, transaction.run, transaction.created_at, transaction.locks)
    while True:
        firsts = _firsts(cells, own.names)
        ahead = {n: one for n, one in firsts.items() if one.run != own.run and one.position < own.position(_WAITS)}
        if not ahead:
            break
        if not (ended := _ended(cells, [(one.id, one.run) for one in ahead.values()])):
            cells.change(cells.partitions.locks, [own.put(_WAITS, NOTHING)])
            name, first = next(iter(ahead.items()))
            return f"{name} is taken or awaited by {first.id}"
        _release(cells, ended, awake=own.id)
    # A repeat writes the cells again, so that its answer is durable too.
    is_repeat = any(one.run == own.run and one.is_held for one in firsts.values())
    puts = own.taking(ANYTHING, stamped(own.run.encode()) if is_repeat else NOTHING)
    return None if cells.change(cells.partitions.locks, puts) else "a lock has just been taken by another transaction"


def first_in_line(cells: Cells, names: list[str]) -> dict[str, LockRequest]:
    while True:
        firsts = _firsts(cells, names)
        if not (ended := _ended(cells, [(one.id, one.run) for one in firsts.values()])):
            return {name: LockRequest(one.id, one.is_held) for name, one in firsts.items()}
        _release(cells, ended)


def sweep(cells: Cells, after: bytes) -> bytes:
    """Releases what ended transactions still have, among some requests. Returns where the next sweep begins."""
    hits = indexes.scan(cells, [cells.partitions.locks], [Span(_REQUEST + _REQUEST, after)], BATCH_ROWS)
    runs = [hit.rest.decode() for hit in islice(hits, BATCH_ROWS)]
    with suppress(StoreUnavailable):  # A shard that is down must not keep the sweep on one page.
        _release(cells, _ended(cells, [(one.id, one.run) for _, one in _requests(cells, runs)]))
    return runs[-1].encode() if len(runs) == BATCH_ROWS else b""


def _take(cells: Cells, waiting: list[_Request]) -> list[_Request]:
    """Gives their locks to those who are first in all of their lines, and returns them."""
    firsts = {name: one.run for name, one in _firsts(cells, list({n for one in waiting for n in one.names})).items()}
    free = [one for one in waiting if all(firsts.get(name) == one.run for name in one.names)]
    results = cells.write([(cells.partitions.locks, one.taking(stamped(_WAITS))) for one in free])
    return [one for one, result in zip(free, results, strict=True) if result is True]


def _firsts(cells: Cells, names: Sequence[str]) -> dict[str, _First]:
    if not names:
        return {}
    spans = [Span(rows.group(_LINE, name)) for name in names]
    [lines] = indexes.first_entries(cells, [cells.partitions.locks], spans, 1).values()
    firsts = {}
    for name, span, line in zip(names, spans, lines, strict=True):
        for position in (entry[len(span.prefix) :] for entry in line):
            run, id, _ = position[len(_HOLDS) + TIME_BYTES :].decode().split("\0")
            firsts[name] = _First(position, id, run, position.startswith(_HOLDS))
    return firsts


def _ended(cells: Cells, ids_and_runs: list[tuple[str, str]]) -> list[str]:
    """Returns the runs that have finished, or are gone."""
    stored = rows.read(cells, list({id for id, _ in ids_and_runs}))
    return sorted({run for _, run in ids_and_runs} - {row.run for _, row in stored if row.finished_at is None})


def _requests(cells: Cells, runs: list[str]) -> Iterator[tuple[Cell, _Request]]:
    found = required(cells.read([(cells.partitions.locks, _REQUEST + run.encode()) for run in runs]))
    return ((cell, msgspec.msgpack.decode(cell.body, type=_Request)) for cell in found if cell)


def _release(cells: Cells, runs: list[str], awake: str | None = None) -> list[Row]:
    """Frees the runs' locks. Wakes and returns the next in line, whose new version fails a write that would park it."""
    names: set[str] = set()
    while found := list(_requests(cells, runs)):
        changes = []
        for cell, request in found:
            names.update(request.names)
            held = [(field, ANYTHING, DELETED) for field in request.holder_fields() if cell.stamp == _HOLDS]
            changes.append((cells.partitions.locks, [(request.field, cell.head, DELETED), *held]))
        results = required(cells.write(changes))
        runs = [request.run for (_, request), is_done in zip(found, results, strict=True) if not is_done]
    waiting = list({one.id for one in _firsts(cells, sorted(names)).values() if not one.is_held} - {awake})
    woken: list[Row] = []
    while live := [(cell, row) for cell, row in rows.read(cells, waiting, skips_down=True) if row.owner is not None]:
        live = [(cell, row._replace(due_at=WOKEN, version=row.version + 1)) for cell, row in live]
        outcomes = list(zip(live, cells.write([rows.replacement(cells, *one) for one in live]), strict=True))
        woken += [row for (_, row), result in outcomes if result is True]
        waiting = [row.id for (_, row), result in outcomes if result is False]
    return woken
