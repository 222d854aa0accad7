"""A transaction as callers and operators see it. Branch headers never appear.

These classes are the one description of the replies: they are encoded as they are, and the OpenAPI document is made
from them. A field that is `UNSET` is left out of the JSON.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NotRequired, TypedDict, cast

from msgspec import UNSET, Meta, Raw, Struct, UnsetType, structs

from coordinator import addresses
from coordinator.core import signals
from coordinator.core.model import LOCKS_BRANCH, NOTIFY_BRANCH, Branch, Reason, Transaction
from coordinator.core.record import Record
from coordinator.core.rules import Rules
from coordinator.core.transitions import BranchState, State
from tcc.protocol import Outcome, format_time
from tcc.questions import ROWS

Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]


class AttemptView(Struct):
    number: int
    operation: str
    at: Time
    duration: float
    outcome: Outcome
    status: int | None
    excerpt: str


class BranchView(Struct):
    name: str
    state: BranchState
    result: Raw | None
    attempts: int
    parent: str | UnsetType = UNSET
    # Only while an operation is under way:
    last_error: str | UnsetType | None = UNSET
    next_attempt_at: Time | UnsetType | None = UNSET
    needs_operator: bool | UnsetType = UNSET
    # Only while it waits for a signal or sleeps:
    signal: str | UnsetType = UNSET
    until: Time | UnsetType | None = UNSET


class BranchDetail(BranchView, kw_only=True):
    url: str | None
    operations: dict[str, str | None]
    payload: Raw | None
    after: list[str]
    pivot: bool
    operation: str | None
    stuck: bool
    started_at: Time | None
    history: list[AttemptView]
    timeout: float | UnsetType = UNSET
    on_timeout: Literal["abort", "continue"] | UnsetType = UNSET
    sleep: float | UnsetType = UNSET
    when: str | UnsetType = UNSET
    for_each: str | UnsetType = UNSET
    parallel: int | UnsetType = UNSET


class SignalView(Struct):
    name: str
    at: Time | None
    data: Raw | None
    refused: str | None


class MachineView(TypedDict):
    name: str
    version: int
    status: str
    compensation_status: str | None
    error: dict[str, str] | None
    context: dict[str, Any]
    path: NotRequired[list[dict[str, Any]]]


class AuditView(Struct):
    at: Time
    action: str
    branch: str | None
    note: str
    by: str | None


class LocksView(Struct):
    names: list[str]
    state: Literal["awaited", "held", "released"]
    holders: dict[str, str] = {}


class Summary(Struct):
    id: str
    mode: str
    state: State
    stuck: bool
    reason: Reason | None
    created_at: Time
    finished_at: Time | None
    labels: dict[str, str] | UnsetType = UNSET
    erased_at: Time | UnsetType = UNSET
    undone_by: str | UnsetType | None = UNSET
    name: str | UnsetType = UNSET  # Of its saga or machine.
    version: int | UnsetType = UNSET
    undo_state: Literal["running", "stuck", "done"] | UnsetType = UNSET


class ListEntry(Summary, kw_only=True):
    participants: list[str]
    cause: str | None
    waiting: list[str] | UnsetType = UNSET  # Of `waiting.AWAITED`.


class Page(Struct):
    transactions: list[ListEntry]
    next: str | None


class TransactionView(Summary, kw_only=True):
    branches: Sequence[BranchView]
    undo_of: str | UnsetType = UNSET
    machine: MachineView | UnsetType = UNSET


class TransactionDetail(TransactionView, kw_only=True):
    branches: Sequence[BranchDetail]
    run: str
    open: bool
    deadline: Time | None
    decided_at: Time | None
    team: str | None
    started_by: str | None
    audit: list[AuditView]
    locks: LocksView | UnsetType = UNSET
    notification: BranchDetail | UnsetType = UNSET
    questions: list[BranchDetail] | UnsetType = UNSET  # To participants after a gap, while they have no answer.
    input: Raw | UnsetType = UNSET  # A saga's.
    signals: list[SignalView] | UnsetType = UNSET


def list_entry(transaction: Transaction, participants: list[str], cause: str | None) -> ListEntry:
    entry = ListEntry(*_summary(transaction), participants=participants, cause=cause)
    entry.name, entry.version = transaction.name or UNSET, transaction.version or UNSET
    return entry


def brief(rules: Rules) -> TransactionView:
    """Returns the reply to a caller, which is also the body of a notification. Later changes do not show in it."""
    transaction = rules.transaction
    branches = [brief_branch(branch) for branch in transaction.user_branches()]
    view = TransactionView(*_summary(transaction), branches=branches)
    _add_mode_fields(view, rules, detailed=False)
    return view


def detailed(rules: Rules) -> TransactionDetail:
    transaction = rules.transaction
    view = TransactionDetail(
        *_summary(transaction),
        branches=[_detailed_branch(branch) for branch in transaction.user_branches()],
        run=transaction.run,
        open=transaction.open,
        deadline=optional_time(transaction.deadline),
        decided_at=optional_time(transaction.decided_at),
        team=transaction.team,
        started_by=transaction.started_by,
        audit=[AuditView(format_time(one.at), one.action, one.branch, one.note, one.by) for one in transaction.audit],
    )
    _add_mode_fields(view, rules, detailed=True)
    if transaction.locks:
        view.locks = LocksView(transaction.locks, _locks_state(transaction))
    if transaction.mode == "saga" and transaction.input:
        view.input = transaction.input
    view.signals = [_signal(branch) for branch in signals.received(transaction)] or UNSET
    questions = [one for one in rules.record.under_way() if one.progress.operation == ROWS]
    view.questions = [*map(_detailed_branch, sorted(questions, key=lambda one: not one.progress.stuck))] or UNSET
    if NOTIFY_BRANCH in transaction.branches:
        view.notification = _detailed_branch(transaction.branches[NOTIFY_BRANCH])
    return view


def brief_branch(branch: Branch) -> BranchView:
    plan, progress = branch.plan, branch.progress
    view = BranchView(plan.name, progress.state, progress.result or None, progress.attempts, plan.parent or UNSET)
    if progress.operation is not None:
        view.last_error = progress.last_error
        view.next_attempt_at = optional_time(progress.next_at)
        view.needs_operator = progress.needs_operator
        if plan.is_wait:
            view.signal, view.until, view.next_attempt_at = plan.signal or UNSET, view.next_attempt_at, None
    return view


def optional_time(seconds: float | None) -> str | None:
    return None if seconds is None else format_time(seconds)


def _summary(transaction: Transaction) -> tuple[Any, ...]:
    times = format_time(transaction.created_at), optional_time(transaction.finished_at)
    rare = transaction.labels or UNSET, format_time(transaction.erased_at) if transaction.erased_at else UNSET
    return transaction.id, transaction.mode, transaction.state, transaction.stuck, transaction.reason, *times, *rare


def _add_mode_fields(view: TransactionView, rules: Rules, detailed: bool) -> None:
    if rules.transaction.awaits_proof:
        _show_as_held(view.branches, rules.record)
    if rules.transaction.name:
        view.name, view.version = rules.transaction.name, rules.transaction.version or UNSET
    if rules.transaction.undo_of:
        view.undo_of = rules.transaction.undo_of[0]
    if machine := cast(MachineView | None, rules.mode.describe(detailed).get("machine")):
        view.machine = machine | {"context": dict(machine["context"])}  # The running machine goes on changing its own.


def _show_as_held(branches: Sequence[BranchView], record: Record) -> None:
    """A caller sees no questions, so the unfinished tries tell it that a person is needed, and why."""
    why = next((one.progress.last_error for one in record.stuck.values() if one.progress.operation == ROWS), None)
    for branch in branches:
        if why and branch.needs_operator is not UNSET:
            branch.needs_operator, branch.last_error, branch.next_attempt_at = True, why, None


def _detailed_branch(branch: Branch) -> BranchDetail:
    plan, progress = branch.plan, branch.progress
    shown = addresses.public_origin if plan.name == NOTIFY_BRANCH else addresses.public_url
    history = [
        AttemptView(
            one.number, one.operation, format_time(one.at), round(one.duration, 4), one.outcome, one.status, one.excerpt
        )
        for one in progress.history
    ]
    view = BranchDetail(
        *structs.astuple(brief_branch(branch)),
        url=plan.url and addresses.public_url(plan.url),
        operations={name: shown(own.url) if own else None for name, own in plan.operations.items()},
        payload=progress.body or plan.payload or None,
        after=plan.after,
        pivot=plan.pivot,
        operation=progress.operation,
        stuck=progress.stuck,
        started_at=optional_time(progress.started_at),
        history=history,
    )
    for name in ("signal", "timeout", "sleep", "when", "for_each", "parallel"):
        if (value := getattr(plan, name)) is not None:
            setattr(view, name, value)
    if plan.signal and plan.timeout:
        view.on_timeout = "continue" if plan.continues else "abort"
    return view


def _signal(branch: Branch) -> SignalView:
    name, progress = branch.plan.signal or "", branch.progress
    return SignalView(name, optional_time(progress.started_at), progress.result or None, progress.last_error)


def _locks_state(transaction: Transaction) -> Literal["awaited", "held", "released"]:
    if transaction.finished_at is not None:
        return "released"
    branch = transaction.branches.get(LOCKS_BRANCH)
    return "held" if branch and branch.progress.state is BranchState.DONE else "awaited"
