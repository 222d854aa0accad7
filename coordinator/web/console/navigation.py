"""The sections in the bar at the top of every page."""

from collections.abc import Callable
from typing import NamedTuple

import flask

from coordinator.identity import Permission
from coordinator.web.console import context


class Section(NamedTuple):
    name: str  # A page marks its section with `{% set section = "NAME" %}`.
    label: str
    endpoint: str
    is_shown: Callable[[], bool] = lambda: True


def _has_tokens() -> bool:
    return context.console().settings.token is not None


def follows_sagas() -> bool:
    """Whether the visitor can see choreographed sagas, which belong to no team."""
    return bool(context.console().settings.saga_timeout) and flask.g.caller.team is None


_SECTIONS = (
    Section("overview", "Overview", "console.overview.index"),
    Section("transactions", "Transactions", "console.transactions.index"),
    Section("waiting", "Waiting", "console.waiting.index"),
    Section("participants", "Participants", "console.participants.index"),
    Section("machines", "Machines", "console.machines.index"),
    Section("sagas", "Choreography", "console.sagas.index", follows_sagas),
    Section("jobs", "Jobs", "console.jobs.index", lambda: flask.g.caller.team is None),
    Section("reconcile", "Reconcile", "console.reconcile.index", lambda: flask.g.caller.team is None),
    Section("audit", "Audit", "console.tokens.audit", _has_tokens),
    Section(
        "tokens", "Tokens", "console.tokens.index", lambda: _has_tokens() and flask.g.caller.may(Permission.ADMINISTER)
    ),
)


def sections() -> list[Section]:
    """Returns the sections that this visitor can open."""
    return [section for section in _SECTIONS if section.is_shown()]
