"""The barrier's backend for a database in Django's `DATABASES`."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from django.core.management import call_command
from django.db import DEFAULT_DB_ALIAS, Error, close_old_connections, connections

from tcc.barrier.rules import BarrierCall
from tcc.barrier.sql import SQLBackend
from tcc.barrier.tables import HORIZONS, ROWS, Tables
from tcc.dbapi import errors
from tcc.dbapi.priority import RetryQueue
from tcc.dbapi.retries import run_with_retries
from tcc.django import guard
from tcc.django.tables import DjangoTables
from tcc.django.transaction import Attempts

T = TypeVar("T")


class DjangoBackend(SQLBackend):
    """Runs handlers `(connection, branch)` inside `transaction.atomic` on the database `using`.

    `external_effects` is for a try that also acts outside that database. `serializable=False` keeps the connection's
    own isolation level, at which a handler that reads without a lock and then writes loses updates.
    """

    def __init__(
        self, using: str = DEFAULT_DB_ALIAS, *, serializable: bool = True, external_effects: bool = False
    ) -> None:
        if not isinstance(using, str) or using not in connections:
            raise ValueError(f"using must be a key of DATABASES ({', '.join(connections)}), not {using!r:.80}")
        for name, value in ("serializable", serializable), ("external_effects", external_effects):
            if not isinstance(value, bool):
                raise TypeError(f"{name} must be True or False, not {value!r:.80}")
        super().__init__()
        self.using, self.serializable, self.external_effects = using, serializable, external_effects
        self._retry_queue = RetryQueue()

    def transact(self, work: Callable[[Any], T], runs_handler: bool = True) -> T:
        attempts = Attempts(connections[self.using], runs_handler and self.serializable)
        guarded = partial(guard.run_guarded, work, self.external_effects) if runs_handler else work
        return run_with_retries(partial(attempts.run, guarded), attempts.failure_of, self._retry_queue, time.sleep)

    def cumulative_writes(self, session: Any, call: BarrierCall) -> list[str]:
        return guard.write_log().digests(call.phase)

    def create_tables(self) -> None:
        call_command("migrate", "tcc", database=self.using, verbosity=0)

    def is_missing_table(self, error: BaseException) -> bool:
        return isinstance(error, Error) and errors.is_missing_table(error.__cause__, (ROWS, HORIZONS))

    def is_retryable(self, error: BaseException) -> bool:
        return isinstance(error, Error) and errors.is_retryable(error.__cause__)

    async def run(self, blocking: Callable[[], T], is_question: bool = False) -> T:
        def run_as_request() -> T:
            close_old_connections()  # No request signal reaches these threads.
            try:
                return blocking()
            finally:
                close_old_connections()

        return await super().run(run_as_request, is_question)

    def _tables(self, session: Any) -> DjangoTables:
        return DjangoTables(session)

    def _read(self, query: Callable[[Tables], T]) -> T:
        attempts = Attempts(connections[self.using], serializable=False)
        attempt = partial(attempts.read, lambda connection: query(DjangoTables(connection)))
        return run_with_retries(attempt, attempts.failure_of, RetryQueue(), time.sleep)
