"""Saga steps that are Python functions: the context that they share.

The context is never stored whole. The first function's payload is the input, and each step keeps what it changed in
`Progress.data`: JSON text by key, or None for a key that it deleted.
"""

from collections.abc import Iterable, Mapping

import msgspec
from msgspec import Raw

from coordinator.core.model import ABSENT, Branch, Changes, Transaction

CONTEXT = "context"  # Its name in `inputs`, unless a step has that name.

_decode_input = msgspec.json.Decoder(dict[str, Raw]).decode


def in_order(branches: Mapping[str, Branch]) -> list[Branch]:
    """List the steps as `Saga` lists them, with a loop's elements, which are stored last, just before their loop."""
    elements: dict[str | None, list[Branch]] = {}
    for branch in branches.values():
        elements.setdefault(branch.plan.parent, []).append(branch)
    steps = elements.pop(None, [])
    return [one for step in steps for one in (*elements.get(step.name, ()), step)] if elements else steps


def lineage(branches: dict[str, Branch], name: str) -> list[Branch]:
    """List the step's ancestors and then the step itself, in the order in which `Saga` lists them."""
    wanted, found = {name}, []
    for branch in reversed(in_order(branches)):
        if branch.plan.name in wanted:
            wanted.update(branch.plan.after)
            found.append(branch)
    return found[::-1]


def name_old_run(transaction: Transaction) -> None:
    """Gives a run of the first release, which has no name, that of the saga in its functions' addresses."""
    url = next((step.plan.url for step in transaction.branches.values() if step.plan.is_function), None)
    if url and transaction.name is None:
        transaction.name, transaction.version = url.removeprefix("local:").partition("/")[0], 1


def input_of(branches: Mapping[str, Branch]) -> Raw:
    return next((branch.plan.payload for branch in branches.values() if branch.plan.is_function), ABSENT)


def context_after(branches: Mapping[str, Branch], steps: Iterable[Branch]) -> dict[str, str]:
    """Return the input with these steps' changes applied, as JSON text by key."""
    given = _decode_input(input_of(branches) or b"{}")
    context: Changes = {key: bytes(text).decode() for key, text in given.items()}
    for step in steps:
        if step.progress.data:
            context.update(step.progress.data)
    return {key: text for key, text in context.items() if text is not None}


def as_json(context: Mapping[str, str]) -> dict[str, Raw]:
    return {key: Raw(text) for key, text in context.items()}
