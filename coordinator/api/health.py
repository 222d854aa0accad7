"""The routes by which the coordinator describes itself."""

import asyncio

from msgspec import Struct

from coordinator.api.routing import ApiRequest, Response, Route, json_response
from coordinator.engine.engine import Engine
from coordinator.identity import Permission
from tcc.errors import RequestError

READY_TIMEOUT_SECONDS = 2.0


class Status(Struct):
    status: str


async def _alive(engine: Engine, request: ApiRequest) -> Response:
    return json_response(Status("alive"))


async def _ready(engine: Engine, request: ApiRequest) -> Response:
    try:
        await asyncio.wait_for(engine.offload(engine.store.now), READY_TIMEOUT_SECONDS)
    except TimeoutError:
        raise RequestError(503, "unavailable", "the database does not answer") from None
    if not engine.recovery.is_healthy:
        raise RequestError(503, "unavailable", "the coordinator is stopping, or cannot write to its database")
    return json_response(Status("ready"))


async def _openapi(engine: Engine, request: ApiRequest) -> Response:
    from coordinator.api.openapi import document

    return json_response(await engine.offload(document))


ROUTES = [
    Route("GET", "/healthz", _alive, "Whether the process lives", {200: Status}, public=True),
    Route("GET", "/readyz", _ready, "Whether it can take transactions", {200: Status}, public=True),
    Route("GET", "/openapi.json", _openapi, "This document", {200: "application/json"}, needs=Permission.LOOK),
]
