"""A participant's routes for any WSGI server."""

from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from typing import Any

from tcc.participant import wire
from tcc.participant.access import Peer
from tcc.protocol import MAX_REQUEST_BYTES

Handle = Callable[[str, Mapping[str, str], bytes, Peer], wire.CallReply]

_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}


class WSGIApp:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def __call__(self, environ: dict[str, Any], start_response: Callable[..., object]) -> Iterable[bytes]:
        headers = {name[5:].replace("_", "-").lower(): value for name, value in environ.items() if name[:5] == "HTTP_"}
        if isinstance(body := read_body(environ), wire.CallReply):
            reply = wire.with_receipt(body, headers)
        else:
            peer = Peer(environ.get("REMOTE_ADDR") or "", environ.get("SERVER_PROTOCOL", ""))
            reply = self._handle(environ.get("PATH_INFO", "").removeprefix("/"), headers, body, peer)
        start_response(_STATUS_LINES[reply.status], [*reply.headers.items(), ("Content-Length", str(len(reply.body)))])
        return [reply.body]


def read_body(environ: Mapping[str, Any]) -> bytes | wire.CallReply:
    """The body, read no further than just past the limit, or the reply if it cannot be read."""
    if environ["REQUEST_METHOD"] != "POST":
        return wire.not_post()
    length = environ.get("CONTENT_LENGTH") or ""
    is_chunked = "HTTP_TRANSFER_ENCODING" in environ
    if is_chunked and not environ.get("wsgi.input_terminated"):
        return wire.error(411, "length_required", "this server cannot read a chunked body: send Content-Length")
    if length and not (length.isascii() and length.isdigit() and len(length) < 20):
        return wire.error(400, "bad_header", "Content-Length must be a number")
    wanted = MAX_REQUEST_BYTES + 1 if is_chunked else min(int(length or 0), MAX_REQUEST_BYTES + 1)
    body = bytearray()
    while len(body) < wanted and (part := environ["wsgi.input"].read(wanted - len(body))):
        body += part
    if len(body) < wanted and not is_chunked:  # A number that was cut short would still be valid JSON.
        return wire.error(400, "incomplete_body", "the body is shorter than its Content-Length")
    return bytes(body)
