"""The values that go into a store and come out of it."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from coordinator import addresses
from coordinator.core.model import Transaction
from coordinator.core.transitions import State
from coordinator.store.alerts import Alert
from coordinator.store.records import Encoded, Layout, Opened

NOBODY = ""  # The owner of a transaction that waits in the store.
WOKEN = 0.0  # The due time of a transaction whose waiting calls should be made now.
NEVER = 1e12
LANE_LENGTH = 700
HOSTS_LENGTH = 700
TAG_LENGTH = 420
TAGS_LENGTH = 16_000
RUNNING, OVERDUE, SAGA_ENDS = "running", "overdue", ("committed", "aborted")

Grouping = Literal["state", "cause", "owner", "lane"]


class Row(NamedTuple):
    """A transaction's record, and the fields that it is found by."""

    id: str
    run: str
    version: int  # One more than the version that was read; 1 inserts.
    mode: str
    created_at: float
    state: str
    stuck: bool
    owner: str | None  # A node with calls in flight, NOBODY, or None once there is nothing left to do.
    lane: str  # See engine.lanes.
    due_at: float
    finished_at: float | None
    hosts: str  # Its participants, each between spaces.
    cause: str | None  # While stuck. See `causes.name_cause`.
    record: bytes
    tags: str = ""  # See `join_tags`, and `tags.tags_of`.


def join_tags(tags: Iterable[str]) -> str:
    """Returns the tags as a row has them: in order, each between newlines."""
    text = "\n".join(sorted(set(tags)))
    return text and f"\n{text}\n"


def split_tags(text: str) -> list[str]:
    return text.split("\n")[1:-1]


class Grant(NamedTuple):
    """A transaction that has been given its locks."""

    id: str
    run: str
    version: int  # Of its row. If a release has woken it, the record is still that of the version before.

    @staticmethod
    def report(written: Iterable["Write"], grants: list["Grant"]) -> None:
        """Puts a batch's grants on its last write that has extras, and clears those of an earlier attempt."""
        for extras in reversed([write.extras for write in written if write.extras]):
            extras.grants[:], grants = grants, []


class Extras(Struct):
    """What a few writes store together with their row."""

    encoded: Encoded
    request_locks: list[str]
    release_locks: bool
    alert: Alert | None
    now: float
    grants: list[Grant] = []  # The store fills it. It is valid only if the write was saved.

    @property
    def has_only_locks(self) -> bool:
        return not (self.alert or self.encoded.new_parts or self.encoded.drop_parts_before)


class Write(Struct):
    row: Row
    extras: Extras | None = None
    old_tags: str = ""  # Of the row that it replaces. The index changes only if the new row has others.


class Saved(Enum):
    YES = auto()
    STALE = auto()  # Somebody else wrote first, or has the row locked. Nothing was changed.


class Rejected(Exception):
    """The store will never accept this write. The message holds none of its values."""


Result = Saved | Exception  # After any exception but `Rejected`, the write may or may not have happened.


class Loaded(Struct):
    row: Row
    transaction: Transaction
    layout: Layout


class Damaged(Exception):
    """A stored record cannot be read."""


class Backlog(NamedTuple):
    """The due, unowned transactions of one lane that are stuck, or those that are not."""

    lane: str
    stuck: bool
    due_at: float  # The earliest.
    size: int | None  # None if they were not counted.


class Due(NamedTuple):
    """The transactions of one owner that are due in a span of time. None matches any lane or flag."""

    owner: str
    lanes: list[str] | None = None
    stuck: bool | None = None
    by: float = NEVER
    after: float = WOKEN - 1


class IdPrefix(NamedTuple):
    text: str  # It ends in an ASCII character.


class LockRequest(NamedTuple):
    transaction_id: str
    is_held: bool


class Cursor(NamedTuple):
    created_at: float
    id: str


class Filter(Struct):
    state: State | None = None
    stuck: bool | None = None
    mode: str | None = None
    participant: str | None = None  # Takes part; or, with `stuck`, is what the transaction is stuck on.
    cause: str | None = None
    since: float | None = None
    until: float | None = None
    tags: tuple[str, ...] = ()  # It must have all of them.

    @property
    def in_hosts(self) -> str:
        """Returns the text that `Row.hosts` contains if the participant takes part."""
        return f" {self.participant}{' ' if addresses.has_port(self.participant or '') else ':'}"


class Listed(NamedTuple):
    head: Transaction  # Without its branches.
    hosts: list[str]
    cause: str | None
    tags: list[str]

    @classmethod
    def of(cls, row: Row) -> "Listed":
        head = Transaction(row.id, row.run, row.mode, row.created_at, state=State(row.state))
        head.finished_at, head.stuck = row.finished_at, row.stuck
        try:
            stored = Opened(row.record).head
            head.reason, head.labels, head.erased_at = stored.reason, stored.labels, stored.erased_at
            head.name, head.version, head.variant = stored.name, stored.version, stored.variant
            head.copies = stored.copies
        except (msgspec.DecodeError, TypeError):  # A damaged record must still be listed.
            head.stuck = True
        return cls(head, row.hosts.split(), row.cause, split_tags(row.tags))


class Slice(NamedTuple):
    """The span of time that a set of counters covers."""

    seconds: int
    start: int


ALL_TIME = Slice(0, 0)


class SagaRow(NamedTuple):
    """A choreographed saga. The coordinator only watches it."""

    id: str
    state: str  # RUNNING, or one of SAGA_ENDS.
    started_at: float
    deadline: float
    finished_at: float | None


class SagaEvent(NamedTuple):
    id: str
    topic: str
    source: str | None
    cause: str | None
    published_at: float
