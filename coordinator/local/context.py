"""What a step's function is given."""

from collections.abc import Iterator, Mapping, MutableMapping
from functools import cached_property
from typing import Any

import msgspec

from coordinator.core.model import Branch, Changes
from coordinator.local import values
from coordinator.modes.saga import functions, loops
from coordinator.transports import Request
from tcc import exact_json, protocol
from tcc.client.views import Reason
from tcc.protocol import ACTION, MAX_REPLY_BYTES, Outcome

MAX_STORED_BYTES = MAX_REPLY_BYTES - 4096  # The rest is for the other fields of a report.


class Context(MutableMapping[str, Any]):
    """The saga's input, as this step and those before it have changed it. Use it like a dict.

    Values are read from their stored form, so a step sees the same with or without a restart before it.
    """

    def __init__(self, request: Request) -> None:
        transaction, step = request.transaction, request.branch
        self.transaction_id = request.headers[protocol.TRANSACTION_HEADER]
        self.step = step.name
        self.done = step.progress.outcome is Outcome.DONE  # For a compensation: the step ran to its end.
        self.result = values.result_of(step)  # For a compensation: what the step returned.
        is_element = step.plan.parent is not None
        self.item = values.load(step.progress.body) if is_element else None  # In a step with `for_each`.
        self.index = loops.index_of(step.plan) if is_element else None
        reason = transaction.reason
        details = exact_json.loads(reason.details) if reason and reason.details else None
        self.reason = Reason(reason.code, reason.message, reason.branch, details) if reason else None
        self._run = request.headers[protocol.RUN_HEADER]
        self._operation = request.operation
        self._lineage = functions.lineage(transaction.branches, step.name)
        self._stored = functions.context_after(transaction.branches, self._lineage)
        self._keys = dict.fromkeys(self._stored)
        self._touched: dict[str, Any] = {}  # Only these can have changed.

    @property
    def idempotency_key(self) -> str:
        """A key that is the same for every repeat of this step, or of this compensation."""
        return protocol.idempotency_key(self._run, self.step, self._operation)

    @property
    def try_key(self) -> str:
        """The step's `idempotency_key`, by which its compensation can find out what it did."""
        return protocol.idempotency_key(self._run, self.step, ACTION)

    @cached_property
    def results(self) -> Mapping[str, Any]:
        """What the earlier steps returned, by name."""
        return _Results({step.name: step for step in self._lineage[:-1]})

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        if key not in self._touched:
            self._touched[key] = values.load(self._stored[key])
        return self._touched[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._keys[key] = None
        self._touched[key] = value

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        self._touched[key] = _DELETED

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"Context({dict(self)!r})"


_DELETED = object()


class _Results(Mapping[str, Any]):
    def __init__(self, steps: dict[str, Branch]) -> None:
        self._steps = steps

    def __getitem__(self, name: str) -> Any:
        return values.result_of(self._steps[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._steps)

    def __len__(self) -> int:
        return len(self._steps)


def to_store(context: Context, returned: Any) -> tuple[Changes, str, list[values.NotStorable]]:
    """Returns the changes, the result and the errors. It keeps every valid value, for the compensation."""
    changes: Changes = {}
    faults: list[values.NotStorable] = []
    room = MAX_STORED_BYTES

    def reserve(size: int, label: str) -> None:
        nonlocal room
        if size > room:
            raise values.NotStorable(f"{label} is too large: a step can store {MAX_STORED_BYTES // 1024} KiB in all")
        room -= size

    for key, value in list(context._touched.items()):
        try:
            values.dump({key: None}, "the context")
            text = None if value is _DELETED else values.dump(value, f"context[{key!r}]")
            if text != context._stored.get(key):
                reserve(len(msgspec.json.encode({key: text})), f"context[{key!r}]")
                changes[key] = text
        except values.NotStorable as fault:
            faults.append(fault)
    try:
        result = values.dump(values.plain(returned, "the result"), "the result")
        reserve(len(result.encode()), "the result")
    except values.NotStorable as fault:
        return changes, "null", [*faults, fault]
    return changes, result, faults
