"""The routes for named tokens, and the audit trail."""

from functools import partial

from coordinator.api.routing import ApiRequest, Response, Route, json_response
from coordinator.engine.engine import Engine
from coordinator.identity import Permission
from coordinator.service import bodies, fields
from coordinator.service.access import tokens, trail
from coordinator.service.access.tokens import CreatedToken, NewToken, NewTokenSchema, TokenList, TokenView


async def _create(engine: Engine, request: ApiRequest) -> Response:
    wanted = fields.load_as(NewToken, NewTokenSchema, bodies.parse(request.body))
    reply = json_response(await tokens.create(engine, wanted))
    return reply._replace(headers=[*reply.headers, ("cache-control", "no-store")])


async def _list(engine: Engine, request: ApiRequest) -> Response:
    return json_response(await engine.offload(tokens.list_all, engine.store, engine.clock.now()))


async def _revoke(engine: Engine, request: ApiRequest) -> Response:
    return json_response(await tokens.revoke(engine, request.arguments["name"]))


async def _trail(engine: Engine, request: ApiRequest) -> Response:
    query = fields.load(trail.TrailQuerySchema, request.query)
    return json_response(await engine.offload(partial(trail.read, engine.store, **query)))


_for_admins = partial(Route, needs=Permission.ADMINISTER)

ROUTES = [
    _for_admins(
        "POST", "/v1/tokens", _create, "Make a token, and show it once", {200: CreatedToken}, (NewTokenSchema,)
    ),
    _for_admins("GET", "/v1/tokens", _list, "List the named tokens", {200: TokenList}),
    _for_admins("DELETE", "/v1/tokens/<name>", _revoke, "Revoke a token", {200: TokenView}),
    Route(
        "GET",
        "/v1/audit",
        _trail,
        "Who paused, published, or made and revoked tokens; newest first",
        {200: trail.Trail},
        query=trail.TrailQuerySchema,
        needs=Permission.LOOK,
    ),
]
