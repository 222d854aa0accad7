"""Answers the client's requests by calling the services."""

from collections.abc import Awaitable

import msgspec

from coordinator.engine.engine import Engine
from coordinator.service import bodies, failures, fields, parsing, queries, schemas, signals, transactions, versions
from tcc.client.conversation import decode_view
from tcc.client.exchange import NoAnswer, UseCase

_encode = msgspec.json.Encoder(decimal_format="number").encode


async def answer(engine: Engine, use_case: UseCase, body: bytes, headers: dict[str, str]) -> bytes:
    """Returns the view as JSON, which the client reads as it reads a server's."""
    try:
        return _encode(await _call(engine, use_case, body, headers))
    except Exception as raised:
        error = failures.for_caller(engine, raised, use_case.name)
    if error.status >= 500:  # It may have taken effect, so the client repeats it.
        raise NoAnswer(str(error))
    error.extensions = decode_view(_encode(error.extensions))
    raise error


def _call(engine: Engine, use_case: UseCase, body: bytes, headers: dict[str, str]) -> Awaitable[object]:
    name, id, branch, query = use_case
    match name:
        case "submit":
            return transactions.submit(engine, parsing.submission(body, headers.get))
        case "get":
            return transactions.get(engine, id, parsing.wait_query(query))
        case "list":
            return engine.offload(queries.list_page, engine.store, parsing.list_query(query))
        case "branches":
            return transactions.add_branch(engine, id, *parsing.new_branch(body))
        case "commit":
            return transactions.commit(engine, id, *parsing.commit(body, query))
        case "abort":
            return transactions.abort(engine, id, *parsing.abort(body))
        case "complete":
            return transactions.change(engine, id, parsing.completion(branch, body))
        case "signal":
            return transactions.change(engine, id, signals.read_signal(branch, body))
        case "links":
            return signals.make_link(engine, id, body, None)
        case "versions":
            return engine.offload(versions.in_use, engine.store)
        case "retry":
            return transactions.change(engine, id, parsing.retry_now(body))
        case "resolve":
            return transactions.change(engine, id, parsing.resolution(body))
        case "undo":
            return transactions.undo(engine, id, parsing.wait(body))
        case "publish":
            from coordinator.service import machines  # The state language loads only where it is used.

            draft = fields.load_as(machines.Draft, schemas.PublishMachineSchema, bodies.parse(body))
            return machines.publish(engine, id, draft)
    raise LookupError(f"there is no use case {name!r}")
