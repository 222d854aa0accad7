"""Applies the rules to a backend. In a transaction: `enter`; if the verdict is RUN, run the handler and `leave`."""

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from tcc.barrier import rules
from tcc.barrier.backend import Backend
from tcc.barrier.rules import Admission, BarrierCall, State

RETENTION = timedelta(days=30)
PURGE_BATCH_ROWS = 500


def enter(backend: Backend, session: Any, call: BarrierCall, payload: str | None = None) -> Admission:
    """Lock the branch's row, or write its first one, and judge the call. After `Refused`, the caller must roll back."""
    return rules.judge(call, backend.lock(session, call, rules.first_row(call, payload)))


def leave(
    backend: Backend,
    session: Any,
    call: BarrierCall,
    state: State | None,
    result: bytes | None = None,
    children: Sequence[str] = (),
    pending_writes: Sequence[str] = (),
    payload: str | None = None,
) -> None:
    """Record how the handler ended. `state` is that of the call's rule, or None if the work is still pending.

    The try's `payload` is kept until the branch ends, so that a hold can be released without the coordinator's record.
    """
    changes = rules.changes(call, state, result, children, pending_writes, payload)
    rules.require_only_run(call, backend.update(session, call, changes))


def refuse_second_run(backend: Backend, session: Any, call: BarrierCall) -> None:
    """Raise `already_ran` for a try that will not reach `leave`, if another run of its id took effect."""
    rules.require_only_run(call, backend.has_other_run(session, call))


def purge(backend: Backend, participant: str, older_than: timedelta) -> int:
    """Delete and count the rows of finished branches that started longer ago. Calls go on meanwhile."""
    if not isinstance(older_than, timedelta) or older_than < timedelta(0):
        raise ValueError(f"older_than must be a timedelta that is not negative, not {older_than!r}")
    horizon_ms = int((time.time() - older_than.total_seconds()) * 1000)
    backend.advance_horizon(participant, horizon_ms)  # First: a call that finds its row gone must find the horizon.
    deleted, from_ms = 0, 0
    while True:
        began = time.monotonic()
        batch = backend.delete_finished(participant, from_ms, horizon_ms, PURGE_BATCH_ROWS)
        deleted += len(batch)
        if len(batch) < PURGE_BATCH_ROWS:
            return deleted
        from_ms = batch[-1]
        backend.sleep(time.monotonic() - began)  # Calls get half of the time, because SQLite's lock has no queue.
