"""The routes under /v1/sagas: the choreographed sagas that the coordinator has heard of."""

from functools import partial

from marshmallow import Schema, fields, validate

from coordinator.runtime import Runtime
from coordinator.service import choreography
from coordinator.web.routing import Reply, Request, Route, json_reply


class SagaQuerySchema(Schema):
    state = fields.String(validate=validate.OneOf(choreography.STATES))
    cursor = fields.String(validate=validate.Length(max=200))
    limit = fields.Integer(validate=validate.Range(1, 1000))


class SagaEventSchema(Schema):
    id = fields.String(required=True)
    topic = fields.String(required=True)
    source = fields.String(required=True, allow_none=True)
    cause = fields.String(required=True, allow_none=True)
    depth = fields.Integer(required=True)
    published_at = fields.DateTime(required=True)


class ChoreographySchema(Schema):
    id = fields.String(required=True)
    state = fields.String(required=True)
    overdue = fields.Boolean(required=True)
    started_at = fields.DateTime(required=True)
    deadline = fields.DateTime(required=True)
    finished_at = fields.DateTime(required=True, allow_none=True)
    events = fields.List(fields.Nested(SagaEventSchema))


class ChoreographyPageSchema(Schema):
    sagas = fields.List(fields.Nested(ChoreographySchema), required=True)
    next = fields.String(required=True, allow_none=True)


async def _list(runtime: Runtime, request: Request) -> Reply:
    read = partial(choreography.list_sagas, runtime.database, **request.query(SagaQuerySchema))
    return json_reply(await runtime.engine.offload(read))


async def _get(runtime: Runtime, request: Request) -> Reply:
    return json_reply(await runtime.engine.offload(choreography.get_saga, runtime.database, request.arguments["id"]))


ROUTES = [
    Route("GET", "/v1/sagas", _list, "List choreographed sagas", {200: ChoreographyPageSchema}, query=SagaQuerySchema),
    Route("GET", "/v1/sagas/<id>", _get, "Read a choreographed saga's chain of events", {200: ChoreographySchema}),
]
