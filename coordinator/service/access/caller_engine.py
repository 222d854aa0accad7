"""The engine as one caller may use it. Every route and page gets one, so no use case has to check for itself."""

from typing import Any, cast

from coordinator import addresses
from coordinator.engine.dispatcher import Dispatcher
from coordinator.engine.engine import Engine
from coordinator.identity import Identity, Permission
from coordinator.service.access.team_store import TeamStore
from coordinator.service.access.viewer_store import ViewerStore
from coordinator.store.interface import Store
from coordinator.transports import guard
from tcc.errors import RequestError


class CallerEngine(Engine):
    """Shares the engine's parts. `request` acts in the caller's name, and `store` shows only what it may see."""

    def __init__(self, engine: Engine, caller: Identity) -> None:
        vars(self).update(vars(engine))
        self.caller = caller
        if caller.team is not None:
            self.store = cast(Store, TeamStore(self.store, caller.team))
        if not caller.may(Permission.READ_CONTENT):
            self.store = cast(Store, ViewerStore(self.store))
        if caller.allow_hosts or caller.team is not None:
            self.dispatcher = cast(Dispatcher, _CallerDispatcher(engine.dispatcher, caller))


class _CallerDispatcher:
    def __init__(self, dispatcher: Dispatcher, caller: Identity) -> None:
        self._dispatcher = dispatcher
        self._caller = caller
        self._hosts = tuple(pattern for pattern in caller.allow_hosts if not pattern.startswith("queue:"))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dispatcher, name)

    def check_address(self, url: str, field: str, takes_result: bool = False) -> None:
        self._dispatcher.check_address(url, field, takes_result)
        if self._caller.allow_hosts and not self._is_allowed(url):
            detail = f"The URL names {addresses.host_of(url)}, which is not in this token's allow_hosts."
            raise RequestError(400, "host_not_allowed", detail, field)
        if (own := self._dispatcher.participants.find(url)) and (refusal := own.refusal(self._caller.team)):
            raise RequestError(400, refusal.code, refusal.message, field)

    def _is_allowed(self, url: str) -> bool:
        if addresses.is_http(url):
            return bool(self._hosts) and guard.url_error(url, self._hosts) is None
        return addresses.host_of(url) in self._caller.allow_hosts
