"""Ends the waits of callers who have closed their connections."""

import asyncio
from typing import Any

from coordinator.engine.requests import Caller

CHECK_SECONDS = 0.15


class HangUps:
    """Watches the connections of requests that are still there at a second check. A quicker request costs no task."""

    def __init__(self) -> None:
        self._new: dict[Caller, Any] = {}  # granian's protocol of each.
        self._seen: dict[Caller, Any] = {}
        self._watched: dict[Caller, asyncio.Task[None]] = {}
        self._is_checking = False

    def add(self, caller: Caller, protocol: Any) -> None:
        self._new[caller] = protocol
        if not self._is_checking:
            self._is_checking = True
            asyncio.get_running_loop().call_later(CHECK_SECONDS, self._check)

    def remove(self, caller: Caller) -> None:
        if self._new.pop(caller, None) is None and self._seen.pop(caller, None) is None:
            self._watched.pop(caller).cancel()

    def _check(self) -> None:
        for caller, protocol in self._seen.items():
            self._watched[caller] = asyncio.create_task(_watch(caller, protocol))
        self._seen, self._new = self._new, {}
        self._is_checking = bool(self._seen)
        if self._is_checking:
            asyncio.get_running_loop().call_later(CHECK_SECONDS, self._check)


async def _watch(caller: Caller, protocol: Any) -> None:
    await protocol.watch()
    caller.hang_up()
