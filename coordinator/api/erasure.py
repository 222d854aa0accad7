"""The route that erases personal data."""

from coordinator.api.routing import ApiRequest, Response, Route, json_response
from coordinator.engine.engine import Engine
from coordinator.identity import Permission
from coordinator.service import bodies, fields
from coordinator.service.operations import bulk, erasure
from coordinator.service.operations.commands import BulkErase
from coordinator.service.operations.schemas import SelectionSchema


async def _erase(engine: Engine, request: ApiRequest) -> Response:
    command = fields.load_as(BulkErase, SelectionSchema, bodies.parse(request.body))
    return json_response(await erasure.erase(engine, command))


ROUTES = [
    Route(
        "POST",
        "/v1/bulk/erase",
        _erase,
        "Remove all but the outcome from a batch of finished transactions",
        {200: bulk.Batch},
        (SelectionSchema,),
        needs=Permission.ADMINISTER,
    )
]
