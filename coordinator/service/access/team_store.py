"""The store as one team sees it. What is not written out here is refused, so a new ability cannot leak by mistake."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import structs

from coordinator.core.transitions import UNFINISHED, State
from coordinator.identity import for_all_teams
from coordinator.store import machine_teams, tags
from coordinator.store.documents import Document, Kind
from coordinator.store.interface import Counters, Store
from coordinator.store.machines import MACHINES
from coordinator.store.records import Opened
from coordinator.store.values import (
    Cursor,
    Damaged,
    Due,
    Filter,
    Grouping,
    IdPrefix,
    Listed,
    Loaded,
    LockRequest,
    Row,
)

T = TypeVar("T")

PAGE_SIZE = 1000
IDS_SEARCHED = 2000  # For a prefix, which has no index by team.
_OF_NO_TEAM = ("is_memory", "now", "count_versions")
_READ_BY_ALL = ("node", "pause", "settings")  # Kinds of documents.


class TeamStore:
    """A document whose type has the field `team` is the team's own. Other kinds are refused, but for a few."""

    sql = None

    def __init__(self, store: Store, team: str) -> None:
        self._store = store
        self._team = team

    def __getattr__(self, name: str) -> Any:
        if name in _OF_NO_TEAM or name.startswith("_"):
            return getattr(self._store, name)
        raise for_all_teams()

    # Transactions.

    def load(self, ids: list[str]) -> list[Loaded | Damaged | None]:
        return [
            found if self._is_own(id, found) else None for id, found in zip(ids, self._store.load(ids), strict=True)
        ]

    def rows(self, ids: list[str]) -> list[Row]:
        return [row for row in self._store.rows(ids) if _team_of(row) == self._team] if ids else []

    def versions(self, ids: list[str]) -> dict[str, int]:
        return {row.id: row.version for row in self.rows(ids)}

    def page(self, wanted: Filter, cursor: Cursor | None, limit: int) -> tuple[list[Listed], Cursor | None]:
        found, end = self._store.page(wanted, cursor, limit)
        own = self.versions([one.head.id for one in found])
        return [one for one in found if one.head.id in own], end

    def find(self, index: Due | IdPrefix | State, limit: int | None) -> list[str]:
        if isinstance(index, State):
            return [one.head.id for one in self._all(Filter(state=index))][::-1][:limit]
        if isinstance(index, IdPrefix):
            return list(self.versions(self._store.find(index, IDS_SEARCHED)))[:limit]
        raise for_all_teams()

    def count(self, by: Grouping) -> dict[str, int]:
        if by == "state":
            return Counter(state.value for state in UNFINISHED for _ in self._all(Filter(state=state)))
        if by == "cause":
            return Counter(one.cause for one in self._all(Filter(stuck=True)) if one.cause)
        raise for_all_teams()

    def count_tags(self, prefix: str, within: Sequence[str] = ()) -> dict[str, int]:
        return self._store.count_tags(prefix, (*within, tags.tag(tags.TEAM, self._team)))

    def first_in_line(self, names: list[str]) -> dict[str, LockRequest]:
        first = self._store.first_in_line(names)
        own = self.versions(list({one.transaction_id for one in first.values()}))
        return {name: one for name, one in first.items() if one.transaction_id in own}

    def read_counters(self, seconds: int, since: int) -> Counters:
        return {}  # They count all teams together.

    # Documents.

    def get_document(self, kind: Kind[T], name: str, version: int | None = None) -> Document[T] | None:
        found = self._store.get_document(kind, name, version)
        return found if found and self._may_read(kind, found) else None

    def list_documents(self, kind: Kind[T]) -> list[Document[T]]:
        return [found for found in self._store.list_documents(kind) if self._may_read(kind, found)]

    def put_document(self, kind: Kind[T], name: str, value: Any, version: int | None) -> bool:
        if kind is MACHINES:
            machine_teams.reserve(self._store, name, self._team)
            return self._store.put_document(kind, name, value, version)
        if not hasattr(value, "team"):
            raise for_all_teams()
        if (found := self._store.get_document(kind, name)) and not self._may_read(kind, found):
            return False
        return self._store.put_document(kind, name, structs.replace(value, team=self._team), version)

    def remove_documents(self, kind: Kind[T], names: list[str]) -> None:
        if not hasattr(kind.type, "team"):
            raise for_all_teams()
        self._store.remove_documents(kind, [name for name in names if self.get_document(kind, name)])

    def _may_read(self, kind: Kind[Any], document: Document[Any]) -> bool:
        if kind is MACHINES:
            return machine_teams.team_of(self._store, document.name) == self._team
        return kind.name in _READ_BY_ALL or getattr(document.value, "team", None) == self._team

    def _is_own(self, id: str, found: Loaded | Damaged | None) -> bool:
        if isinstance(found, Damaged):
            return bool(self.rows([id]))
        return found is not None and found.transaction.team == self._team

    def _all(self, wanted: Filter) -> Iterator[Listed]:
        cursor = None
        while True:
            found, cursor = self.page(wanted, cursor, PAGE_SIZE)
            yield from found
            if cursor is None:
                return


def _team_of(row: Row) -> str | None:
    try:
        return Opened(row.record).head.team
    except (msgspec.DecodeError, TypeError, ValueError, RecursionError):
        return None
