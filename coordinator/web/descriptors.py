"""Keeps callers' connections from using up the descriptors that the store and the calls need."""

import os
import signal
import socket
import time
from functools import cache
from typing import Any

from coordinator import open_files

IDLE_SECONDS = 31.0  # granian closes a connection that has been idle for 30 s.


class KeptConnections:
    """Chooses the connections that stay open after a reply. granian accepts any number, and does not count them."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._used_at: dict[str, float] = {}  # By the caller's address and port. The least recently used is first.

    def keep(self, client: str) -> bool:
        used_at, now = self._used_at, time.monotonic()
        if used_at.pop(client, None) is None and len(used_at) >= self._most:
            oldest = next(iter(used_at))
            if used_at[oldest] > now - IDLE_SECONDS:
                return False
            del used_at[oldest]
        used_at[client] = now
        return True


def limit_gunicorn() -> None:
    """Lowers gunicorn's `worker_connections` to the callers' share. A worker exits when it cannot accept another."""
    _limit_worker(os.getpid())


@cache
def _limit_worker(_process: int) -> None:
    # gunicorn shows its worker to an app only as the handler of this signal.
    owner: Any = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    if hasattr(owner, "max_keepalived"):
        most = max(open_files.limit() // 4, owner.cfg.threads + 1)
        owner.worker_connections = min(owner.worker_connections, most)
        owner.max_keepalived = owner.worker_connections - owner.cfg.threads


def is_closed(connection: socket.socket | None) -> bool:
    """Whether the caller has closed its connection. Without the socket, or behind TLS, that cannot be seen."""
    try:
        return connection is not None and not connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except (BlockingIOError, ValueError):
        return False
    except OSError:
        return True
