"""Keeps gunicorn's connections from using up the descriptors that the store and the calls need."""

import os
import signal
import socket
from functools import cache
from typing import Any

from coordinator import open_files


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
