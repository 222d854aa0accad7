"""Lists and counts of transactions, each served by an index."""

import time
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from coordinator.core.transitions import UNFINISHED, State
from coordinator.store.claims import BATCH_ROWS
from coordinator.store.redis import claims, indexes, rows
from coordinator.store.redis.cells import Cell, Cells, required
from coordinator.store.redis.indexes import Span, time_key
from coordinator.store.values import Cursor, Due, Filter, Grouping, IdPrefix, Listed, Row

SEARCH_SECONDS = 0.04  # A filter that no index serves gives a short page after this time.

_COUNTED = {
    "state": [rows.group(rows.BY_STATE, state) for state in UNFINISHED],
    "cause": [rows.BY_CAUSE],
    "owner": [rows.BY_OWNER],
    "lane": [rows.BY_LANE],
}


def page(cells: Cells, wanted: Filter, cursor: Cursor | None, limit: int) -> tuple[list[Listed], Cursor | None]:
    high = indexes.END if wanted.until is None else time_key(wanted.until)
    if cursor:
        high = min(high, time_key(cursor.created_at) + rows.ROW + cursor.id.encode(errors="replace"))
    paths = [[Span(prefix, time_key(wanted.since or 0.0), high) for prefix in path] for path in _paths(wanted)]
    hits = indexes.scan(cells, cells.partitions.by_id, _narrowest(cells, paths), limit + 1, backwards=True)
    found: dict[str, Row] = {}  # By id, because a transaction may change its state between two reads.
    deadline, size = time.monotonic() + SEARCH_SECONDS, limit + 1
    while batch := list(islice(hits, size)):
        found |= {row.id: row for _, row in rows.read(cells, list(map(rows.id_of, batch))) if _matches(row, wanted)}
        if len(found) > limit:
            shown = list(found.values())[:limit]
            return list(map(Listed.of, shown)), Cursor(shown[-1].created_at, shown[-1].id)
        if len(batch) == size and time.monotonic() >= deadline:
            end = Cursor(indexes.read_time(batch[-1].rest), rows.id_of(batch[-1]))
            return list(map(Listed.of, found.values())), end
        size = max(size, BATCH_ROWS)
    return list(map(Listed.of, found.values())), None


def find(cells: Cells, index: Due | IdPrefix | State, limit: int | None) -> list[str]:
    if isinstance(index, Due):
        return claims.find(cells, index, limit)
    prefix = rows.BY_ID + rows.ROW + index.text.encode() if isinstance(index, IdPrefix) else _by_state(index)
    hits = islice(indexes.scan(cells, cells.partitions.by_id, [Span(prefix)], limit or indexes.PAGE_ENTRIES), limit)
    return list(map(rows.id_of, hits))


def count(cells: Cells, by: Grouping, tags: Sequence[str] = ()) -> dict[str, int]:
    # Only recovery counts owners and lanes, and it must go on for the shards that are up.
    counts = _count(cells, _COUNTED[by], tags, skips_down=by in ("owner", "lane"))
    if by != "lane":
        return counts
    return {lane: counts.get(f"0{lane}", 0) + counts.get(f"1{lane}", 0) for lane in (name[1:] for name in counts)}


def count_tags(cells: Cells, prefix: str, within: Sequence[str] = ()) -> dict[str, int]:
    return _count(cells, [rows.BY_TAG + prefix.encode()], within, skips_down=False)


def _count(cells: Cells, prefixes: list[bytes], tags: Sequence[str], skips_down: bool) -> dict[str, int]:
    """Counts the entries with these prefixes by their groups, among the rows that have all of the tags."""
    counts: Counter[bytes] = Counter()
    spans, partitions = list(map(Span, prefixes)), cells.partitions.by_id
    if tags:
        needed = [rows.group(rows.BY_TAG, tag) for tag in tags]
        hits = indexes.scan(cells, partitions, _narrowest(cells, [spans, *([Span(one)] for one in needed)]))
        seen: set[bytes] = set()  # A row may have several of the entries.
        for batch in indexes.batches(hits, BATCH_ROWS):
            places = {(hit.partition, field) for hit in batch if (field := rows.field_of(hit)) not in seen}
            seen.update(field for _, field in places)
            for entries in (one.entries for one in required(cells.read(list(places))) if isinstance(one, Cell)):
                if all(any(entry.startswith(tag) for entry in entries) for tag in needed):
                    counts.update(entry.partition(b"\0")[0] for entry in entries if entry.startswith(tuple(prefixes)))
    else:
        for some in indexes.groups(cells, partitions, spans, skips_down=skips_down).values():
            for entry, size in some:
                counts[entry.partition(b"\0")[0]] += size
    return {name[1:].decode(): size for name, size in counts.items()}


def _paths(wanted: Filter) -> list[list[bytes]]:
    """Returns the ways to the answer. Each is the prefixes of entries that hold it, in order of time."""
    paths = [[rows.group(rows.BY_TAG, tag)] for tag in wanted.tags]
    if wanted.cause or wanted.stuck:
        paths.append([rows.group(rows.BY_CAUSE, wanted.cause) if wanted.cause else rows.STUCK])
    if wanted.state or not paths:
        paths.append([_by_state(state) for state in ([wanted.state] if wanted.state else State)])
    return paths


def _narrowest(cells: Cells, paths: list[list[Span]]) -> list[Span]:
    if len(paths) == 1:
        return paths[0]
    return min(paths, key=lambda spans: indexes.size_of(cells, cells.partitions.by_id, spans))


def _by_state(state: State) -> bytes:
    return rows.group(rows.BY_STATE, state)


def _matches(row: Row, wanted: Filter) -> bool:
    has_host = f"{row.cause}".startswith(f"{wanted.participant} ") if wanted.stuck else wanted.in_hosts in row.hosts
    return (
        wanted.state in (None, row.state)
        and wanted.stuck in (None, bool(row.cause))
        and (not wanted.mode or wanted.mode == row.mode)
        and (not wanted.cause or wanted.cause == row.cause)
        and (not wanted.participant or has_host)
        and all(f"\n{tag}\n" in row.tags for tag in wanted.tags)
    )
