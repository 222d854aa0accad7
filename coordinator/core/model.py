"""Everything that is stored about a transaction. Field names are the storage format: add, never rename."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import UNSET, Raw, Struct, UnsetType

from coordinator import addresses
from coordinator.core.transitions import BranchState, State
from tcc.protocol import ACTION, TRY, Outcome

ABSENT = Raw()
EMPTY_OBJECT = Raw(b"{}")

# The coordinator's own calls are kept as branches, under names that no user can give.
NOTIFY_BRANCH, LOCKS_BRANCH = "@notify", "@locks"
ADOPTED = "adopted"  # The fingerprint of a branch that is known only from its barrier's row.

RESULT_DROPPED = "result_dropped"  # The error code of a branch that is done, but whose reply could not be kept.
BAD_CONTEXT = "bad_context"  # The error code of a function that ran to its end, but whose values cannot be stored.

Changes = dict[str, str | None]  # To a saga's context: JSON text by key, or None for a key that was deleted.

_IDEMPOTENT_METHODS = ("GET", "PUT", "DELETE")


class Problem(NamedTuple):
    """Why a branch waits for a person. The kind groups stuck work, and the detail says what to do."""

    kind: str
    detail: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"

    def after(self, error: str | None) -> "Problem":
        return Problem(self.kind, f"{self.detail} ({error})") if error else self


class Retry(Struct, frozen=True, omit_defaults=True):
    attempts: int = 3
    interval: float = 0.2
    max_interval: float = 60.0
    stuck_after: int = 10


DEFAULT_RETRY = Retry()
DEFAULT_CALL_TIMEOUT = 10.0


class Operation(Struct, omit_defaults=True):
    """Where one operation goes, when that is not `{url}/{operation}`."""

    url: str
    method: str = "POST"
    body: Raw = ABSENT
    done: list[int] | None = None
    refused: list[int] | None = None
    foreign: bool = False  # An API that cannot be changed, and so has no barrier.
    idempotent: bool | None = None  # None: as the branch says, or as the method is.
    credentials: str | None = None  # The `user:password` of the URL. It is kept apart, so that nothing shows it.
    encoding: str | None = None  # "json" or "form". None: as the branch's `Content-Type` says, or JSON.
    done_when: str | None = None
    pending_when: str | None = None
    refused_when: str | None = None
    poll: str | None = None  # Where a GET asks about a call that answered pending.

    @property
    def body_needs_result(self) -> bool:
        """Returns whether the body has a placeholder. Only a body that was written for a foreign API can have one."""
        return self.foreign and b'"{result' in bytes(self.body)

    @property
    def needs_result(self) -> bool:
        return bool(addresses.PLACEHOLDER.search(self.url)) or self.body_needs_result


class Plan(Struct, omit_defaults=True):
    """What was asked of a branch. Only a repair changes it."""

    name: str
    url: str | None = None
    payload: Raw = EMPTY_OBJECT
    operations: dict[str, Operation | None] = {}  # None: this operation needs no call.
    headers: dict[str, str] = {}
    idempotent: bool = False
    harmless: bool = False  # It has no compensation, and its effect may stay after an abort.
    undo_unfinished: bool = False  # Its compensation copes with work that was done in part, or not at all.
    call_timeout: float | None = None
    retry: Retry | None = None
    dialect: str | None = None  # How calls are worded and replies read, if not by our own protocol.
    fingerprint: str | None = None  # Of a branch added later, to recognise a repeat.
    parent: str | None = None
    depth: int = 0
    after: list[str] = []  # The branches this one depends on. It is undone before them.
    inputs: dict[str, str] = {}
    pivot: bool = False
    timeout: float | None = None
    not_before: float | None = None
    signal: str | None = None  # It makes no call, and waits for this signal.
    sleep: float | None = None  # It makes no call, and waits for these seconds.
    continues: bool = False  # A wait for a signal whose timeout is no failure.
    when: str | None = None
    for_each: str | None = None  # It makes no call itself. Its elements name it as their `parent`.
    parallel: int | None = None

    @property
    def is_wait(self) -> bool:
        return self.signal is not None or self.sleep is not None

    @property
    def payload_bytes(self) -> int:
        if not self.operations:
            return len(self.payload)
        return len(self.payload) + sum(len(own.body) for own in self.operations.values() if own)

    @property
    def is_local(self) -> bool:
        return addresses.is_local(self.url)

    @property
    def is_function(self) -> bool:
        return addresses.is_function(self.url)

    @property
    def urls(self) -> list[str]:
        """Returns every address that the plan names."""
        own = [url for one in self.operations.values() if one is not None for url in (one.url, one.poll) if url]
        return [self.url, *own] if self.url else own

    def url_of(self, operation: str) -> str:
        """Returns the operation's address, with its placeholders not yet filled."""
        if own := self.operations.get(operation):
            return own.url
        # A branch that waits for a person may have no call for the operation. Its first address then stands for it.
        return addresses.operation_url(self.url, operation) if self.url else next(iter(self.urls), "")

    def has_call(self, operation: str) -> bool:
        return self.operations.get(operation, True) is not None

    def is_foreign(self, operation: str) -> bool:
        """Returns whether the call has no barrier. After a foreign try or action, no call of the branch has one."""
        calls = map(self.operations.get, (operation, TRY, ACTION)) if self.operations else ()
        return any(own is not None and own.foreign for own in calls)

    def needs_result(self, operation: str) -> bool:
        own = self.operations.get(operation)
        return own is not None and own.needs_result

    def has_pending_when(self, operation: str) -> bool:
        own = self.operations.get(operation)
        return own is not None and own.pending_when is not None

    def is_idempotent(self, operation: str) -> bool:
        """Returns whether the caller or the method promises that a second call has no further effect."""
        own = self.operations.get(operation)
        if own is not None and own.idempotent is not None:
            return own.idempotent
        return self.idempotent or (own is not None and own.method in _IDEMPOTENT_METHODS)

    def can_repeat(self, operation: str) -> bool:
        return not self.is_foreign(operation) or self.is_idempotent(operation)

    def is_irreversible(self, forward: str, backward: str) -> bool:
        """Returns whether the first call has an effect that matters and that no call undoes."""
        if self.harmless or self.has_call(backward) or not self.has_call(forward):
            return False
        own = self.operations.get(forward)
        return own is None or own.method != "GET"


