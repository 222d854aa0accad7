"""The routes under /v1/sagas: the choreographed sagas that the coordinator has heard of."""

from functools import partial

from marshmallow import Schema, fields, validate

from coordinator.api.routing import ApiRequest, Response, Route, json_response
from coordinator.engine.engine import Engine
from coordinator.identity import Permission
from coordinator.service import choreography
from coordinator.service.choreography import SagaPage, SagaView
from coordinator.service.fields import load


class SagaQuerySchema(Schema):
    state = fields.String(validate=validate.OneOf(choreography.STATES))
    cursor = fields.String(validate=validate.Length(max=200))
    limit = fields.Integer(validate=validate.Range(1, 1000))


async def _list(engine: Engine, request: ApiRequest) -> Response:
    read = partial(choreography.list_sagas, engine.store, **load(SagaQuerySchema, request.query))
    return json_response(await engine.offload(read))


async def _get(engine: Engine, request: ApiRequest) -> Response:
    return json_response(await engine.offload(choreography.get_saga, engine.store, request.id))


_route = partial(Route, needs=Permission.LOOK, all_teams=True)  # The services that report them name no team.

ROUTES = [
    _route("GET", "/v1/sagas", _list, "List choreographed sagas", {200: SagaPage}, query=SagaQuerySchema),
    _route("GET", "/v1/sagas/<id>", _get, "Read a choreographed saga's chain of events", {200: SagaView}),
]
