"""Runs a message's handlers once, and keeps the message in a backlog for as long as they fail."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa

from tcc import arguments, sql
from tcc.backoff import backoff
from tcc.database import Database, TransactionBroken
from tcc.errors import Refused
from tcc.events.brokers import Delivery, Message
from tcc.events.event import KEY_HEADER, PUBLISHED_HEADER, parse_time
from tcc.events.records import Deduplication, Records
from tcc.events.tables import MAY_BE_DUPLICATE, READY, backlog, error_bytes, storable
from tcc.events.workers import describe, log
from tcc.failures import log_failure
from tcc.protocol import new_id

MIN_RETENTION = timedelta(hours=1)

_DUE_ROWS = 100
_LANE_SECONDS = 1.0
# A backlog row's columns hold only valid names, so the original id and topic are kept among its headers.
_ID_HEADER, _TOPIC_HEADER = "TCC-Message-Id", "TCC-Topic"
_REUSED_ID_HEADER = "TCC-Reused-Id"
_REUSED_ID = (
    f"id_reused: this id came before with other content, {MAY_BE_DUPLICATE}; replay it if it is a new event, "
    "or else discard it"
)


@dataclass(frozen=True)
class Retry:
    """A failing message is tried `attempts` times in all, at intervals that double. Then it is a dead letter."""

    attempts: int = 10
    interval: float = 1.0
    max_interval: float = 300.0

    def __post_init__(self) -> None:
        arguments.require("attempts", self.attempts, int | float, "a number")
        arguments.require_seconds("interval", self.interval)
        arguments.require_seconds("max_interval", self.max_interval)
        if not (self.attempts >= 1 and 0 < self.interval <= self.max_interval):
            raise ValueError(f"retries need attempts >= 1 and 0 < interval <= max_interval, not {self}")

    def next_time(self, failures: int) -> float:
        return time.time() + backoff(failures, self.interval, self.max_interval, jitter=random.uniform(0, 0.5))


class Inbox:
    """`handle(session, message)` raises `Refused` for a message that no retry can help."""

    def __init__(
        self,
        subscriber: str,
        database: Database,
        handle: Callable[[Any, Message], None],
        retry: Retry,
        retention_seconds: float,
    ) -> None:
        self._subscriber = subscriber
        self._transact = database.transact
        self._bookkeep = database.bookkeep
        self._handle = handle
        self._retry = retry
        self._retention_seconds = retention_seconds
        self._records = Records(subscriber, retention_seconds)
        self._first_of_key = (
            sa.select(*backlog.c["position", "id", "attempts", "due_at", "ordering_key"])
            .where(backlog.c.subscriber == subscriber, backlog.c.ordering_key == sa.bindparam("key"))
            .order_by(backlog.c.position)
            .limit(1)
        )

    def receive(self, delivery: Delivery) -> None:
        """Handle the message or store it in the backlog. When this returns, the message may be acknowledged."""
        # Each message has its own transaction. In a shared one, a handler's `SET LOCAL` would reach the next message.
        message = delivery.message
        if reason := self._why_undecidable(message):
            self._add_to_backlog(message, 0, None, reason)
        elif delivery.redelivered:
            # This message may have crashed the last process. The backlog counts each attempt before making it.
            self._add_to_backlog(message, 0, READY, None)
        else:
            try:
                parked = self._transact(partial(self._handle_new, message))
            except BaseException as error:  # A handler's sys.exit() must not end the thread that others need.
                self._add_to_backlog(message, 1, *self._after_failure(message, 1, error))
            else:
                self._report_parked(parked)

    def check_writable(self) -> None:
        """Raise unless a message could be stored now."""
        self._bookkeep(self._store_and_delete)

    def due(self) -> list[Any]:
        """The backlog's rows that should be tried now: at most one for each key."""
        earlier = backlog.alias("earlier")
        held_back = sa.exists().where(
            earlier.c.subscriber == self._subscriber,
            earlier.c.ordering_key == backlog.c.ordering_key,
            earlier.c.position < backlog.c.position,
        )
        query = (
            sa.select(*self._first_of_key.selected_columns)
            .where(backlog.c.subscriber == self._subscriber, backlog.c.due_at <= time.time(), ~held_back)
            .order_by(backlog.c.due_at, backlog.c.position)
            .limit(_DUE_ROWS)
        )
        return self._bookkeep(lambda session: list(session.connection().execute(query)))

    def retry_lane(self, row: Any) -> None:
        """Retry a row from `due`, and then, for a limited time, the later rows with its key."""
        deadline = time.monotonic() + _LANE_SECONDS
        while self._try_again(row) and time.monotonic() < deadline:
            row = self._bookkeep(partial(self._first_waiting, row.ordering_key))
            if row is None or row.due_at is None or row.due_at > time.time():
                return

    def purge(self) -> int:
        """Delete one batch of the records that are past the retention, and count them."""
        return self._bookkeep(lambda session: self._records.purge_batch(session.connection()))

    def _why_undecidable(self, message: Message) -> str | None:
        """Return the reason why the inbox cannot tell whether the message is a duplicate, if there is one."""
        if not message.id:
            return f"the message has no id, {MAY_BE_DUPLICATE}"
        published_at = parse_time(message.headers.get(PUBLISHED_HEADER))
        if published_at is not None and self._may_be_purged(published_at):
            return f"the message is older than the inbox's retention, {MAY_BE_DUPLICATE}"
        return None

    def _may_be_purged(self, published_at: float) -> bool:
        age = time.time() - published_at
        if age > self._retention_seconds:
            return True
        # Another process, or an earlier one, may have had a shorter retention.
        return age > MIN_RETENTION.total_seconds() and published_at < self._bookkeep(
            lambda session: self._records.horizon(session.connection())
        )

    def _handle_new(self, message: Message, session: Any) -> str | None:
        """Handle a first delivery. Returns the id of the dead letter, if the message became one."""
        found, must_wait = self._records.add_new(session, message, _key(message))
        if found is not Deduplication.NEW:
            return self._park_if_reused(session, found, message)
        if must_wait:
            self._store(session, storable(message.id or ""), message, 0, READY, None)
        else:
            self._run(session, message)
        return None

    def _run(self, session: Any, message: Message) -> None:
        self._records.offer_mark(session)
        self._handle(session, message)
        if not self._records.has_lasted(session, message.id or ""):
            raise TransactionBroken

    def _add_to_backlog(self, message: Message, attempts: int, due_at: float | None, error: str | None) -> None:
        id = message.id or new_id()

        def add(session: Any) -> str | None:
            found = self._records.add(session.connection(), id, message)
            if found is not Deduplication.NEW:
                return self._park_if_reused(session, found, message)
            self._store(session, storable(id), message, attempts, due_at, error)
            return storable(id) if due_at is None else None

        self._report_parked(self._bookkeep(add))

    def _park_if_reused(self, session: Any, found: Deduplication, message: Message) -> str | None:
        if found is Deduplication.DUPLICATE:
            return None
        # Give it a new id, because operators and handlers identify events by their ids.
        id, headers = new_id(), {**message.headers, _REUSED_ID_HEADER: message.id or ""}
        self._store(session, id, replace(message, id=id, headers=headers), 0, None, _REUSED_ID)
        return id

    def _store_and_delete(self, session: Any) -> None:
        id = new_id()
        with session.begin_nested() as savepoint:
            self._records.add_id(session.connection(), id)
            savepoint.rollback()
        position = self._store(session, id, Message(id, "tcc.check", b""), 0, None, None)
        session.connection().execute(backlog.delete().where(backlog.c.position == position))

    def _try_again(self, row: Any) -> bool:
        this = backlog.c.position == row.position
        unchanged = backlog.update().where(this, backlog.c.attempts == row.attempts, backlog.c.due_at.is_not(None))
        if row.attempts >= self._retry.attempts:
            cause = "the process ended while it was handling the message"
            if self._update(unchanged.values(due_at=None, last_error=error_bytes(cause))):
                self._report_parked(row.id)
            return False
        attempts = row.attempts + 1
        if not self._update(unchanged.values(attempts=attempts, due_at=self._retry.next_time(attempts))):
            return False
        stored = self._bookkeep(lambda session: session.connection().execute(sa.select(backlog).where(this)).first())
        if stored is None:
            return False
        message = _restore(stored)
        try:
            self._transact(partial(self._handle_stored, stored, message))
        except BaseException as error:
            due_at, cause = self._after_failure(message, attempts, error)
            self._update(backlog.update().where(this).values(due_at=due_at, last_error=error_bytes(cause)))
            if due_at is None:
                self._report_parked(stored.id)
            return False
        return True

    def _handle_stored(self, stored: Any, message: Message, session: Any) -> None:
        # Whoever deletes the row runs the handlers, in the same transaction.
        delete = backlog.delete().where(backlog.c.position == stored.position)
        if session.connection().execute(delete).rowcount == 1:
            # The first record may have been purged while the message waited.
            self._records.add(session.connection(), message.id or "", message)
            self._run(session, message)
            # The record is from an earlier transaction, so only the row can show that MySQL rolled this one back.
            connection = session.connection()
            if connection.dialect.name in sql.MYSQL_DIALECTS and connection.execute(delete).rowcount:
                raise TransactionBroken

    def _after_failure(self, message: Message, attempts: int, error: BaseException) -> tuple[float | None, str]:
        if isinstance(error, Refused):
            return None, f"{error.code}: {error.message}"
        log_failure(log, error, "%s: attempt %d at %r %r failed", self._subscriber, attempts, message.route, message.id)
        return self._retry.next_time(attempts) if attempts < self._retry.attempts else None, describe(error)

    def _report_parked(self, id: str | None) -> None:
        if id is not None:  # The cause may quote the payload, so it stays in the database.
            log.error("%s parked message %s; `tcc events list` says why", self._subscriber, id)

    def _update(self, statement: sa.Update) -> bool:
        return self._bookkeep(lambda session: bool(session.connection().execute(statement).rowcount == 1))

    def _first_waiting(self, key: str | None, session: Any) -> Any:
        return None if key is None else session.connection().execute(self._first_of_key, {"key": key}).first()

    def _store(
        self, session: Any, id: str, message: Message, attempts: int, due_at: float | None, error: str | None
    ) -> int:
        """Add the message to the backlog, and return its position."""
        row = {
            "subscriber": self._subscriber,
            "id": id,
            "topic": storable(message.route),
            "ordering_key": _key(message),
            "headers": msgspec.json.encode(
                {**message.headers, _ID_HEADER: message.id or id, _TOPIC_HEADER: message.route}
            ),
            "body": message.body,
            "created_at": time.time(),
            "due_at": due_at,
            "attempts": attempts,
            "last_error": error_bytes(error) if error else None,
        }
        return int(session.connection().execute(backlog.insert(), row).inserted_primary_key[0])


def _key(message: Message) -> str | None:
    key = message.headers.get(KEY_HEADER)
    return storable(key) if key else None


def _restore(row: Any) -> Message:
    headers = msgspec.json.decode(row.headers)
    return Message(headers.pop(_ID_HEADER), headers.pop(_TOPIC_HEADER), row.body, headers)
