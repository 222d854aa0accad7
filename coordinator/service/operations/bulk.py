"""One action on one batch of transactions.

Each action is first tried on a copy read from the store. That is the preview, and it is made by the same rules as the
real change. The engine then applies the action to the transaction as it is by then, and may still refuse it.
"""

import asyncio
import logging
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, structs

from coordinator.core.commands import RetryNow
from coordinator.engine import errors
from coordinator.engine.engine import Engine
from coordinator.modes import rules_for
from coordinator.service import destinations, queries, transactions
from coordinator.service.operations import planners
from coordinator.service.operations.commands import Selection
from coordinator.service.operations.planners import Change, Situation, Skip
from coordinator.store import nodes, sizes
from coordinator.store.values import Damaged, Loaded
from tcc.errors import RequestError

REQUESTS_AT_ONCE = 200  # Leaves the engine room for its callers.
LOADED_AT_ONCE = 100  # A transaction may take megabytes.

log = logging.getLogger("tcc.operations")


class Result(Struct):
    id: str
    outcome: Literal["changed", "skipped", "refused", "unknown"]
    detail: str
    code: str | None = None


class Batch(Struct):
    dry_run: bool
    results: list[Result]
    next: str | None


async def act(engine: Engine, command: Selection) -> Batch:
    batch, changes = await engine.offload(_preview, engine, command)
    if not batch.dry_run:
        for start in range(0, len(changes), REQUESTS_AT_ONCE):
            await asyncio.gather(*(_apply(engine, *change) for change in changes[start : start + REQUESTS_AT_ONCE]))
        changed = sum(result.outcome == "changed" for result in batch.results)
        action = type(command).__name__.removeprefix("Bulk").lower()
        log.info("%s: changed %d of %d transactions", action, changed, len(batch.results))
    return batch


def _preview(engine: Engine, command: Selection) -> tuple[Batch, list[tuple[Result, Change]]]:
    ids, cursor = select(engine, command)
    batch, changes = Batch(command.dry_run, [], cursor), []
    situation = Situation(engine.clock.now(), nodes.paused_hosts(engine.store))
    for id, loaded in _load(engine, ids):
        try:
            if not isinstance(loaded, Loaded):
                raise errors.not_found(id) if loaded is None else errors.damaged(id)
            change = _plan(engine, loaded, command, situation)
        except RequestError as error:
            batch.results.append(Result(id, "refused", _without_id(error, id), error.code))
            continue
        if isinstance(change, Skip):
            batch.results.append(Result(id, "skipped", change.detail, change.code))
        else:
            batch.results.append(Result(id, "changed", change.detail, change.code))
            changes.append((batch.results[-1], change))
    return batch, changes


def _plan(engine: Engine, loaded: Loaded, command: Selection, situation: Situation) -> Change | Skip:
    change = planners.plan(rules_for(loaded.transaction), command, situation.of(loaded.row))
    if isinstance(change, Change) and isinstance(change.event, RetryNow):
        destinations.check_repairs(engine, change.event.repairs)
    if isinstance(change, Change) and change.create and engine.store.versions([change.id]):
        return Skip("done_already", "it has an undo already")
    return change


def select(engine: Engine, command: Selection) -> tuple[list[str], str | None]:
    if command.filter is None:
        return list(dict.fromkeys(command.ids or ())), None
    query = queries.ListQuery(**structs.asdict(command.filter), cursor=command.cursor, limit=command.limit)
    page = queries.list_page(engine.store, query)
    return [entry.id for entry in page.transactions], page.next


def _load(engine: Engine, ids: list[str]) -> Iterator[tuple[str, Loaded | Damaged | None]]:
    for start in range(0, len(ids), LOADED_AT_ONCE):
        some = ids[start : start + LOADED_AT_ONCE]
        yield from zip(some, sizes.load_each(engine.store, some), strict=True)


async def _apply(engine: Engine, result: Result, change: Change) -> None:
    try:
        if change.create:
            await transactions.note_copy(engine, result.id, change.create)
        await engine.request(change.id, lambda _: None, event=change.event, create=change.create)
    except RequestError as error:
        result.outcome = "unknown" if error.status == 503 else "refused"
        result.detail, result.code = _without_id(error, result.id), error.code


def _without_id(error: RequestError, id: str) -> str:
    """Removes the id from a message, so that equal refusals can be counted together."""
    return error.detail.replace(f"there is no transaction {id!r}", "there is no such transaction").replace(
        f"transaction {id!r}", "the transaction"
    )
