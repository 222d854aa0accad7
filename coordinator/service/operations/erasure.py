"""Erases the data of one batch of finished transactions, and of the undos and settlements that hold copies of it."""

from coordinator.engine.engine import Engine
from coordinator.service import queries
from coordinator.service.operations import bulk
from coordinator.service.operations.commands import BulkErase
from coordinator.store.interface import Store
from coordinator.store.values import Listed


async def erase(engine: Engine, command: BulkErase) -> bulk.Batch:
    ids, cursor = await engine.offload(bulk.select, engine, command)
    copies = await engine.offload(_copies_of, engine.store, ids) if ids else []
    batch = await bulk.act(engine, BulkErase(ids=ids + copies, copies=frozenset(copies), dry_run=command.dry_run))
    batch.next = cursor
    if not command.dry_run:
        await engine.offload(engine.unrestricted.store.scrub)
    return batch


def _copies_of(store: Store, ids: list[str]) -> list[str]:
    heads = [Listed.of(row).head for row in store.rows(ids)]
    noted = [id for head in heads for id in head.copies]
    # The first release did not note its undos.
    return [*queries.undos(store, heads).values(), *(store.versions(noted) if noted else ())]
