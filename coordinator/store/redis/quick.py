"""Saves the usual batch from the event loop, which is cheaper than handing it to a thread.

Whatever is unusual is left to `transactions.save`. If a write seemed to fail but did happen, the version check there
finds out.
"""

import asyncio
import time
from contextlib import suppress
from typing import Any

import redis
import redis.asyncio

from coordinator.store.interface import AsyncStore, Store, StoreUnavailable
from coordinator.store.redis import locks, transactions
from coordinator.store.redis.address import TIMEOUT_SECONDS
from coordinator.store.redis.cells import Cells
from coordinator.store.redis.partitions import Call
from coordinator.store.redis.shard import EXAMINE_SECONDS, Shard, Trip
from coordinator.store.values import Result, Write
from tcc.redis_durability import NotDurable

LOCK_SWEEP_SECONDS = 2.0


class QuickStore(AsyncStore):
    def __init__(self, store: Store, cells: Cells) -> None:
        super().__init__(store)
        self._cells = cells
        self._connections: dict[Shard, redis.asyncio.Connection] = {}
        self._sweeping = asyncio.create_task(self._sweep_locks())

    def save(self, writes: list[Write]) -> "asyncio.Future[list[Result]]":
        return asyncio.create_task(self._save(writes))

    async def close(self) -> None:
        self._sweeping.cancel()
        await super().close()
        for shard in list(self._connections):
            await self._disconnect(shard)

    async def _save(self, writes: list[Write]) -> list[Result]:
        if (writing := transactions.one_trip(self._cells, writes)) is None:
            return await super().save(writes)
        results = writing.results(await self._run(writing.calls))
        is_final = [isinstance(result, bool | StoreUnavailable) for result in results]
        if all(is_final):
            return list(map(transactions.result_of, results))
        rest = iter(await super().save([write for write, final in zip(writes, is_final, strict=True) if not final]))
        return [
            transactions.result_of(one) if final else next(rest) for one, final in zip(results, is_final, strict=True)
        ]

    async def _run(self, calls: list[Call]) -> list[Any]:
        """Gives None for a call that must go the other way."""
        replies: list[Any] = [None] * len(calls)

        async def run_on(shard: Shard, numbers: list[int]) -> None:
            for number, reply in zip(numbers, await self._exchange(shard, [calls[n] for n in numbers]), strict=True):
                replies[number] = reply

        # The sweeps, which run on threads, keep each shard's examination fresh.
        examined_after = time.monotonic() - 2 * EXAMINE_SECONDS
        trips = [
            run_on(shard, numbers)
            for shard, numbers in self._cells.servers.route(calls).items()
            if isinstance(shard, Shard) and shard.examined_at > examined_after
        ]
        await (trips[0] if len(trips) == 1 else asyncio.gather(*trips))
        return replies

    async def _exchange(self, shard: Shard, calls: list[Call]) -> list[Any]:
        try:
            trip = Trip(calls, shard.durability)
            async with asyncio.timeout(TIMEOUT_SECONDS):
                connection = self._connections.get(shard) or self._connect(shard)
                await connection.send_packed_command(trip.request)
                return trip.results([await _read(connection) for _ in range(trip.reply_count)])
        except (TimeoutError, redis.TimeoutError, NotDurable) as error:
            await self._disconnect(shard)
            return [self._cells.servers.failed(shard, calls[0].partition, error)] * len(calls)
        except (redis.RedisError, OSError):
            await self._disconnect(shard)
            shard.examine_next_time()
            return [None] * len(calls)

    def _connect(self, shard: Shard) -> redis.asyncio.Connection:
        address = self._cells.servers.address
        kind = redis.asyncio.SSLConnection if address.is_tls else redis.asyncio.Connection
        options: dict[str, Any] = address.connection_options | {"socket_timeout": None}  # One timer covers a trip.
        self._connections[shard] = connection = kind(host=shard.host[0], port=shard.host[1], **options)
        return connection

    async def _disconnect(self, shard: Shard) -> None:
        if connection := self._connections.pop(shard, None):
            await connection.disconnect(nowait=True)

    async def _sweep_locks(self) -> None:
        after = b""
        while True:
            await asyncio.sleep(LOCK_SWEEP_SECONDS)
            with suppress(StoreUnavailable):
                after = await self.offload(locks.sweep, self._cells, after)


async def _read(connection: redis.asyncio.Connection) -> Any:
    try:
        return await connection.read_response()
    except redis.ResponseError:
        return None
