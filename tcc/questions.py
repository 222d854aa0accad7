"""The two read-only questions that a participant answers about its barrier. The field names are the wire format."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from tcc.protocol import NAME_PATTERN

# No method's name starts with this sign, so the routes cannot collide.
ROWS, HOLDS = "@rows", "@holds"
QUESTIONS = (ROWS, HOLDS)
MAX_RUNS = 100
MAX_PAGE_ROWS = 1000

Name = Annotated[str, Meta(pattern=f"^{NAME_PATTERN}\\Z")]
Milliseconds = Annotated[int, Meta(ge=-(10**13), le=10**14)]


class BarrierRow(Struct, omit_defaults=True):
    transaction_id: Name
    run: Name
    branch: Name
    state: Literal["attempted", "tried", "confirmed", "cancelled"]
    started_ms: Milliseconds
    is_saga: bool = False
    # Only in the answer to ROWS:
    has_payload: bool = False  # A call with `TCC-Body: kept` can end this branch.
    children: list[str] = []
    result: Raw | UnsetType = UNSET  # Only if it was asked for, and fits the reply.

    @property
    def is_hold(self) -> bool:
        return self.state == "attempted" or (self.state == "tried" and not self.is_saga)


class Run(Struct, frozen=True):
    transaction_id: Name
    run: Name


class RowsQuestion(Struct, omit_defaults=True):
    """What does the barrier hold for these transactions?"""

    runs: Annotated[list[Run], Meta(max_length=MAX_RUNS)]
    results: bool = False
    after: str | None = None


class HoldsQuestion(Struct, omit_defaults=True):
    """Which holds are open, oldest first?"""

    finished: bool = False  # List the finished branches too.
    after: str | None = None


class Answer(Struct):
    rows: list[BarrierRow]
    next: str | None  # The `after` of the next page, or None at the end.
    horizon_ms: Milliseconds = 0  # Finished rows that started earlier may have been purged.
