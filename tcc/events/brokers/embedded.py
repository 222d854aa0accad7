"""A broker in one SQLite file, shared by the processes of one machine."""

import contextlib
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from tcc import sql
from tcc.events.brokers import PREFETCH, UNROUTABLE, BrokerUnavailable, BrokerURLError, Delivery, Message, Queue
from tcc.events.topics import matches
from tcc.files import make_private
from tcc.protocol import new_id

_POLL_SECONDS = 0.02
_LEASE_SECONDS = 3.0  # The lease on a delivered message. If it is not renewed, another subscription gets the message.

_metadata = sa.MetaData()
_queues = sa.Table("tcc_broker_queues", _metadata, sa.Column("name", sa.Text, primary_key=True))
_bindings = sa.Table(
    "tcc_broker_bindings",
    _metadata,
    sa.Column("queue", sa.Text, primary_key=True),
    sa.Column("pattern", sa.Text, primary_key=True),
)
_messages = sa.Table(
    "tcc_broker_messages",
    _metadata,
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("queue", sa.Text, nullable=False),
    sa.Column("message", sa.LargeBinary, nullable=False),  # A `Message` in MessagePack.
    sa.Column("holder", sa.Text),
    sa.Column("held_until", sa.Double, nullable=False, default=0),
    sa.Index("tcc_broker_messages_order", "queue", "position"),
    sqlite_autoincrement=True,  # A late acknowledgement must not find another message at its position.
)


class EmbeddedBroker:
    def __init__(self, url: str) -> None:
        path = sa.make_url(url).database
        if not path or path == ":memory:":
            raise BrokerURLError("the embedded broker needs a file, as in sqlite:///broker.db")
        self._path = os.path.abspath(path)
        engine = sa.create_engine(sa.URL.create("sqlite", database=self._path), connect_args={"timeout": 30})
        self._engine = sql.mark_internal(engine)
        self._writing = threading.Lock()  # Quicker than SQLite's own lock, which waits by sleeping.
        self._prepared = False

    def declare(self, queue: Queue) -> None:
        with self.write() as connection:
            sql.insert_if_absent(connection, _queues, {"name": queue.name})
            for pattern in queue.topics:
                sql.insert_if_absent(connection, _bindings, {"queue": queue.name, "pattern": pattern})

    def publish(self, messages: Sequence[Message]) -> list[str | None]:
        with self.write() as connection:
            names = set(connection.scalars(sa.select(_queues.c.name)))
            bindings = connection.execute(sa.select(_bindings)).all()
            recipients = {
                (route, direct): names & {route} if direct else {b.queue for b in bindings if matches(b.pattern, route)}
                for route, direct in {(message.route, message.direct) for message in messages}
            }
            copies = [
                {"queue": name, "message": msgspec.msgpack.encode(message)}
                for message in messages
                for name in recipients[message.route, message.direct]
            ]
            if copies:
                connection.execute(_messages.insert(), copies)
        return [None if recipients[message.route, message.direct] else UNROUTABLE for message in messages]

    def subscribe(self, queue: Queue) -> "_Subscription":
        self.declare(queue)
        return _Subscription(self, queue)

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            if not self._prepared:
                make_private(self._path)
            with self._engine.connect() as connection:
                yield connection
        except OSError as error:
            raise BrokerUnavailable(f"the embedded broker in {self._path}: {error.strerror}") from None
        except DBAPIError as error:
            raise BrokerUnavailable(f"the embedded broker in {self._path}: {error.orig}") from None

    @contextlib.contextmanager
    def write(self) -> Iterator[sa.Connection]:
        with self._writing, self.read() as connection:
            if not self._prepared:
                _use_write_ahead_log(connection)
                sql.create_tables(connection, *_metadata.sorted_tables)
                self._prepared = True
            sql.take_write_lock(connection)
            yield connection
            connection.commit()


class _Subscription:
    def __init__(self, broker: EmbeddedBroker, queue: Queue) -> None:
        self._broker = broker
        self._queue = queue
        self._id = new_id()
        self._held: set[int] = set()
        self._handled: deque[int] = deque()  # `receive` deletes them, many in one commit.
        self._renewed_at = 0.0
        self._front = (
            sa.select(_messages.c.position, _messages.c.holder, _messages.c.held_until)
            .where(_messages.c.queue == queue.name)
            .order_by(_messages.c.position)
        )

    def receive(self, timeout: float) -> list[Delivery]:
        deadline = time.monotonic() + timeout
        while True:
            self._delete_handled()
            self._renew()
            with self._broker.read() as connection:
                worth_locking = self._available(connection)
            if worth_locking and (deliveries := self._take()):
                return deliveries
            if time.monotonic() >= deadline:
                return []
            time.sleep(_POLL_SECONDS)

    def push_to(self, take: Callable[[list[Delivery]], None]) -> None:
        """Only `receive` finds messages here."""

    def acknowledge(self, delivery: Delivery) -> None:
        self._handled.append(delivery.tag)

    def close(self) -> None:
        self._delete_handled()
        self._hold_until(0)

    def _delete_handled(self) -> None:
        if positions := list(self._handled.copy()):
            with self._broker.write() as connection:
                connection.execute(_messages.delete().where(_messages.c.position.in_(positions)))
            for position in positions:
                self._handled.popleft()
                self._held.discard(position)

    def _available(self, connection: sa.Connection) -> list[int]:
        now = time.time()
        positions: list[int] = []
        room = PREFETCH - len(self._held)
        with connection.execute(self._front) as rows:
            for position, holder, held_until in rows:
                if len(positions) >= room:
                    break
                if holder == self._id:
                    continue
                if held_until <= now:
                    positions.append(position)
                elif self._queue.ordered:
                    return []
        return positions

    def _take(self) -> list[Delivery]:
        with self._broker.write() as connection:
            chosen = _messages.c.position.in_(self._available(connection))
            rows: Sequence[Any] = connection.execute(sa.select(_messages).where(chosen).order_by("position")).all()
            hold = {"holder": self._id, "held_until": time.time() + _LEASE_SECONDS}
            connection.execute(_messages.update().where(chosen).values(hold))
        self._held.update(row.position for row in rows)
        return [
            Delivery(msgspec.msgpack.decode(row.message, type=Message), row.position, row.holder is not None)
            for row in rows
        ]

    def _renew(self) -> None:
        if time.monotonic() - self._renewed_at > _LEASE_SECONDS / 3:
            self._hold_until(time.time() + _LEASE_SECONDS)
            self._renewed_at = time.monotonic()

    def _hold_until(self, moment: float) -> None:
        if self._held:
            mine = _messages.c.position.in_(list(self._held)) & (_messages.c.holder == self._id)
            with self._broker.write() as connection:
                connection.execute(_messages.update().where(mine).values(held_until=moment))


def _use_write_ahead_log(connection: sa.Connection) -> None:
    # This pragma fails at once if the file is busy. Another process is then setting the mode, which is persistent.
    try:
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")
    except DBAPIError as error:
        if not sql.is_retryable(error):
            raise
