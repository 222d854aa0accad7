"""What every store's `load` makes of a row and its parts."""

import msgspec

from coordinator.store.records import Opened, is_sealed
from coordinator.store.values import Damaged, Loaded, Row

UNREADABLE = (msgspec.DecodeError, TypeError, ValueError, RecursionError)


class Sealed(Damaged):
    """An encrypted transaction. To a process that has no key for it, it is as good as damaged."""

    def __init__(self, row: Row, parts: list[bytes]) -> None:
        super().__init__("it is encrypted with a key that this process lacks; check TCC_ENCRYPTION_KEY")
        self.row, self.parts = row, parts


def part_numbers(row: Row) -> range:
    try:
        return Opened(row.record).parts
    except UNREADABLE:
        return range(0)  # `decode` says what is damaged.


def decode(row: Row, parts: list[bytes]) -> Loaded | Damaged:
    """Takes the parts that `part_numbers` names, in order."""
    if is_sealed(row.record) or any(map(is_sealed, parts)):
        return Sealed(row, parts)
    try:
        return Loaded(row, *Opened(row.record).assemble(parts))
    except UNREADABLE as error:
        return Damaged(str(error))
