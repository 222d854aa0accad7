"""Events that start a published machine, once per message id.

The coordinator is a subscriber like any other, with an inbox and an outbox in its own database. So a message that is
no JSON, or names a machine that is not published yet, is kept where `tcc events` finds it.
"""

import asyncio
import hashlib
from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec import Struct, json

from coordinator.engine.engine import Engine
from coordinator.service import parsing, transactions
from coordinator.settings import SettingsError
from coordinator.store.opening import open_triggers_database
from tcc import exact_json
from tcc.client.conversation import within_limit
from tcc.events import Event, Subscriber, create_tables, outbox
from tcc.events.sender import submission_sender
from tcc.events.tables import storable
from tcc.events.topics import check_pattern
from tcc.events.workers import Job
from tcc.protocol import check_name, is_name

NAME = "tcc.coordinator"
_PLACE = b"outbox"


class _Encrypted(Struct):
    """A submission in the outbox of an encrypted store."""

    encrypted: bytes | None = None


def read_triggers(items: Iterable[str]) -> list[tuple[str, str]]:
    """(topic pattern, machine) for each `TOPIC=MACHINE`."""
    triggers = []
    for item in items:
        topic, _, machine = item.partition("=")
        try:
            triggers.append((check_pattern(topic.strip()), check_name("a machine's name", machine.strip())))
        except ValueError as error:
            raise SettingsError(f"triggers: {item!r} is not TOPIC=MACHINE: {error}") from None
    return triggers


class Triggers(Subscriber):
    def __init__(self, engine: Engine, triggers: list[tuple[str, str]]) -> None:
        sql = engine.store.sql
        self._events_database = database = sql.engine if sql else open_triggers_database(engine.settings)
        super().__init__(NAME, database, broker=engine.settings.broker, threads=2, serializable=False)
        self._engine = engine
        self._cipher: Any = engine.store if engine.settings.encryption_key else None
        for machine in dict.fromkeys(machine for _, machine in triggers):
            self.on(*(topic for topic, name in triggers if name == machine))(partial(self._add_to_outbox, machine))

    def _open(self) -> Iterable[Job]:
        create_tables(self._events_database)
        return [*super()._open(), submission_sender(self._events_database, NAME, self._submit).step]

    def _close(self) -> None:
        super()._close()
        if not self._engine.store.sql:
            self._events_database.dispose()

    def _submit(self, body: bytes) -> None:
        if encrypted := json.decode(body, type=_Encrypted).encrypted:
            body = self._cipher.decrypt(encrypted, _PLACE)
        submitting = transactions.submit(self._engine, parsing.submission(within_limit(body)))
        asyncio.run_coroutine_threadsafe(submitting, self._engine.loop).result()

    def _add_to_outbox(self, machine: str, session: Any, event: Event) -> None:
        id = f"{machine}:{event.id}"
        id = id if is_name(id) else f"{machine[:63]}:{hashlib.sha256(id.encode()).hexdigest()}"
        request = {"id": id, "mode": "machine", "machine": machine, "input": event.payload, "wait": 0}
        body = exact_json.dumps(request)
        if self._cipher and (encrypted := self._cipher.encrypt(body, _PLACE)):
            body = json.encode(_Encrypted(encrypted))
        outbox.add_row(session, NAME, id, storable(event.topic), {}, body)
