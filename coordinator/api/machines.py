"""The routes under /v1/machines."""

from coordinator.api.routing import ApiRequest, Response, Route, json_response, parse_body
from coordinator.engine.engine import Engine
from coordinator.identity import Permission
from coordinator.service import bodies, fields, machines
from coordinator.service.machines import Draft, MachineList, MachineSummary, PublishedMachine, Validation
from coordinator.service.schemas import PublishMachineSchema, ValidateMachineSchema, VersionQuerySchema


async def _publish(engine: Engine, request: ApiRequest) -> Response:
    draft = await parse_body(
        engine, lambda body: fields.load_as(Draft, PublishMachineSchema, bodies.parse(body)), request
    )
    return json_response(await machines.publish(engine, request.arguments["name"], draft))


async def _validate(engine: Engine, request: ApiRequest) -> Response:
    draft = await parse_body(
        engine, lambda body: fields.load_as(Draft, ValidateMachineSchema, bodies.parse(body)), request
    )
    return json_response(await machines.validate(engine, draft))


async def _list(engine: Engine, request: ApiRequest) -> Response:
    return json_response(await engine.offload(machines.list_latest, engine.store))


async def _get(engine: Engine, request: ApiRequest) -> Response:
    version = fields.load(VersionQuerySchema, request.query).get("version")
    return json_response(await engine.offload(machines.get, engine.store, request.arguments["name"], version))


ROUTES = [
    Route("GET", "/v1/machines", _list, "List the published state machines", {200: MachineList}, needs=Permission.LOOK),
    Route(
        "POST",
        "/v1/machines/validate",
        _validate,
        "Find every fault and warning in a definition, and store nothing",
        {200: Validation},
        (ValidateMachineSchema,),
        needs=Permission.LOOK,
    ),
    Route(
        "PUT",
        "/v1/machines/<name>",
        _publish,
        "Publish a version",
        {200: MachineSummary},
        (PublishMachineSchema,),
        needs=Permission.ADMINISTER,
    ),
    Route(
        "GET",
        "/v1/machines/<name>",
        _get,
        "Read a version",
        {200: PublishedMachine},
        query=VersionQuerySchema,
        needs=Permission.LOOK,
    ),
]