class Attempt(Struct, array_like=True):
    number: int
    operation: str
    at: float
    duration: float
    outcome: Outcome
    status: int | None
    excerpt: str


class Progress(Struct, omit_defaults=True):
    state: BranchState = BranchState.WAITING
    started_at: float | None = None
    body: Raw = ABSENT  # Frozen at the start, when it is not simply the payload.
    result: Raw = ABSENT  # While a foreign try or action is pending, its pending reply.
    outcome: Outcome | None = None  # Of the try or action, once that has ended.
    pending: Raw = ABSENT  # The pending reply of a foreign confirm, cancel or compensation.
    unanswered: bool = False  # Some send of the try or action may have taken effect unheard.
    in_transit: bool = False  # Some send got no word from the participant itself, so it may arrive yet.
    undo_sent: bool = False  # Some send of the cancel or compensation has left.
    closed: bool = False  # An abort need not wait for this branch before it undoes earlier ones.
    gives_receipts: bool = False  # Its participant has given one, so a success without one is not believed.
    # The operation under way is either in flight at `sender`, or waits for `next_at`.
    operation: str | None = None
    sender: str | None = None
    next_at: float | None = None
    queued: bool = False  # Sent through a broker; unanswered if no reply has come by `next_at`.
    attempts: int = 0
    failures: int = 0
    losses: int = 0  # Calls in a row whose coordinator stopped. They are not failures of the participant.
    stuck: bool = False
    last_error: str | None = None
    error_kind: str | None = None  # The label of that error, without anything that a participant wrote.
    error_code: str | None = None
    refusal_details: Raw = ABSENT  # Of the last reply to the try or action. An abort copies them into its reason.
    history: list[Attempt] = []
    data: Any = None  # The mode's own.

    @property
    def has_failed_call(self) -> bool:
        """Returns whether a try or action may have taken effect, and got an error or no reply."""
        return self.unanswered and (self.in_transit or any(one.outcome is Outcome.UNKNOWN for one in self.history))

    @property
    def needs_operator(self) -> bool:
        """Returns whether nothing more is sent until a person acts."""
        return self.stuck and self.sender is None and self.next_at is None


class Branch(Struct):
    plan: Plan
    progress: Progress

    @property
    def name(self) -> str:
        return self.plan.name

    @property
    def wait_ends_at(self) -> float | None:
        """Returns when a sleep ends, or a wait for a signal times out."""
        seconds, since = self.plan.timeout if self.plan.signal else self.plan.sleep, self.progress.started_at
        return None if seconds is None or since is None else since + seconds

    def pending_reply(self, operation: str) -> Raw:
        """Returns what a foreign API said when it accepted the operation, if that has not ended yet."""
        progress = self.progress
        if operation not in (TRY, ACTION):
            return progress.pending
        return progress.result if progress.outcome is not Outcome.DONE and self.plan.is_foreign(operation) else ABSENT

    def poll_url(self, operation: str) -> str | None:
        """Returns the address to poll, if the operation's next call is a poll."""
        own = self.plan.operations.get(operation)
        return own.poll if own is not None and own.poll and self.pending_reply(operation) else None

    def can_call_again(self, operation: str) -> bool:
        return self.plan.can_repeat(operation) or self.poll_url(operation) is not None


