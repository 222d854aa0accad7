"""The store as one team sees it. What is not written out here is refused, so a new ability cannot leak by mistake."""

from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec import structs

from coordinator.core.transitions import State
from coordinator.identity import for_all_teams
from coordinator.store import machine_teams
from coordinator.store.documents import Document, Kind
from coordinator.store.interface import Counters, Store
from coordinator.store.machines import MACHINES
from coordinator.store.tags import TEAM, tag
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
    SagaRow,
    split_tags,
)

T = TypeVar("T")

IDS_SEARCHED = 2000  # The indexes of `find` know no teams, so it picks from this many.
_OF_NO_TEAM = ("is_memory", "is_durable", "now", "count_versions")
_READ_BY_ALL = ("node", "pause", "settings")  # Kinds of documents.


class TeamStore:
    """A document whose type has the field `team` is the team's own. Other kinds are refused, but for a few."""

    sql = None

    def __init__(self, store: Store, team: str) -> None:
        self._store = store
        self._team = team
        self._tag = tag(TEAM, team)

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
        return [row for row in self._store.rows(ids) if self._tag in split_tags(row.tags)] if ids else []

    def versions(self, ids: list[str]) -> dict[str, int]:
        return {row.id: row.version for row in self.rows(ids)}

    def page(self, wanted: Filter, cursor: Cursor | None, limit: int) -> tuple[list[Listed], Cursor | None]:
        return self._store.page(structs.replace(wanted, tags=(*wanted.tags, self._tag)), cursor, limit)

    def find(self, index: Due | IdPrefix | State, limit: int | None) -> list[str]:
        if not isinstance(index, State | IdPrefix):
            raise for_all_teams()
        return list(self.versions(self._store.find(index, IDS_SEARCHED)))[:limit]

    def count(self, by: Grouping, tags: Sequence[str] = ()) -> dict[str, int]:
        return self._store.count(by, (*tags, self._tag))

    def count_tags(self, prefix: str, within: Sequence[str] = ()) -> dict[str, int]:
        return self._store.count_tags(prefix, (*within, self._tag))

    def first_in_line(self, names: list[str]) -> dict[str, LockRequest]:
        first = self._store.first_in_line(names)
        own = self.versions(list({one.transaction_id for one in first.values()}))
        return {name: one for name, one in first.items() if one.transaction_id in own}

    def read_counters(self, seconds: int, since: int) -> Counters:
        return {}  # They count all teams together.

    # Choreographed sagas, which belong to no team.

    def list_sagas(self, *_: object) -> list[SagaRow]:
        return []

    def load_saga(self, *_: object) -> None:
        return None

    def count_overdue_sagas(self, now: float) -> int:
        return 0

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
