"""The commands that act on a batch of transactions."""

from typing import Any

from msgspec import Struct

from coordinator.service.search import Search


class Selection(Struct, kw_only=True):
    ids: list[str] | None = None  # Either these, or one page of the filter's matches.
    filter: Search | None = None
    calls: Search | None = None
    cursor: str | None = None
    limit: int = 200
    dry_run: bool = False


class Replacement(Struct):
    old: str
    new: str


class BulkRetry(Selection):
    replace_url: Replacement | None = None
    headers: dict[str, str] = {}
    branch: str | None = None
    participant: str | None = None
    input: Any = None
    force: bool = False


class BulkAbort(Selection):
    message: str | None = None


class BulkResolve(Selection):
    branch: str
    note: str


class BulkComplete(Selection):
    branch: str
    result: Any = None
    refused: str | None = None


class BulkUndo(Selection):
    pass


class BulkErase(Selection):
    copies: frozenset[str] = frozenset()  # Not from the request. See `Erase`.