class Reason(Struct, frozen=True):
    branch: str | None
    code: str
    message: str
    details: Raw | UnsetType = UNSET


class AuditEntry(Struct, array_like=True):
    at: float
    action: str
    branch: str | None
    note: str
    by: str | None = None  # The name of a token or a person.


class Inquiry(Struct, omit_defaults=True):
    """What was asked and learnt after a gap in which the store may have been restored."""

    asked_at: float = 0.0
    is_open: bool = False  # Some participant has yet to say what it holds.
    replies: dict[str, Raw] = {}  # To other calls, by branch. They wait for the answers.
    went_back: bool = False  # The participants knew more than the record.
    follows_loss: bool = False  # A coordinator has seen the store lose writes in the transaction's lifetime.
    awaits_proof: bool = False  # It may have committed at a branch that the record lacks, so it keeps asking.
    has_blind_spot: bool = False  # Some participant that may have a lost branch could not be asked.
    tried: int = 0  # How many branches its caller had tried when it asked for the commit.
    is_vouched_for: bool = False  # A person has said that it never committed.
    witnesses: list[str] = []  # Participants at which `tcc reconcile` has found branches of it.
    unreached: list[str] = []  # Steps that took effect, and that the record has not got to.
    doubted: list[str] = []  # Calls that cannot be repeated, and have been left to a person once.
    conditions: dict[str, bool] = {}  # What each step's `when` gave in the lost time, where the barriers show it.

    @property
    def has_seen_loss(self) -> bool:
        return self.went_back or self.follows_loss


class Transaction(Struct, omit_defaults=True):
    id: str
    run: str
    mode: str
    created_at: float
    fingerprint: str = ""
    state: State = State.RUNNING
    reason: Reason | None = None
    stuck: bool = False
    delayed: bool = False  # A call has failed since the decision, so callers are not kept waiting for the end.
    deadline: float | None = None
    # Set if the deadline is the default one, which our own delays push back. Those up to this time are counted.
    extended_until: float | None = None
    decided_at: float | None = None
    finished_at: float | None = None
    open: bool = False  # Waits for its caller's commit.
    forward: bool = False  # Never aborts.
    held_reason: Reason | None = None  # A failure that waits for a pivot in doubt.
    call_timeout: float = DEFAULT_CALL_TIMEOUT
    retry: Retry = DEFAULT_RETRY
    notify: str | None = None
    traceparent: str | None = None
    tracestate: str | None = None
    locks: list[str] = []
    undo_of: tuple[str, str] | None = None  # The id and run whose barrier keys the calls carry.
    team: str | None = None
    started_by: str | None = None
    labels: dict[str, str] = {}
    erased_at: float | None = None  # Since then it has only its outcome. See `erasure`.
    copies: dict[str, float] = {}  # The linked transactions that get its data, by id, and when each was about to start.
    inquiry: Inquiry | None = None
    audit: list[AuditEntry] = []
    variant: str | None = None  # Rules that differ from the mode's usual ones, such as another coordinator's.
    name: str | None = None  # Of its saga or machine.
    version: int | None = None  # Of that definition. It is set if the name is.
    resumed_at: float | None = None  # When its latest sleep or wait for a signal ended.
    link_key: str | None = None  # Signs its links.
    link_origin: str | None = None  # What comes before the paths of the links in its steps' inputs.
    data: Any = None  # The mode's own. Stored at every write, so it must stay small.
    input: Raw = ABSENT  # The mode's own. Never changes, and may be large.
    branches: dict[str, Branch] = {}

    @property
    def payload_bytes(self) -> int:
        return len(self.input) + sum(one.plan.payload_bytes + len(one.progress.body) for one in self.branches.values())

    @property
    def awaits_proof(self) -> bool:
        """Whether, after a restore, it sends only questions until `tcc reconcile` has ended its branches."""
        return self.inquiry is not None and self.inquiry.awaits_proof

    def lacks_branches(self, tried: int) -> bool:
        """Whether it is open, and has fewer branches than its caller has tried."""
        return self.open and sum(branch.plan.parent is None for branch in self.user_branches()) < tried

    def user_branches(self) -> Iterator[Branch]:
        return (branch for name, branch in self.branches.items() if name[0] != "@")
