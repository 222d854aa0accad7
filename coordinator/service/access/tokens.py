"""Making, listing and revoking named tokens."""

import secrets

from marshmallow import Schema, ValidationError, fields, validate
from msgspec import Struct, structs

from coordinator import host_patterns
from coordinator.core.views import Time, optional_time
from coordinator.engine.engine import Engine
from coordinator.identity import Identity, Role
from coordinator.service.access import trail
from coordinator.service.access.gate import gate_of
from coordinator.service.fields import Moment
from coordinator.service.fields import name as name_field
from coordinator.store.documents import ABSENT
from coordinator.store.interface import Store
from coordinator.store.tokens import PREFIX, TOKENS, Token, digest_of, url_key_of
from tcc.errors import RequestError
from tcc.protocol import format_time, is_name

MAX_TOKENS = 1000  # Every coordinator reads them all, twice a second.
MAX_HOSTS = 50
LONGEST_LIFE_SECONDS = 100 * 365 * 86400


def _is_host(pattern: str) -> None:
    if not (pattern.startswith("queue:") and is_name(pattern.removeprefix("queue:"))):
        try:
            host_patterns.parse(pattern)
        except ValueError:
            raise ValidationError("Must be a host, host:port, *.domain, network or queue:NAME.") from None


class NewTokenSchema(Schema):
    name = name_field(required=True)
    role = fields.String(required=True, validate=validate.OneOf([role.value for role in Role]))
    team = name_field(allow_none=True, metadata={"description": "With none, the token sees every team."})
    allow_hosts = fields.List(
        fields.String(validate=[validate.Length(1, 260), _is_host]),
        validate=validate.Length(max=MAX_HOSTS),
        metadata={"description": "What its transactions may call. Empty allows all that the coordinator does."},
    )
    expires_at = Moment(allow_none=True)


class NewToken(Struct):
    name: str
    role: Role
    team: str | None = None
    allow_hosts: tuple[str, ...] = ()
    expires_at: float | None = None


class TokenView(Struct):
    name: str
    role: Role
    team: str | None
    allow_hosts: list[str]
    created_at: Time
    created_by: str | None
    expires_at: Time | None
    expired: bool


class CreatedToken(TokenView):
    token: str  # Shown this once.


class TokenList(Struct):
    tokens: list[TokenView]


async def create(engine: Engine, wanted: NewToken) -> CreatedToken:
    now, text = engine.clock.now(), PREFIX + secrets.token_urlsafe(32)
    _check(engine, wanted, now)
    holder = _within_rights(engine.caller, wanted)
    token = Token(
        wanted.name,
        holder.role,
        holder.team,
        holder.allow_hosts,
        created_at=now,
        created_by=engine.caller.name,
        expires_at=wanted.expires_at,
        digest=digest_of(text),
        url_key_digest=digest_of(url_key_of(text)),
    )
    if len(await engine.offload(engine.unrestricted.store.list_documents, TOKENS)) >= MAX_TOKENS:
        raise RequestError(409, "too_many_tokens", f"a store has at most {MAX_TOKENS} tokens; revoke the unused ones")
    if not await engine.offload(engine.store.put_document, TOKENS, token.name, token, ABSENT):
        detail = f"a token named {token.name!r} exists; choose another name, or revoke it first"
        raise RequestError(409, "name_taken", detail, "name")
    await trail.record(engine, "create token", token.name, token.role, token.team)  # Until now, nobody has it.
    return CreatedToken(**structs.asdict(_view(token, now)), token=text)


def list_all(store: Store, now: float) -> TokenList:
    return TokenList([_view(one.value, now) for one in store.list_documents(TOKENS)])


async def revoke(engine: Engine, name: str) -> TokenView:
    found = await engine.offload(engine.store.get_document, TOKENS, name) if is_name(name) else None
    if found is None:
        raise RequestError(404, "token_not_found", f"there is no token named {name[:128]!r}", "name")
    await trail.record(engine, "revoke token", name, team=found.value.team)  # First, so that a crash cannot hide it.
    await engine.offload(engine.store.remove_documents, TOKENS, [name])
    await gate_of(engine).refresh()
    return _view(found.value, engine.clock.now())


def _check(engine: Engine, wanted: NewToken, now: float) -> None:
    if engine.settings.token is None:
        detail = "without TCC_TOKEN the coordinator checks no token, so a named one would limit nobody; set TCC_TOKEN"
        raise RequestError(409, "no_token", detail)
    if wanted.name.upper().startswith("TCC_") or wanted.name.lower().startswith("sso:"):
        raise RequestError(400, "invalid", "Names that start with TCC_ or sso: are reserved.", "name")
    if wanted.expires_at is not None and not now < wanted.expires_at < now + LONGEST_LIFE_SECONDS:
        raise RequestError(400, "invalid", "Must be in the next 100 years.", "expires_at")


def _within_rights(maker: Identity, wanted: NewToken) -> Identity:
    """A token reaches no further than its maker, whose team and hosts are its defaults."""
    team, hosts = wanted.team or maker.team, wanted.allow_hosts or maker.allow_hosts
    if not maker.owns(team):
        raise RequestError(403, "forbidden", f"this token can make tokens only for the team {maker.team}", "team")
    if maker.allow_hosts and not set(hosts) <= set(maker.allow_hosts):
        raise RequestError(403, "forbidden", "this token can pass on only entries of its own list", "allow_hosts")
    return Identity(wanted.name, wanted.role, team, hosts)


def _view(token: Token, now: float) -> TokenView:
    return TokenView(
        token.name,
        token.role,
        token.team,
        list(token.allow_hosts),
        format_time(token.created_at),
        token.created_by,
        optional_time(token.expires_at),
        expired=token.expires_at is not None and token.expires_at <= now,
    )
