"""Writes and reads the audit trail of actions that belong to no one transaction."""

import logging
from itertools import islice

from marshmallow import Schema, fields, validate
from msgspec import Struct

from coordinator.core.views import Time
from coordinator.engine.engine import Engine
from coordinator.store import trail
from coordinator.store.interface import Store
from tcc.protocol import format_time

log = logging.getLogger("tcc.audit")


class TrailQuerySchema(Schema):
    by = fields.String()
    limit = fields.Integer(validate=validate.Range(1, 100_000))


class TrailEntry(Struct):
    at: Time
    by: str | None
    action: str
    subject: str
    note: str
    team: str | None


class Trail(Struct):
    audit: list[TrailEntry]


async def record(engine: Engine, action: str, subject: str, note: str = "", team: str | None = None) -> None:
    """Stores that the engine's caller does this. `team`, by default the caller's own, may read the entry."""
    caller = engine.caller
    entry = trail.Entry(engine.clock.now(), caller.name, action, subject, note, caller.team or team)
    await engine.offload(trail.add, engine.store, entry)
    log.info("%s %s, by %s", action, subject, caller.name or "a caller with no token")


def read(store: Store, by: str | None = None, limit: int = 200) -> Trail:
    found = islice((one for one in trail.newest_first(store) if by in (None, one.by)), limit)
    return Trail(
        [TrailEntry(format_time(one.at), one.by, one.action, one.subject, one.note, one.team) for one in found]
    )
