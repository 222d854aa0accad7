"""The inbox's deduplication records.

A message has two rows: one for its id, and one for its id together with its content.
"""

import hashlib
import time
from enum import Enum, auto
from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError

from tcc import sql
from tcc.database import checked_connection, direct
from tcc.database.guard import offer_mark
from tcc.dbapi.marks import Mark
from tcc.events.brokers import Message
from tcc.events.event import KEY_HEADER, SAGA_HEADER
from tcc.events.tables import HORIZONS, backlog, inbox, storable
from tcc.protocol import new_id

PURGE_ROWS = 500
CLOCK_MARGIN_SECONDS = 86_400  # A publisher's clock may be ahead of ours.

_PSYCOPG_IN_TRANSACTION = 2  # psycopg.pq.TransactionStatus.INTRANS
_CONTENT_DIGITS = 39  # 128 bits, in decimal digits, because every collation sorts those in the same order.


class Deduplication(Enum):
    NEW = auto()
    DUPLICATE = auto()
    REUSED_ID = auto()


class _Statements(NamedTuple):
    insert_both: str
    find_waiting: str
    find_record: str
    set_mark: str
    clear_mark: str


class Records:
    """One subscriber's records. Everything runs in the caller's transaction."""

    def __init__(self, subscriber: str, retention_seconds: float) -> None:
        self._subscriber = subscriber
        self._retention_seconds = retention_seconds
        self._mine = inbox.c.subscriber == subscriber
        self._horizon = (inbox.c.subscriber == HORIZONS) & (inbox.c.id == subscriber)

    def add(self, connection: sa.Connection, id: str, message: Message) -> Deduplication:
        """Record the message under `id`, and say whether it was known."""
        is_new_id = self.add_id(connection, id)
        is_new_content = self._insert(connection, _id_digest(id) + _content_digest(message))
        return Deduplication.NEW if is_new_id else self._kind_of_repeat(connection, id, message, is_new_content)

    def add_new(self, session: Any, message: Message, key: str | None) -> tuple[Deduplication, bool]:
        """`add` for a first delivery, in as few round trips as can be. Also says if a message with `key` is waiting."""
        connection, checked = checked_connection(session)
        dialect, id = connection.dialect, message.id or ""
        insert_both, find_waiting, *_ = _statements(dialect, connection.schema_for_object(inbox))
        ids = {"id": storable(id), "content": _id_digest(id) + _content_digest(message)}
        values = {"subscriber": self._subscriber, "now": time.time(), "key": key, **ids}
        if dialect.name == "postgresql":
            inserted = dict(map(tuple, direct.rows_of(connection, checked(insert_both), values)))
            if ids["id"] in inserted:
                return Deduplication.NEW, inserted[ids["id"]]
            return self._kind_of_repeat(connection, id, message, ids["content"] in inserted), False
        try:
            direct.execute(connection, checked(insert_both), values)
        except IntegrityError:  # Neither row went in.
            if (found := self.add(connection, id, message)) is not Deduplication.NEW:
                return found, False
        return Deduplication.NEW, key is not None and bool(direct.rows_of(connection, find_waiting, values))

    def offer_mark(self, session: Any) -> None:
        """The mark is a record of no message, which is deleted again before the commit."""
        connection, _ = checked_connection(session)
        if connection.dialect.name in sql.MYSQL_DIALECTS:
            statements = _statements(connection.dialect, connection.schema_for_object(inbox))
            values = {"subscriber": self._subscriber, "id": f"#{new_id()}", "now": time.time()}
            offer_mark(Mark(partial(direct.execute, connection), statements.set_mark, statements.clear_mark, values))

    def has_lasted(self, session: Any, id: str) -> bool:
        """Whether the transaction that recorded the id can still commit, whatever errors a handler caught."""
        connection, checked = checked_connection(session)
        checked("INSERT")  # The guard knows of every rollback on SQLite and through psycopg.
        driver: Any = connection.connection.driver_connection
        if connection.dialect.driver == "psycopg":  # After an error, PostgreSQL would turn the commit into a rollback.
            return bool(driver.pgconn.transaction_status == _PSYCOPG_IN_TRANSACTION)
        if connection.dialect.name in sql.MYSQL_DIALECTS:
            find = _statements(connection.dialect, connection.schema_for_object(inbox)).find_record
            return bool(direct.rows_of(connection, find, {"subscriber": self._subscriber, "id": storable(id)}))
        # An insert, because under SERIALIZABLE a read would conflict with the records of other messages.
        return connection.dialect.name == "sqlite" or not self.add_id(connection, id)

    def add_id(self, connection: sa.Connection, id: str) -> bool:
        """Record the id alone, and say whether it was new."""
        return self._insert(connection, storable(id))

    def horizon(self, connection: sa.Connection) -> float:
        """Return the time before which a published message's record may have been purged, under any retention."""
        return connection.scalar(sa.select(inbox.c.received_at).where(self._horizon)) or 0.0

    def purge_batch(self, connection: sa.Connection) -> int:
        old = inbox.c.received_at < time.time() - self._retention_seconds - CLOCK_MARGIN_SECONDS
        oldest = sa.select(inbox).where(self._mine, old).order_by(inbox.c.received_at).limit(PURGE_ROWS)
        if rows := connection.execute(oldest).all():
            self._advance_horizon(connection, rows[-1].received_at + CLOCK_MARGIN_SECONDS)
            by_id = inbox.delete().where(self._mine, inbox.c.id == sa.bindparam("message"))
            connection.execute(by_id, [{"message": row.id} for row in rows])
        return len(rows)

    def _kind_of_repeat(
        self, connection: sa.Connection, id: str, message: Message, is_new_content: bool
    ) -> Deduplication:
        prefix, content = _id_digest(id), _content_digest(message)
        if not is_new_content:
            return Deduplication.DUPLICATE
        contents = inbox.c.id.between(prefix + "0" * _CONTENT_DIGITS, prefix + "9" * _CONTENT_DIGITS)
        other = sa.select(inbox.c.id).where(self._mine, contents, inbox.c.id != prefix + content).limit(1)
        # An id with no content row comes from an earlier release, which did not record content.
        return Deduplication.REUSED_ID if connection.execute(other).first() else Deduplication.DUPLICATE

    def _advance_horizon(self, connection: sa.Connection, moment: float) -> None:
        sql.insert_if_absent(connection, inbox, {"subscriber": HORIZONS, "id": self._subscriber, "received_at": moment})
        connection.execute(inbox.update().where(self._horizon, inbox.c.received_at < moment).values(received_at=moment))

    def _insert(self, connection: sa.Connection, id: str) -> bool:
        record = {"subscriber": self._subscriber, "id": id, "received_at": time.time()}
        return sql.insert_if_absent(connection, inbox, record)


