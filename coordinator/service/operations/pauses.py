"""Holding and resuming the calls to one participant. Other coordinators follow at their next heartbeat."""

import logging
from typing import Any

from coordinator.engine.engine import Engine
from coordinator.service import fields
from coordinator.service.operations.schemas import ParticipantSchema
from coordinator.store import nodes

log = logging.getLogger("tcc.operations")


async def set_paused(engine: Engine, document: dict[str, Any], paused: bool) -> dict[str, Any]:
    host = fields.load(ParticipantSchema, document)["participant"]
    changed = paused != (host in await engine.offload(nodes.paused_hosts, engine.database))
    if paused:
        await engine.offload(nodes.pause, engine.database, host, engine.clock.now())
    else:
        await engine.offload(nodes.resume, engine.database, host)
    await engine.recovery.heartbeat()
    if changed:
        log.warning("calls to %s are %s", host, "paused" if paused else "resumed")
    if not paused:
        engine.recovery.wake_host(host)
    return {"participant": host, "paused": paused, "changed": changed}
