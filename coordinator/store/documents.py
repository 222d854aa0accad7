"""Small versioned documents that the coordinators of one store share."""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

ABSENT = 0  # The version of a document that does not exist.


@dataclass(frozen=True)
class Kind(Generic[T]):
    """A set of documents. Its name and the field names of its type are the storage format.

    Every kind has compare-and-set, except the SQL store's pauses and keys. Only machines keep their history.
    A kind's name has at most 32 bytes, and a document's name 128.
    """

    name: str
    type: type[T]
    keeps_history: bool = False
    # Recovery needs it, and losing it only costs time. A store that cannot go back unseen by `Store.restarts` may
    # ignore its version, and keep it less durably, in order to keep it available.
    is_advisory: bool = False


class Document(NamedTuple, Generic[T]):
    name: str
    version: int
    value: T
