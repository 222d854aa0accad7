"""Erases the data of one batch of finished transactions, and of the undos that hold copies of it."""

from coordinator.engine.engine import Engine
from coordinator.service import queries
from coordinator.service.operations import bulk
from coordinator.service.operations.commands import BulkErase
from coordinator.store.values import Listed


async def erase(engine: Engine, command: BulkErase) -> bulk.Batch:
    if command.ids:  # An undo has the labels of its original, so a filter finds it.
        command.ids += await engine.offload(_undos_of, engine, command.ids)
    batch = await bulk.act(engine, command)
    if not command.dry_run:
        await engine.offload(engine.unrestricted.store.scrub)
    return batch


def _undos_of(engine: Engine, ids: list[str]) -> list[str]:
    return list(queries.undos(engine.store, [Listed.of(row).head for row in engine.store.rows(ids)]).values())
