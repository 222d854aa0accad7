"""The sections in the bar at the top of every page."""

from collections.abc import Callable
from typing import NamedTuple

from coordinator.web.console import context


class Section(NamedTuple):
    name: str  # A page marks its section with `{% set section = "NAME" %}`.
    label: str
    endpoint: str
    is_shown: Callable[[], bool] = lambda: True


_SECTIONS = (
    Section("overview", "Overview", "console.overview.index"),
    Section("transactions", "Transactions", "console.transactions.index"),
    Section("participants", "Participants", "console.overview.participants"),
    Section("machines", "Machines", "console.machines.index"),
    Section("sagas", "Choreography", "console.sagas.index", lambda: bool(context.console().settings.saga_timeout)),
)


def sections() -> list[Section]:
    """Returns the sections that this visitor can open."""
    return [section for section in _SECTIONS if section.is_shown()]
