"""Accepts callers' connections while there are descriptors for them, and ends those that have timed out."""

import asyncio
import os
import socket
import ssl
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from coordinator import open_files
from coordinator.api.routing import Response
from coordinator.settings import Settings, SettingsError
from coordinator.web.connection import IDLE_SECONDS, Connection, Connections, Request, TlsConnection

BACKLOG = 16384
MAX_CONNECTIONS = 32768
SWEEP_SECONDS = 2.0
FULL_SECONDS = 0.02  # Between two looks for a free descriptor.
CLOSE_SECONDS = 3.0
_HANDSHAKE_FAILURE = b"\x15\x03\x03\x00\x02\x02\x28"


def bind(settings: Settings) -> list[socket.socket]:
    """Returns a socket for each worker. They do not listen yet."""
    host, port = settings.host, settings.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # Only Linux spreads connections over the sockets of one port. Elsewhere the workers share a socket.
    is_spread = settings.workers > 1 and sys.platform == "linux"
    try:
        # With SO_REUSEPORT a taken port would be shared silently, so it is tried without that first.
        with socket.create_server((host.strip("[]"), port), family=family) as probe:
            address = probe.getsockname()
        sockets = [socket.socket(family, proto=socket.IPPROTO_TCP) for _ in range(settings.workers if is_spread else 1)]
        for one in sockets:
            one.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            if is_spread:
                one.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
            one.bind(address)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise SettingsError(f"cannot listen on {host}:{port}: {reason}") from None
    return sockets if is_spread else sockets * settings.workers


class Listener:
    """Has its own accept loop, because uvloop would reset the connections that it has no descriptor for."""

    def __init__(
        self, settings: Settings, bound: socket.socket, handle: Callable[[Request], Awaitable[Response]]
    ) -> None:
        self._socket = bound
        self._tls = _tls_context(settings)
        self._loop = asyncio.get_running_loop()
        self._connections = Connections(handle, most_kept=open_files.limit() // 8)
        self._most_open = min(open_files.limit() * 7 // 16, MAX_CONNECTIONS)
        self._opening: set[asyncio.Task[None]] = set()
        bound.setblocking(False)
        bound.listen(BACKLOG)
        self._tasks = [self._loop.create_task(work) for work in (self._accept(), self._sweep())]

    async def close(self) -> None:
        """Stops accepting, and gives the replies under way a moment."""
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        self._socket.close()
        self._connections.most_kept = 0
        self._connections.kept.clear()
        if self._connections.serving:
            await asyncio.wait(self._connections.serving, timeout=CLOSE_SECONDS)
        for connection in list(self._connections.open):
            connection.transport.close()

    async def _accept(self) -> None:
        while True:
            if len(self._connections.open) + len(self._opening) * (2 if self._tls else 1) >= self._most_open:
                await asyncio.sleep(FULL_SECONDS)
                continue
            try:
                try:  # A busy loop would take only one connection in each turn.
                    accepted, address = self._socket.accept()
                except BlockingIOError:
                    accepted, address = await self._loop.sock_accept(self._socket)
            except OSError:
                await asyncio.sleep(FULL_SECONDS)
                continue
            self._opening.add(task := self._loop.create_task(self._open(accepted, address[0])))
            task.add_done_callback(self._opening.discard)

    async def _open(self, accepted: socket.socket, address: str) -> None:
        with suppress(OSError):  # The caller has gone, or its TLS handshake failed.
            if self._tls is None:
                await self._loop.connect_accepted_socket(partial(Connection, self._connections, address), accepted)
                return
            with accepted.dup() as spare:
                try:
                    make = partial(TlsConnection, self._connections, address)
                    await self._loop.connect_accepted_socket(
                        make, accepted, ssl=self._tls, ssl_handshake_timeout=IDLE_SECONDS
                    )
                except ssl.SSLError:  # The loop closes in silence. An alert tells a client that it needs https://.
                    spare.send(_HANDSHAKE_FAILURE)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            now = time.monotonic()
            for connection in [one for one in self._connections.open if one.expires_at < now]:
                connection.transport.abort()


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    context.set_alpn_protocols(["http/1.1"])
    return context