@lru_cache(maxsize=256)
def _statements(dialect: sa.Dialect, schema: str | None) -> _Statements:
    records, waiting = (direct.table_name(dialect, schema, table) for table in (inbox, backlog))
    find = f"SELECT 1 FROM {waiting} WHERE subscriber = :subscriber AND ordering_key = :key LIMIT 1"
    insert_one = f"INSERT INTO {records} (subscriber, id, received_at) VALUES (:subscriber, :id, :now)"
    insert = f"{insert_one}, (:subscriber, :content, :now)"
    if dialect.name == "postgresql":
        insert += f" ON CONFLICT DO NOTHING RETURNING id, EXISTS ({find})"
    record = f"FROM {records} WHERE subscriber = :subscriber AND id = :id"
    return _Statements(insert, find, f"SELECT 1 {record}", insert_one, f"DELETE {record}")


def _id_digest(id: str) -> str:
    return f"={hashlib.sha256(storable(id).encode()).hexdigest()[:32]}="


def _content_digest(message: Message) -> str:
    address = msgspec.json.encode([message.route, message.headers.get(KEY_HEADER), message.headers.get(SAGA_HEADER)])
    return f"{int.from_bytes(hashlib.sha256(address + message.body).digest()[:16]):0{_CONTENT_DIGITS}}"
