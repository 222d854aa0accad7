"""The route that compares the store with the participants' barriers."""

from marshmallow import Schema, validate
from marshmallow.fields import List

from coordinator.api.routing import ApiRequest, Response, Route, json_response
from coordinator.engine.engine import Engine
from coordinator.identity import Permission
from coordinator.service import bodies, fields
from coordinator.service.reconcile.findings import Step
from coordinator.transports.guard import MAX_URL_LENGTH

MAX_PARTICIPANTS = 200


class ReconcileSchema(Schema):
    urls = List(fields.text(MAX_URL_LENGTH), required=True, validate=validate.Length(1, MAX_PARTICIPANTS))
    apply = fields.Flag(metadata={"description": "Settle what the evidence proves."})
    no_others = fields.Flag(
        metadata={"description": "There is no further participant, and no coordinator on a copy of the store."}
    )
    cursor = fields.text(1000)


async def _reconcile(engine: Engine, request: ApiRequest) -> Response:
    from coordinator.service.reconcile import scan  # Loaded only where it is used.

    command = fields.load_as(scan.Reconcile, ReconcileSchema, bodies.parse(request.body))
    return json_response(await scan.step(engine, command))


ROUTES = [
    Route(
        "POST",
        "/v1/reconcile",
        _reconcile,
        "Compare one page of the participants' barriers with the store",
        {200: Step},
        (ReconcileSchema,),
        needs=Permission.REPAIR,
        all_teams=True,
    )
]
