"""Sends requests over connections that it keeps open."""

import asyncio
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from tcc.http.connection import Connection
from tcc.http.connector import Connector, Tls
from tcc.http.errors import Cause, HttpError
from tcc.http.request import Origin
from tcc.http.resolver import LookUp, Resolver, system_look_up
from tcc.http.response import Response

T = TypeVar("T")


class Exchange(Generic[T]):
    """One request on its way. `future` gets what `read` makes of the response or the error."""

    __slots__ = ("_pool", "_read", "_timer", "connecting", "connection", "future", "origin", "timeout")

    def __init__(self, pool: "Pool", origin: Origin, timeout: float, read: Callable[[Response | HttpError], T]) -> None:
        self.origin = origin
        self.timeout = timeout
        self.future: asyncio.Future[T] = pool.loop.create_future()
        self.connecting: asyncio.Task[None] | None = None
        self.connection: Connection | None = None  # Set just before the first byte is written.
        self._pool = pool
        self._read = read
        self._timer = pool.loop.call_later(timeout, self._time_out)

    def fail(self, cause: Cause, message: str) -> None:
        """Hangs up and ends with an error. Does nothing if the exchange has ended."""
        if self.connecting is not None:
            self.connecting.cancel()
        if self.connection is not None:
            self.connection.close()  # Its late response must not pass for the next one.
        self.finish(HttpError(cause, message, sent=self.connection is not None))

    def finish(self, result: Response | HttpError) -> None:
        self._timer.cancel()
        self._pool.release(self)
        if not self.future.done():
            try:
                self.future.set_result(self._read(result))
            except Exception as error:
                self.future.set_exception(error)

    def _time_out(self) -> None:
        self.fail(Cause.TIMEOUT, f"no reply within {self.timeout:g} s")


class Pool:
    """Made, used and closed on one running loop. A request on a kept connection needs no task, and one future."""

    def __init__(
        self,
        tls: Tls,
        *,
        max_body_bytes: int,
        idle_seconds: float,
        connect_seconds: float | None = None,
        max_connections: float = math.inf,
        look_up: LookUp = system_look_up,
        is_forbidden: Callable[[str], bool] = lambda _address: False,
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self._idle_seconds = idle_seconds
        self._connect_seconds = connect_seconds
        self._max_connections = max_connections
        self._resolver = Resolver(look_up, is_forbidden)
        self._connector = Connector(tls, max_body_bytes)
        self._exchanges: set[Exchange[Any]] = set()
        self._idle: dict[Origin, list[Connection]] = {}  # The most recently used is last.
        self._idle_count = 0
        self._sweeper: asyncio.TimerHandle | None = None

    def send(
        self, origin: Origin, request: bytes, timeout: float, read: Callable[[Response | HttpError], T]
    ) -> Exchange[T]:
        """Starts a request. The timeout covers all of it, from the look-up to the response's last byte."""
        exchange = Exchange(self, origin, timeout, read)
        self._exchanges.add(exchange)
        addresses = [origin.host] if origin.is_address else self._resolver.cached(origin.host)
        if addresses and (connection := self._take_idle(origin, addresses)):
            exchange.connection = connection
            connection.send(request, exchange.finish)
        elif self._has_room():
            exchange.connecting = self.loop.create_task(self._connect_and_send(exchange, request))
        else:
            exchange.finish(HttpError(Cause.SHORTAGE, f"all {self._max_connections:g} connections are in use"))
        return exchange

    def release(self, exchange: Exchange[Any]) -> None:
        """Forgets an exchange that has ended, and keeps its connection if that is still open."""
        self._exchanges.discard(exchange)
        connection, exchange.connection, exchange.connecting = exchange.connection, None, None
        if connection is not None and connection.is_open:
            connection.idle_since = self.loop.time()
            self._idle.setdefault(exchange.origin, []).append(connection)
            self._idle_count += 1
            if self._sweeper is None:
                self._sweeper = self.loop.call_later(self._idle_seconds, self._sweep)

    async def close(self) -> None:
        """Closes every connection. Requests in flight fail."""
        connecting = [exchange.connecting for exchange in self._exchanges if exchange.connecting]
        for exchange in list(self._exchanges):
            exchange.fail(Cause.BROKEN, "the client was closed")
        self._resolver.close()
        self._close_idle(math.inf)
        if self._sweeper is not None:
            self._sweeper.cancel()
            self._sweeper = None
        await asyncio.gather(*connecting, asyncio.sleep(0), return_exceptions=True)  # Sockets close on the next turn.

    async def _connect_and_send(self, exchange: Exchange[Any], request: bytes) -> None:
        origin = exchange.origin
        try:
            async with asyncio.timeout(self._connect_seconds):
                addresses = [origin.host] if origin.is_address else await self._resolver.resolve(origin.host)
                connection = self._take_idle(origin, addresses)
                connection = connection or await self._connector.connect(origin, addresses, exchange.timeout)
        except TimeoutError:
            exchange.finish(HttpError(Cause.TIMEOUT, f"no connection within {self._connect_seconds:g} s"))
        except HttpError as error:
            exchange.finish(error)
        except Exception as error:  # Such as a host name that TLS cannot express.
            exchange.finish(HttpError(Cause.CANNOT_CONNECT, f"{type(error).__name__}: {error}"))
        else:
            exchange.connecting = None
            if connection.is_open and not exchange.future.done():
                exchange.connection = connection
                connection.send(request, partial(self._finish_first, exchange, connection))
            else:
                connection.close()
                exchange.finish(HttpError(Cause.CANNOT_CONNECT, "closed by the server"))

    def _finish_first(self, exchange: Exchange[Any], connection: Connection, result: Response | HttpError) -> None:
        if isinstance(result, Response):
            self._connector.keep_session(exchange.origin, connection)
        exchange.finish(result)

    def _take_idle(self, origin: Origin, addresses: list[str]) -> Connection | None:
        idle, oldest = self._idle.get(origin), self.loop.time() - self._idle_seconds
        while idle:
            connection = idle.pop()
            self._idle_count -= 1
            if connection.idle_since > oldest and connection.address in addresses and connection.is_quiet():
                return connection
            connection.close()
        return None

    def _has_room(self) -> bool:
        if len(self._exchanges) + self._idle_count > self._max_connections:
            self._close_idle(math.inf)
        return len(self._exchanges) <= self._max_connections

    def _sweep(self) -> None:
        """Closes old idle connections. A server that takes one connection at a time waits for that."""
        self._close_idle(self.loop.time() - self._idle_seconds)
        self._sweeper = self.loop.call_later(self._idle_seconds / 4, self._sweep) if self._idle else None

    def _close_idle(self, idle_before: float) -> None:
        for origin, idle in list(self._idle.items()):
            while idle and idle[0].idle_since <= idle_before:
                idle.pop(0).close()
                self._idle_count -= 1
            if not idle:
                del self._idle[origin]
