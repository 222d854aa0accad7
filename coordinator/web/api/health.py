"""The routes by which the coordinator describes itself."""

import asyncio

from coordinator.runtime import Runtime
from coordinator.web.api.replies import HealthSchema
from coordinator.web.routing import Reply, Request, Route, json_reply
from tcc.errors import RequestError

READY_TIMEOUT_SECONDS = 2.0


async def _alive(runtime: Runtime, request: Request) -> Reply:
    return json_reply({"status": "alive"})


async def _ready(runtime: Runtime, request: Request) -> Reply:
    engine = runtime.engine
    try:
        await asyncio.wait_for(engine.offload(engine.database.now), READY_TIMEOUT_SECONDS)
    except TimeoutError:
        raise RequestError(503, "unavailable", "the database does not answer") from None
    if not engine.recovery.is_healthy:
        raise RequestError(503, "unavailable", "the coordinator is stopping, or cannot write to its database")
    return json_reply({"status": "ready"})


async def _openapi(runtime: Runtime, request: Request) -> Reply:
    from coordinator.web.openapi import document

    return json_reply(await runtime.engine.offload(document))


ROUTES = [
    Route("GET", "/healthz", _alive, "Whether the process lives", {200: HealthSchema}, public=True),
    Route("GET", "/readyz", _ready, "Whether it can take transactions", {200: HealthSchema}, public=True),
    Route("GET", "/openapi.json", _openapi, "This document", {200: "application/json"}),
]
