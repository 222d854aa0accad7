"""The routes for operators: bulk actions, participants and metrics."""

from functools import partial

from msgspec import Struct

from coordinator.api.routing import ApiRequest, Response, Route, json_response
from coordinator.engine.engine import Engine
from coordinator.identity import Permission
from coordinator.monitoring import overview
from coordinator.service import bodies, fields
from coordinator.service.operations import bulk, pauses, schemas

_BULK_SUMMARIES = {
    "retry": "Retry a batch of transactions now, optionally after a repair",
    "abort": "Abort a batch of undecided transactions",
    "resolve": "Record one branch of each transaction in a batch as settled by hand",
    "complete": "End one pending or stuck step of each transaction in a batch, as done or refused",
    "undo": "Compensate a batch of committed sagas or machines",
}


class Participants(Struct):
    participants: list[overview.Health]


async def _bulk(action: str, engine: Engine, request: ApiRequest) -> Response:
    return json_response(await bulk.act(engine, schemas.bulk_command(action, bodies.parse(request.body))))


async def _participants(engine: Engine, request: ApiRequest) -> Response:
    found = await engine.offload(overview.recent_participants, engine.store, engine.clock.now())
    return json_response(Participants(found))


async def _set_paused(paused: bool, engine: Engine, request: ApiRequest) -> Response:
    host = fields.load(schemas.ParticipantSchema, bodies.parse(request.body))["participant"]
    return json_response(await pauses.set_paused(engine, host, paused))


async def _metrics(engine: Engine, request: ApiRequest) -> Response:
    from coordinator.monitoring import metrics  # A coordinator starts sooner without prometheus-client.

    body = await engine.offload(metrics.exposition, engine.store, engine.clock.now())
    return Response(200, body, [("content-type", metrics.MEDIA_TYPE)])


def _pause_route(verb: str, paused: bool, summary: str) -> Route:
    handler, body = partial(_set_paused, paused), (schemas.ParticipantSchema,)
    return Route(
        "POST", f"/v1/participants/{verb}", handler, summary, {200: pauses.Pause}, body, needs=Permission.REPAIR
    )


ROUTES = [
    *(
        Route(
            "POST",
            f"/v1/bulk/{name}",
            partial(_bulk, name),
            _BULK_SUMMARIES[name],
            {200: bulk.Batch},
            (schema,),
            needs=Permission.REPAIR,
        )
        for name, (_, schema) in schemas.BULK_ACTIONS.items()
    ),
    Route(
        "GET",
        "/v1/participants",
        _participants,
        "Health over the last ten minutes",
        {200: Participants},
        needs=Permission.LOOK,
    ),
    _pause_route("pause", True, "Hold all calls to a participant"),
    _pause_route("resume", False, "Resume calls to a participant"),
    Route(
        "GET",
        "/metrics",
        _metrics,
        "Prometheus metrics of all coordinators together",
        {200: "text/plain"},
        needs=Permission.LOOK,
        all_teams=True,
    ),
]
