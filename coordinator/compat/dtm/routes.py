"""DTM's HTTP protocol, as a translation onto our TCC and sagas."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

from marshmallow import Schema

from coordinator.api import auth
from coordinator.api.routing import ApiRequest, Handler, Response, Route
from coordinator.compat.dtm import access, bodies, commands, replies, reports
from coordinator.engine.engine import Engine
from coordinator.identity import Permission
from coordinator.service import fields
from coordinator.store.interface import Store
from coordinator.store.tokens import url_key_of
from tcc.errors import RequestError
from tcc.protocol import new_id

Report = Callable[[Store, dict[str, Any]], reports.View]


async def _new_gid(engine: Engine, request: ApiRequest) -> Response:
    return replies.data({"gid": new_id(), "dtm_result": "SUCCESS"})


async def _version(engine: Engine, request: ApiRequest) -> Response:
    return replies.data({"version": f"tcc-toolkit {version('tcc-toolkit')}"})


async def _ping(engine: Engine, request: ApiRequest) -> Response:
    return replies.data({"msg": "pong"})


async def _report(report: Report, schema: type[Schema], engine: Engine, request: ApiRequest) -> Response:
    view = await engine.offload(report, engine.store, fields.load(schema, request.query))
    is_whole = engine.caller.may(Permission.READ_CONTENT) and not access.needs_key(engine.settings, request)
    return replies.data(view if is_whole else reports.without_content(view))


async def _refuse(what: str, engine: Engine, request: ApiRequest) -> Response:
    raise bodies.unsupported(what)


async def _key(engine: Engine, request: ApiRequest) -> Response:
    if engine.settings.token is None:
        raise RequestError(404, "no_token", "this coordinator has no token, so its clients need no key")
    return replies.data({"key": url_key_of(auth.bearer_token(request.headers) or engine.settings.token)})


async def _serve(route: Route, engine: Engine, request: ApiRequest) -> Response:
    try:
        return await route.handler(await access.authorize(engine, route, request), request)
    except RequestError as error:
        return replies.error(error)


def _routes(method: str, path: str, handler: Handler, needs: Permission) -> list[Route]:
    """`public` leaves the check to `_serve`, which also knows the key."""
    route = Route(method, f"/api/{path}", handler, needs=needs, public=True, any_media_type=True)
    return [route._replace(path=prefix + route.path, handler=partial(_serve, route)) for prefix in ("", "/key/<key>")]


_UNSUPPORTED = {
    ("POST", "registerXaBranch"): "xa transactions",
    ("POST", "prepareWorkflow"): "workflow transactions",
    ("POST", "forceStop"): "forceStop, which abandons work; see `tcc abort` and `tcc resolve`",
    ("GET", "resetCronTime"): "resetCronTime; see `tcc retry`",
    ("DELETE", "topic/<name>"): "topics",
    **{("GET", name): "topics" for name in ("subscribe", "unsubscribe", "queryKV", "scanKV")},
}

ROUTES = [
    Route("POST", "/api/dtmsvr/key", _key, needs=Permission.START, any_media_type=True),
    *_routes("POST", "dtmsvr/prepare", commands.prepare, Permission.START),
    *_routes("POST", "dtmsvr/registerBranch", commands.register_branch, Permission.START),
    *_routes("POST", "dtmsvr/registerTccBranch", commands.register_branch, Permission.START),
    *_routes("POST", "dtmsvr/submit", commands.submit, Permission.START),
    *_routes("POST", "dtmsvr/abort", commands.abort, Permission.STEER),
    *_routes("POST", "dtmsvr/resetNextCronTime", commands.retry_now, Permission.REPAIR),
    *_routes("GET", "dtmsvr/query", partial(_report, reports.query, reports.QuerySchema), Permission.LOOK),
    *_routes("GET", "dtmsvr/all", partial(_report, reports.list_all, reports.AllSchema), Permission.LOOK),
    *_routes("GET", "dtmsvr/newGid", _new_gid, Permission.LOOK),
    *_routes("GET", "dtmsvr/version", _version, Permission.LOOK),
    *_routes("GET", "ping", _ping, Permission.LOOK),
    *(
        route
        for (method, path), what in _UNSUPPORTED.items()
        for route in _routes(method, f"dtmsvr/{path}", partial(_refuse, what), Permission.LOOK)
    ),
]
