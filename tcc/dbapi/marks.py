"""Finds a rollback that a handler hid. MySQL begins a new transaction after one, so later writes could still commit.

A savepoint would not do: a forbidden commit removes it too, and running that handler again would repeat its writes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tcc.errors import Refused
from tcc.failures import TransactionBroken


class HiddenRollback(TransactionBroken):
    """The handler runs again, as after any other lost conflict."""

    def __init__(self) -> None:
        super().__init__("the database rolled the handler's transaction back, as it does after a deadlock")


@dataclass(slots=True)
class Mark:
    """A write that lasts as long as the transaction. It is made only before work whose errors a guard cannot see."""

    write: Callable[[str, Mapping[str, Any]], int]
    set_statement: str
    clear_statement: str
    values: Mapping[str, Any]
    _is_set: bool = False

    def set(self) -> None:
        if not self._is_set:
            self._is_set = bool(self.write(self.set_statement, self.values))

    def clear(self, error: Exception | None = None) -> None:
        """Raise `HiddenRollback` if the mark is gone. It may be the real cause of the handler's `error`."""
        matters = error is None or isinstance(error, Refused | TransactionBroken)
        if self._is_set and matters and not self.write(self.clear_statement, self.values):
            raise HiddenRollback
