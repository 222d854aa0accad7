"""Makes sure that a call is answered only when Redis cannot forget it."""

import time
from typing import Any
from weakref import WeakKeyDictionary

from tcc.failures import TransactionBroken
from tcc.redis_durability import CanForget, Durability, NotDurable, examine

EXAMINE_EVERY_SECONDS = 10  # Settings can change while a server runs.
_OPT_OUT = "For throwaway data only, give the participant RedisBackend(client, durable=False)"


class Unconfirmed(TransactionBroken):
    """The call may or may not last, so it is not answered as done."""


class Examiner:
    """Examines each connection, because a new one may lead to a server that was restarted or promoted."""

    def __init__(self, replicas: int) -> None:
        self._replicas = replicas
        self._known: WeakKeyDictionary[Any, tuple[object, float, Durability]] = WeakKeyDictionary()

    def durability_of(self, connection: Any) -> Durability:
        socket, until, durability = self._known.get(connection, (None, 0, None))
        if durability is None or socket is not connection._sock or time.monotonic() > until:
            try:
                durability = examine(connection, self._replicas)
                durability.require_replicas()
            except CanForget as error:
                raise TransactionBroken(f"{error}. {_OPT_OUT}") from None
            except NotDurable as error:
                raise Unconfirmed(str(error)) from None
            self._known[connection] = connection._sock, time.monotonic() + EXAMINE_EVERY_SECONDS, durability
        return durability

    def confirm(self, durability: Durability, replies: list[Any]) -> None:
        try:
            durability.confirm(replies)
        except NotDurable as error:
            self._known.clear()
            raise Unconfirmed(str(error)) from None
