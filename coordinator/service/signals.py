"""Sends signals, and makes and follows the links that send one signal or complete one step."""

from typing import Any

import msgspec
from marshmallow import Schema
from msgspec import Raw, Struct

from coordinator.core import links, operations, signals
from coordinator.core.commands import Complete, SetLinkKey, Signal
from coordinator.core.events import Reply
from coordinator.core.rules import Rules
from coordinator.engine.engine import Engine
from coordinator.identity import Identity, Role
from coordinator.service import bodies, fields, long_steps, queries
from coordinator.service.access.gate import engine_for
from coordinator.transports import wire
from tcc import exact_json
from tcc.errors import RequestError
from tcc.protocol import ACTION, MAX_REPLY_BYTES, Outcome

_LINK_HOLDER = Identity("a link", Role.CALLER)
_NULL = Raw(b"null")


class SignalSchema(Schema):
    data = fields.Json(allow_none=True)
    refused = fields.text(1000)
    id = fields.name()


class LinkSchema(Schema):
    signal = fields.name()
    step = fields.name()


class LinkView(Struct):
    url: str


class Accepted(Struct):
    """All that a link's holder learns."""

    accepted: bool


def read_signal(name: str, body: bytes) -> Signal:
    given = bodies.read(body, SignalSchema)
    if "refused" not in given:
        return Signal(name, _within_limit(given["data"].text if "data" in given else _NULL), id=given.get("id"))
    if "data" in given:
        raise RequestError(400, "invalid", "Give either data or refused.", "data")
    return Signal(name, refused=wire.excerpt(given["refused"]), id=given.get("id"))


async def make_link(engine: Engine, id: str, body: bytes, host: str | None) -> LinkView:
    given = fields.load(LinkSchema, bodies.parse(body))
    if len(given) != 1:
        raise RequestError(400, "invalid", "Give either signal or step.", "signal")
    kind, name = (links.SIGNAL, given["signal"]) if "signal" in given else (links.STEP, given["step"])
    origin = long_steps.link_origin(engine.settings, host)
    _check_target(await engine.offload(queries.read, engine.store, id), kind, name)
    command = SetLinkKey(long_steps.new_link_key(), name)
    return await engine.request(
        id, lambda rules: LinkView(origin + links.path_for(rules.transaction, kind, name)), event=command
    )


async def follow_link(engine: Engine, id: str, kind: str, name: str, signature: str, body: bytes) -> Accepted:
    """Obeys a link. One that is not valid tells nothing, not even whether its transaction exists."""
    try:
        is_valid = links.is_signed(await engine.offload(queries.load, engine.store, id), kind, name, signature)
    except RequestError:
        is_valid = False
    if not is_valid:
        raise RequestError(404, "bad_link", "the link is not valid, or its transaction is no longer kept")
    signal = _read_link_body(name, body)
    reply = Reply(Outcome.DONE, result=signal.data)
    if signal.refused is not None:
        reply = Reply(Outcome.REFUSED, message=signal.refused)
    command = signal if kind == links.SIGNAL else Complete(name, reply)
    return await engine_for(engine, _LINK_HOLDER).request(id, lambda _: Accepted(True), event=command)


def _check_target(rules: Rules, kind: str, name: str) -> None:
    if kind == links.SIGNAL:
        if name not in (known := rules.mode.signal_names()):
            raise signals.unknown(Signal(name), known)
    elif rules.mode.forward != ACTION or rules.transaction.undo_of:
        raise RequestError(409, "wrong_mode", "only a step of a saga or a machine has a link")
    else:
        operations.branch_named(rules.record, name)


def _read_link_body(name: str, body: bytes) -> Signal:
    """A webhook's body cannot be chosen, so it is the data, unless it is written as for the routes with a token."""
    try:
        document: Any = exact_json.loads(body or b"null", 1)
    except exact_json.JSONError as error:
        raise RequestError(400, "invalid_json", f"the body is not valid JSON: {error}") from None
    keys = document.keys() if isinstance(document, dict) else set()
    if keys == {"result"}:
        return Signal(name, _within_limit(msgspec.json.decode(body, type=dict[str, Raw])["result"]))
    # A refusal with other fields is an error, for it must never pass as an approval.
    if keys == {"data"} or ("refused" in keys and document["refused"]):
        return read_signal(name, body)
    return Signal(name, _within_limit(Raw(body.strip() or b"null")))


def _within_limit(data: Raw) -> Raw:
    if len(data) > MAX_REPLY_BYTES:
        raise RequestError(413, "too_large", f"Has at most {MAX_REPLY_BYTES} bytes.", "data")
    return data
