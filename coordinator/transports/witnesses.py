"""Lists the participants of a team's latest TCC transactions. As a call, it shares the engine's retries."""

import asyncio
from collections.abc import Callable

import msgspec

from coordinator.batching import Offload
from coordinator.core.askable import address_of
from coordinator.core.events import Reply
from coordinator.core.witnesses import MOST
from coordinator.store import sizes, tags
from coordinator.store.interface import Store, StoreUnavailable
from coordinator.store.values import Filter, Loaded
from coordinator.transports import BAD_URL, Request, Transport, UrlError, store_failure
from tcc.protocol import TRY, Outcome

PAGES, PAGE_SIZE = 10, 100
FRESH_SECONDS = 2.0  # After a restart many transactions ask at once, and share one search.


class WitnessTransport(Transport):
    def __init__(self, store: Store, offload: Offload, now: Callable[[], float], serves: Callable[[str], bool]) -> None:
        self._store, self._offload, self._now, self._serves = store, offload, now, serves
        self._found: dict[str | None, tuple[float, list[str]]] = {}
        self._searching = asyncio.Lock()

    def check(self, url: str) -> UrlError:
        return BAD_URL  # Only the engine uses this address.

    async def send(self, request: Request) -> Reply:
        team = request.transaction.team
        async with self._searching:
            if team not in self._found or self._found[team][0] + FRESH_SECONDS < self._now():
                try:
                    urls = await self._offload(self._search, team)
                except StoreUnavailable as error:
                    return store_failure(error)
                self._found[team] = self._now(), [url for url in urls if self._serves(url)][: MOST + 1]
        return Reply(Outcome.DONE, result=msgspec.Raw(msgspec.json.encode(self._found[team][1])))

    def _search(self, team: str | None) -> list[str]:
        wanted, cursor = Filter(mode="tcc", tags=(tags.tag(tags.TEAM, team),) if team else ()), None
        urls: dict[str | None, None] = {}
        for _ in range(PAGES):
            listed, cursor = self._store.page(wanted, cursor, PAGE_SIZE)
            for loaded in sizes.load_each(self._store, [one.head.id for one in listed]):
                # An erased record keeps only a part of each address.
                if isinstance(loaded, Loaded) and loaded.transaction.team == team and not loaded.transaction.erased_at:
                    urls |= {address_of(branch.plan, TRY): None for branch in loaded.transaction.user_branches()}
            if cursor is None:
                break
        return [url for url in urls if url]
