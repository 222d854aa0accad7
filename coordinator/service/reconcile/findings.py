"""What a comparison finds: the views of the API, and the storage format of the report. They hold no payloads."""

from typing import Literal

from msgspec import Struct

from coordinator.core.views import Time

Kind = Literal["open_hold", "differs", "lost_saga", "lost_hold", "undecided"]
# provable: `apply` would settle it. foreign: it is another coordinator's business.
Status = Literal["provable", "settling", "settled", "person", "foreign"]


class Evidence(Struct):
    participant: str
    branch: str
    state: str  # Of the barrier's row, or "missing".


class Finding(Struct):
    kind: Kind
    status: Status
    transaction_id: str
    run: str
    started_at: Time
    stored: str | None  # The transaction's state in the store, or None if the store lacks it.
    evidence: list[Evidence]
    reason: str
    action: str | None = None  # The call that settles it, or the outcome that an undecided record gets.
    settled_by: str | None = None  # The id of the transaction that makes that call.


class Step(Struct):
    """One page of a comparison."""

    findings: list[Finding]
    rows: int  # Of barriers, read for this page.
    transactions: int  # Of the store.
    next: str | None
