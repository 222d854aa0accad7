"""What happens to every API request, whichever front it came through."""

import codecs
import zlib
from urllib.parse import unquote

from coordinator.api import auth
from coordinator.api.routing import ApiRequest, Headers, Response, Route, Router, no_route, problem
from coordinator.engine.engine import Engine
from coordinator.service import failures
from coordinator.settings import Settings
from tcc.errors import RequestError
from tcc.protocol import MAX_REQUEST_BYTES


def admit(settings: Settings, route: Route, headers: Headers, peer: auth.Peer) -> None:
    """Makes the checks that come before the body is read, but for `auth.authorize`. Raises `RequestError`."""
    if settings.token is None:
        auth.refuse_foreign(settings, headers, peer)
    length = headers.get("content-length") or ""
    if length.isdecimal() and int(length.lstrip("0")[:20] or 0) > MAX_REQUEST_BYTES:
        raise too_large()


def too_large() -> RequestError:
    return RequestError(413, "too_large", f"a request has at most {MAX_REQUEST_BYTES} bytes")


async def respond(engine: Engine, route: Route, request: ApiRequest) -> Response:
    """Runs the route's handler. The front may have cut the body one byte past the limit."""
    try:
        if request.body and (body := _json_body(route, request)) is not request.body:
            request = request._replace(body=body)
        return await route.handler(engine, request)
    except Exception as error:
        return problem(failures.for_caller(engine, error, f"{route.method} {route.path}"))


async def respond_to(router: Router, method: str, url: str, headers: Headers, body: bytes, engine: Engine) -> Response:
    """Answers a request from inside this process, which needs no token. `url` is a path with its query."""
    path, _, query = url.partition("?")
    if (found := router.match(method, unquote(path))) is None:
        return problem(no_route())
    return await respond(engine, found[0], ApiRequest(found[1], query, headers, body))


def _json_body(route: Route, request: ApiRequest) -> bytes:
    body = request.body
    if len(body) > MAX_REQUEST_BYTES:
        raise too_large()
    media_type = (request.headers.get("content-type") or "").partition(";")[0].strip().lower()
    if media_type != "application/json" and not route.any_media_type:
        raise RequestError(415, "unsupported_media_type", "send the body with `Content-Type: application/json`")
    encoding = (request.headers.get("content-encoding") or "identity").lower()
    if encoding == "gzip":
        body = _gunzip(body)
    elif encoding != "identity":
        raise RequestError(415, "unsupported_encoding", "send the body plain, or compressed with gzip")
    return body.removeprefix(codecs.BOM_UTF8)


def _gunzip(packed: bytes) -> bytes:
    unpacker = zlib.decompressobj(wbits=31)
    try:
        body = unpacker.decompress(packed, MAX_REQUEST_BYTES + 1)
    except zlib.error as error:
        raise RequestError(400, "invalid_gzip", f"the body is not gzip: {error}") from None
    if len(body) > MAX_REQUEST_BYTES:
        raise too_large()
    if not unpacker.eof or unpacker.unused_data:
        raise RequestError(400, "invalid_gzip", "the body is not one whole gzip stream")
    return body
