"""Holding and resuming the calls to one participant. Other coordinators follow at their next heartbeat."""

import logging

from msgspec import Struct

from coordinator.engine.engine import Engine
from coordinator.identity import for_all_teams
from coordinator.service.access import trail
from coordinator.store import nodes

log = logging.getLogger("tcc.operations")


class Pause(Struct):
    participant: str
    paused: bool
    changed: bool


async def set_paused(engine: Engine, host: str, paused: bool) -> Pause:
    if (team := engine.caller.team) and not engine.dispatcher.participants.is_kept_for(team, host):
        raise for_all_teams()
    store = engine.unrestricted.store
    if changed := paused != (host in await engine.offload(nodes.paused_hosts, store)):
        await trail.record(engine, "pause" if paused else "resume", host)
    if paused:
        await engine.offload(nodes.pause, store, host, engine.clock.now())
    else:
        await engine.offload(nodes.resume, store, host)
    await engine.recovery.heartbeat()
    if changed:
        log.warning("calls to %s are %s", host, "paused" if paused else "resumed")
    if not paused:
        engine.recovery.wake_host(host)
    return Pause(host, paused, changed)
