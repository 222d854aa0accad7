"""Requests, responses and routes that belong to no framework."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from http import HTTPStatus
from typing import Any, NamedTuple, Protocol, TypeVar
from urllib.parse import parse_qs

import msgspec
from marshmallow import Schema
from msgspec import UNSET, Struct, UnsetType
from werkzeug.exceptions import HTTPException
from werkzeug.routing import Map, MapAdapter, Rule

from coordinator.core.views import TransactionView
from coordinator.engine.engine import Engine
from coordinator.identity import Permission
from coordinator.modes.machine.faults import Fault
from tcc.errors import RequestError

T = TypeVar("T")

LARGE_BODY_BYTES = 32 * 1024
JSON = [("content-type", "application/json")]
_PROBLEM = ("content-type", "application/problem+json")
_PROBLEM_HEADERS = {503: [("retry-after", "1")], 401: [("www-authenticate", "Bearer")]}
_encode = msgspec.json.Encoder(decimal_format="number").encode


class Headers(Protocol):
    def get(self, name: str, /) -> str | None:
        """Returns the header with this lower-case name."""


class ApiRequest(NamedTuple):
    arguments: Mapping[str, str]  # From the path.
    query_string: str
    headers: Headers
    body: bytes

    @property
    def id(self) -> str:
        return self.arguments["id"]

    @property
    def query(self) -> dict[str, str | list[str]]:
        """Returns the query's parameters. One with no value counts as absent, and a repeated one is a list."""
        return {name: values if values[1:] else values[0] for name, values in parse_qs(self.query_string).items()}


class Response(NamedTuple):
    status: int
    body: bytes
    headers: list[tuple[str, str]] = JSON


class Problem(Struct):
    """An error, as in RFC 9457. Its code decides which of the optional fields it has."""

    type: str
    title: str
    status: int
    code: str
    detail: str
    field: str | UnsetType = UNSET
    id: str | UnsetType = UNSET
    undone_by: str | UnsetType = UNSET
    transaction: TransactionView | UnsetType = UNSET
    faults: list[Fault] | UnsetType = UNSET
    warnings: list[Fault] | UnsetType = UNSET


Handler = Callable[[Engine, ApiRequest], Awaitable[Response]]


class Route(NamedTuple):
    method: str
    path: str  # As Flask writes it.
    handler: Handler
    summary: str | None = None  # None keeps the route out of the OpenAPI document.
    views: Mapping[int, type | str] = {}  # For each status: a view's class, or a media type.
    body: tuple[type[Schema], ...] = ()  # Alternatives.
    query: type[Schema] | None = None
    needs: Permission | None = None  # Every route must declare it, or be public.
    all_teams: bool = False  # It shows or changes what all teams share, so a team's token is refused.
    public: bool = False  # Needs no token.
    any_media_type: bool = False  # The body is JSON whatever its label, as some foreign clients need.


class Router:
    def __init__(self, routes: Sequence[Route]) -> None:
        self.routes = routes
        self._fixed = {(route.method, route.path): route for route in routes if "<" not in route.path}

    def match(self, method: str, path: str) -> tuple[Route, Mapping[str, str]] | None:
        if route := self._fixed.get((method, path)):
            return route, {}
        try:
            position, arguments = self._patterns.match(path, method)
        except HTTPException:
            return None
        return self.routes[position], arguments

    @cached_property
    def _patterns(self) -> MapAdapter:
        return Map([Rule(one.path, endpoint=at, methods=[one.method]) for at, one in enumerate(self.routes)]).bind("")


async def parse_body(engine: Engine, parse: Callable[[bytes], T], request: ApiRequest) -> T:
    """Parses the request's body, in a thread if it is large enough to hold up other transactions."""
    return await engine.offload(parse, request.body) if len(request.body) > LARGE_BODY_BYTES else parse(request.body)


def json_response(view: Any, status: int = 200) -> Response:
    return Response(status, _encode(view))


def no_route() -> RequestError:
    """Returns an error that does not repeat the path, which may hold a key."""
    return RequestError(404, "no_route", "there is no such route; a coordinator's URL looks like http://host:8470")


def problem(error: RequestError) -> Response:
    status, title = error.status, HTTPStatus(error.status).phrase
    view = Problem("about:blank", title, status, error.code, error.detail, error.field or UNSET, **error.extensions)
    return Response(status, _encode(view), [_PROBLEM, *_PROBLEM_HEADERS.get(status, ())])
