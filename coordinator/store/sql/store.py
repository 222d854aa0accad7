"""The `Store` interface, put together from the functions of this package."""

import random
import time
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy.exc import SQLAlchemyError

from coordinator.store.interface import AsyncStore, SqlAbilities, Store, StoreUnavailable
from coordinator.store.presence import Presence
from coordinator.store.sql import (
    alerts,
    choreography,
    claims,
    counters,
    documents,
    listing,
    locks,
    quick,
    reads,
    schema,
    writes,
)
from coordinator.store.sql.database import Database, describe_error
from coordinator.store.sql.presence import presence_in
from tcc.sql import is_conflict

P = ParamSpec("P")
T = TypeVar("T")

CONFLICT_ATTEMPTS = 20

_inherited: list[object] = []  # A parent's connections, which a forked child must neither use nor close.


def _method(function: Callable[Concatenate[Database, P], T]) -> Callable[Concatenate[Any, P], T]:
    """Turns the drivers' errors into `StoreUnavailable`, and runs the function again after a lost conflict.

    Conflicts are normal on Galera, where a row's lock does not hold on the other nodes.
    """

    @wraps(function)
    def call(database: Database, /, *args: P.args, **options: P.kwargs) -> T:
        attempts = 1
        while True:
            try:
                return function(database, *args, **options)
            except (SQLAlchemyError, OSError) as error:  # A driver that finds no free descriptor raises OSError.
                if not is_conflict(error) or attempts == CONFLICT_ATTEMPTS:
                    raise StoreUnavailable(describe_error(error)) from None
            time.sleep(random.uniform(0, 0.002 * attempts))
            attempts += 1

    return call


class SqlStore(Database, Store):
    prepare = _method(schema.prepare)
    scrub = _method(Database.empty_log)
    now = _method(Database.read_clock)
    save = _method(writes.save)
    load = _method(reads.load)
    rows = _method(reads.rows)
    versions = _method(reads.versions)
    purge = _method(writes.purge)
    backlogs = _method(claims.backlogs)
    move = _method(claims.move)
    find = _method(listing.find)
    page = _method(listing.page)
    count = _method(listing.count)
    count_tags = _method(listing.count_tags)
    get_document = _method(documents.get)
    list_documents = _method(documents.of_kind)
    put_document = _method(documents.put)
    remove_documents = _method(documents.remove)
    count_versions = _method(documents.count_versions)
    acquire_locks = _method(locks.acquire)
    first_in_line = _method(locks.first_in_line)
    oldest_alerts = _method(alerts.oldest)
    change_alerts = _method(alerts.change)
    read_counters = _method(counters.read)
    change_counters = _method(counters.change)
    record_saga = _method(choreography.record)
    list_sagas = _method(choreography.page)
    load_saga = _method(choreography.load)
    count_overdue_sagas = _method(choreography.count_overdue)
    purge_sagas = _method(choreography.purge)
    are_locked = _method(claims.are_locked)

    @property
    def sql(self) -> SqlAbilities:
        return self

    def attach(self) -> AsyncStore:
        _method(Database.open_files)(self)
        writer = quick.quick_writer(self)
        return quick.QuickStore(self, writer) if writer else AsyncStore(self)

    def presence(self) -> Presence:
        return presence_in(self)

    def for_forked_child(self) -> "SqlStore":
        if self.is_memory:  # It is the child's own copy already.
            return self
        _inherited.append(self.engine.pool)
        return SqlStore(self.url.render_as_string(hide_password=False))
