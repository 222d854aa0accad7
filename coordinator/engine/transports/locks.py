"""Asks the store for a transaction's locks. As a call, it shares the engine's retries and recovery."""

from sqlalchemy.exc import SQLAlchemyError

from coordinator.engine.batching import Offload
from coordinator.engine.transports import CallFailed, Request, Response
from coordinator.store import locks
from coordinator.store.database import Database, describe_error


class LockTransport:
    def __init__(self, database: Database, offload: Offload) -> None:
        self._database = database
        self._offload = offload

    def serves(self, url: str) -> bool:
        return True

    async def send(self, request: Request) -> Response:
        try:
            obstacle = await self._offload(locks.acquire, self._database, request.transaction.run)
        except SQLAlchemyError as error:
            raise CallFailed(f"database error: {describe_error(error)}") from None
        if obstacle is None:
            return Response(200)
        # A release wakes the next in line. Asking again only covers one that arrived during that very commit.
        return Response(202, obstacle.encode(), retry_after="2" if request.attempt == 1 else "60")

    async def close(self) -> None:
        pass
