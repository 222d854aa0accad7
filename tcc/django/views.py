"""A participant's routes for Django."""

from collections.abc import Iterator
from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.db import connections
from django.http import HttpRequest, HttpResponse
from django.urls import URLResolver, get_resolver, include, path

from tcc.participant import Participant, wire
from tcc.participant.access import Peer
from tcc.participant.wsgi import read_body


def urls(participant: Participant) -> Any:
    """The routes for a URLconf: `path("stock/", urls(participant))`."""
    if not isinstance(participant, Participant) or participant.is_async:
        raise TypeError(f"urls() needs a Participant whose handlers are not async, not {participant!r:.80}")
    return include([path("<operation>", _view(participant))])


def served_participants(patterns: Any = None) -> Iterator[Participant]:
    """The participants in the project's URLconf."""
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        if isinstance(pattern, URLResolver):
            yield from served_participants(pattern.url_patterns)
        elif participant := getattr(pattern.callback, "tcc_participant", None):
            yield participant


def _view(participant: Participant) -> Any:
    def view(request: HttpRequest, operation: str, **_: Any) -> HttpResponse:
        headers = {name.lower(): value for name, value in request.headers.items()}
        body = _read_body(request, headers)
        if isinstance(body, wire.CallReply):
            reply = wire.with_receipt(body, headers)
        else:
            version = getattr(request, "scope", {}).get("http_version") or request.META.get("SERVER_PROTOCOL", "1.1")
            reply = participant._answer(operation, headers, body, Peer(request.META.get("REMOTE_ADDR") or "", version))
        return HttpResponse(reply.body, status=reply.status, headers=reply.headers)

    # What Django's decorators would set. The participant checks its own callers, and commits before it replies.
    vars(view).update(csrf_exempt=True, login_required=False, _non_atomic_requests=set(connections))
    vars(view).update(tcc_participant=participant)
    return view


def _read_body(request: HttpRequest, headers: dict[str, str]) -> bytes | wire.CallReply:
    """The body, or the reply if it cannot be read."""
    if request.method != "POST":
        return wire.not_post()
    if "transfer-encoding" in headers and "wsgi.input" in request.META and not headers.get("content-length"):
        return read_body(request.META)  # Under WSGI, Django reads a chunked body as empty.
    try:
        return request.body
    except RequestDataTooBig:
        return wire.error(413, "too_large", "the body is over Django's DATA_UPLOAD_MAX_MEMORY_SIZE")
