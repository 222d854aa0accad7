"""The routes of long sagas: signals, links, and the versions that are in use."""

from functools import partial

from coordinator.api.routing import ApiRequest, Response, Route, json_response, parse_body
from coordinator.core import links
from coordinator.core.views import TransactionView
from coordinator.engine.engine import Engine
from coordinator.identity import Permission
from coordinator.service import signals, transactions, versions


async def _signal(engine: Engine, request: ApiRequest) -> Response:
    command = await parse_body(engine, partial(signals.read_signal, request.arguments["name"]), request)
    return json_response(await transactions.change(engine, request.id, command))


async def _make_link(engine: Engine, request: ApiRequest) -> Response:
    return json_response(await signals.make_link(engine, request.id, request.body, request.headers.get("host")))


async def _follow_link(kind: str, engine: Engine, request: ApiRequest) -> Response:
    name, signature = request.arguments["name"], request.arguments["signature"]
    return json_response(await signals.follow_link(engine, request.id, kind, name, signature, request.body))


async def _versions(engine: Engine, request: ApiRequest) -> Response:
    return json_response(await engine.offload(versions.in_use, engine.store))


def _link_route(kind: str, summary: str) -> Route:
    path = f"{links.PREFIX}/<id>/{kind}/<name>/<signature>"
    return Route(
        "POST", path, partial(_follow_link, kind), summary, {200: signals.Accepted}, public=True, any_media_type=True
    )


ROUTES = [
    Route(
        "POST",
        "/v1/transactions/<id>/signals/<name>",
        _signal,
        "Send a signal to a saga or a machine",
        {200: TransactionView},
        (signals.SignalSchema,),
        needs=Permission.STEER,
    ),
    Route(
        "POST",
        "/v1/transactions/<id>/links",
        _make_link,
        "Make a link that sends one signal or completes one step, with no token",
        {200: signals.LinkView},
        (signals.LinkSchema,),
        needs=Permission.STEER,
    ),
    _link_route(links.SIGNAL, "Send the link's signal, with any JSON body as its data"),
    _link_route(links.STEP, "Complete the link's step, with any JSON body as its result"),
    Route(
        "GET",
        "/v1/versions",
        _versions,
        "Count the unfinished runs of each version of each saga and machine",
        {200: versions.VersionList},
        needs=Permission.LOOK,
    ),
]
