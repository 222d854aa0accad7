"""An open SQLite connection must not cross a fork: the child would believe that it holds the parent's file locks."""

import os
import threading
from collections.abc import Callable
from weakref import WeakSet

_PATIENCE_SECONDS = 5


class ForkGuard:
    """Held around each use of a connection. A fork waits for the users, and then closes the connections."""

    def __init__(self, close_connections: Callable[[], None]) -> None:
        self._close_connections = close_connections
        self._door = threading.Lock()
        self._users: list[None] = []
        self._idle = threading.Event()
        _guards.add(self)

    def __enter__(self) -> None:
        with self._door:
            self._users.append(None)

    def __exit__(self, *_: object) -> None:
        self._users.pop()
        if not self._users and self._door.locked():
            self._idle.set()

    def shut(self) -> None:
        self._door.acquire()
        self._idle.clear()
        if self._users:
            self._idle.wait(_PATIENCE_SECONDS)
        self._close_connections()

    def reopen(self) -> None:
        self._door.release()


_guards: WeakSet[ForkGuard] = WeakSet()
_shut: list[ForkGuard] = []


def _shut_all() -> None:
    for guard in list(_guards):
        guard.shut()
        _shut.append(guard)


def _reopen_all() -> None:
    while _shut:
        _shut.pop().reopen()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_shut_all, after_in_parent=_reopen_all, after_in_child=_reopen_all)
