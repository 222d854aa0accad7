"""Whose each machine is. Names are shared by all teams, as transactions' ids are."""

from coordinator.store import machines
from coordinator.store.documents import ABSENT, Kind
from coordinator.store.interface import Store
from tcc.errors import RequestError

_TEAMS = Kind("machine_team", str)  # A machine that belongs to no team has none.


def team_of(store: Store, name: str) -> str | None:
    found = store.get_document(_TEAMS, name)
    return found.value if found else None


def reserve(store: Store, name: str, team: str) -> None:
    """Makes a new name the team's. Raises `RequestError` if it is somebody else's."""
    if machines.find(store, name) is None:
        store.put_document(_TEAMS, name, team, ABSENT)
    if team_of(store, name) != team:
        raise RequestError(409, "name_taken", f"the name {name!r} is in use outside your team; choose another", "name")
