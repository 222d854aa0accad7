"""One primary server: its connections, and the round trip that runs calls on it and proves them durable."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import redis

from coordinator.store.interface import StoreUnavailable
from coordinator.store.redis.address import Address, Host
from coordinator.store.redis.partitions import Call, pack
from coordinator.store.redis.replicas import possible_heirs, read_nodes, require_manual_failover
from tcc.redis_durability import CanForget, Durability, NotDurable, ask, examine

EXAMINE_SECONDS = 2.0  # Settings can be changed while a server runs.
FAILURES = (redis.RedisError, OSError, CanForget, NotDurable)


class Trip:
    """The bytes of one round trip, and what its replies mean. It does no I/O."""

    def __init__(self, calls: Sequence[Call], durability: Durability | None, with_source: bool = False) -> None:
        self._durability = durability
        self._calls = len(calls)
        waits = []
        if durability:
            durability.require_replicas()
            waits = [b"*%d\r\n%b" % (len(one), pack(str(w).encode() for w in one)) for one in durability.commands()]
        must_write = durability is not None and durability.must_wait
        self.request = b"".join([*(call.packed(must_write, with_source) for call in calls), *waits])
        self.reply_count = len(calls) + len(waits)

    def results(self, replies: list[Any]) -> list[Any]:
        """Returns a reply or a `redis.ResponseError` for each call, or raises `NotDurable`."""
        if self._durability:
            self._durability.confirm(replies[self._calls :])
        return replies[: self._calls]


class Shard:
    def __init__(self, address: Address, host: Host, is_in_cluster: bool, run_ids: set[bytes]) -> None:
        self.host = host
        self.name = f"{host[0]}:{host[1]}"
        self.durability: Durability | None = None  # None also where the URL turns durability off.
        self.examined_at = -math.inf
        self._run_ids = run_ids
        self._address = address
        self._is_in_cluster = is_in_cluster
        self._idle: list[redis.Connection] = []

    def run(self, calls: Sequence[Call], is_durable: bool, with_source: bool) -> Iterator[list[Any]]:
        """Sends at the first step, and gives the results at the second, so that all shards work at the same time."""
        with self.connection() as connection:
            if time.monotonic() - self.examined_at >= EXAMINE_SECONDS:
                self.examine(connection)
            trip = Trip(calls, self.durability if is_durable else None, with_source)
            connection.send_packed_command([trip.request])
            yield []
            results = trip.results([_read(connection) for _ in range(trip.reply_count)])
        yield results

    @contextmanager
    def connection(self) -> Iterator[redis.Connection]:
        connection = self._take_connection()
        try:
            yield connection
        except BaseException:
            connection.disconnect()
            self.examine_next_time()
            raise
        self._idle.append(connection)

    def examine(self, connection: redis.Connection) -> None:
        if ask(connection, "ROLE")[0] != b"master":
            raise NotDurable("it is a replica; give the primary's address")
        self._run_ids.update(re.findall(rb"run_id:(\w+)", ask(connection, "INFO", "server")))
        if self._address.is_durable:
            heirs = possible_heirs(read_nodes(connection)) if self._is_in_cluster else []
            if not self._address.allows_automatic_failover:
                require_manual_failover(heirs)
            self.durability = examine(connection, max(len(heirs), self._address.replicas))
        self.examined_at = time.monotonic()

    def examine_next_time(self) -> None:
        self.examined_at = -math.inf

    def unavailable(self, error: Exception) -> StoreUnavailable:
        return StoreUnavailable(f"Redis at {self.name}: {' '.join(str(error).split()) or type(error).__name__}")

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().disconnect()

    def _take_connection(self) -> redis.Connection:
        with suppress(IndexError):
            while True:
                connection = self._idle.pop()
                with suppress(redis.RedisError):
                    if not connection.can_read():
                        return connection
                connection.disconnect()  # The server has closed it.
        self.examine_next_time()  # It may have restarted with other settings.
        kind = redis.SSLConnection if self._address.is_tls else redis.Connection
        return kind(host=self.host[0], port=self.host[1], **self._address.connection_options)


def _read(connection: redis.Connection) -> Any:
    try:
        return connection.read_response()
    except redis.ResponseError as error:
        return error.with_traceback(None)
