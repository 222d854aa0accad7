"""Asks the store for locks whose grant was not heard of. As a call, it shares the engine's retries and recovery."""

from coordinator.batching import Offload
from coordinator.core.events import Reply
from coordinator.store.interface import Store, StoreUnavailable
from coordinator.transports import BAD_URL, Request, Transport, UrlError, store_failure
from tcc.protocol import Outcome


class LockTransport(Transport):
    def __init__(self, store: Store, offload: Offload) -> None:
        self._store = store
        self._offload = offload

    def check(self, url: str) -> UrlError:
        return BAD_URL  # Only the engine uses this address.

    async def send(self, request: Request) -> Reply:
        try:
            obstacle = await self._offload(self._store.acquire_locks, request.transaction)
        except StoreUnavailable as error:
            return store_failure(error)
        if obstacle is None:
            return Reply(Outcome.DONE)
        # The request was stored before this call, so a release will see it and wake the transaction.
        return Reply(Outcome.PENDING, message=obstacle, retry_after=60)
