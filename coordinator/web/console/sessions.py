"""A visitor's session, in a signed cookie that any coordinator of the same store can read.

A signed-in session also has a document in the store, without which the cookie gives no access.
"""

import hashlib
import secrets
from typing import NamedTuple

import flask
from itsdangerous import BadData, URLSafeTimedSerializer

from coordinator.store import keys
from coordinator.store.documents import ABSENT, Kind
from coordinator.store.interface import Store
from coordinator.web.console import context

LIFETIME_SECONDS = 12 * 3600
_KIND = Kind("session", float)  # Its value is the time at which it expires.
_REMOVED_AT_ONCE = 500


class Session(NamedTuple):
    holder: str | None  # Stands for the token that signed in, which is looked up again for each request.
    csrf: str


def load() -> Session:
    """Returns the visitor's session, or a new one with no access."""
    match _read("session"):
        case [holder, csrf, id]:
            stored = _whole_store().get_document(_KIND, _document_name(id)) if holder else None
            return Session(holder if stored and stored.value > context.now() else None, csrf)
    return begin(None)


def begin(holder: str | None) -> Session:
    """Ends the visitor's session on every coordinator, and starts another."""
    id = secrets.token_urlsafe(24)
    match _read("session"):
        case [earlier_holder, csrf, earlier_id]:  # `csrf` stays, so that the forms in other tabs still work.
            if earlier_holder:
                _whole_store().remove_documents(_KIND, [_document_name(earlier_id)])
        case _:
            csrf = secrets.token_urlsafe(24)
    if holder:
        _store(id)
    _write("session", [holder or "", csrf, id])
    return Session(holder, csrf)


def _store(id: str) -> None:
    database, now = _whole_store(), context.now()
    if expired := [one.name for one in database.list_documents(_KIND) if one.value < now]:
        database.remove_documents(_KIND, expired[:_REMOVED_AT_ONCE])
    database.put_document(_KIND, _document_name(id), now + LIFETIME_SECONDS, ABSENT)


def _whole_store() -> Store:
    return context.console().runtime().store


def _document_name(id: str) -> str:
    return hashlib.sha256(id.encode()).hexdigest()


def leave_notice(tone: str, text: str) -> None:
    """Stores a notice for the visitor's next page."""
    _write("notice", [tone, text])


def take_notice() -> list[str] | None:
    notice = _read("notice")
    if notice:
        _write("notice", None)
    return notice


def _read(purpose: str) -> list[str] | None:
    try:
        value: list[str] = _signer(purpose).loads(flask.request.cookies.get(_name(purpose), ""))
    except BadData:
        return None
    return value


def _write(purpose: str, value: list[str] | None) -> None:
    request = flask.request
    # A proxy that ends TLS may not say so, but the browser does when it posts the sign-in form.
    schemes = request.scheme, request.headers.get("x-forwarded-proto"), (request.origin or "").partition(":")[0]

    @flask.after_this_request
    def set_cookie(response: flask.Response) -> flask.Response:
        response.set_cookie(
            _name(purpose),
            _signer(purpose).dumps(value) if value else "",
            max_age=None if value else 0,
            path=f"{request.script_root}/console",
            secure="https" in schemes,
            httponly=True,
            samesite="Lax",  # A link in an alert comes from another site, and must find the session.
        )
        return response


def _signer(purpose: str) -> URLSafeTimedSerializer:
    # The store's key keeps a cookie from being used to guess a token; the tokens end every session when they change.
    settings = context.console().settings
    secret = f"{_key()} {settings.token or ''} {settings.read_token or ''} {settings.second_token or ''}"
    return URLSafeTimedSerializer(secret, purpose, signer_kwargs={"digest_method": hashlib.sha256})


def _name(purpose: str) -> str:
    """Cookies ignore ports, so two stores' consoles on one host need different names."""
    return f"tcc_{purpose}_{hashlib.sha256(_key().encode()).hexdigest()[:8]}"


def _key() -> str:
    console = context.console()
    console.key = console.key or keys.shared_key(_whole_store(), "sessions")
    return console.key
