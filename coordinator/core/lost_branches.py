"""The rules for a TCC whose record may lack branches that were added in the time that the store has lost."""

from coordinator.core import witnesses
from coordinator.core.adoption import ADOPT
from coordinator.core.askable import address_of
from coordinator.core.mode import Mode
from coordinator.core.model import ABSENT, ADOPTED, Inquiry, Plan, Problem, Reason
from coordinator.core.testimony import Testimony
from tcc.protocol import BODY_HEADER, TRY

NO_PROOF = Problem(
    "restored",
    "the store may have lost writes, and a branch that this record lacks may have been confirmed. Run"
    " `tcc reconcile --apply --no-others` with every participant; or `resolve` this question if it never committed",
)
NEVER_COMMITTED = Reason(None, "restored", "the store has lost some of its branches, and none of them was confirmed")


def take_back(mode: Mode, inquiry: Inquiry, testimony: Testimony) -> None:
    """Adds the branches that the barriers have shown. They end with the payloads that the barriers keep."""
    record, branches = mode.record, mode.transaction.branches
    lost = [row for name, row in sorted(testimony.rows.items()) if name not in branches and mode.forward == TRY]
    inquiry.went_back |= bool(lost)
    for row in lost:
        prefix = row.branch.rpartition(".")[0]
        parent = prefix if prefix in branches else None
        if (url := testimony.address_for_ending(row)) and (parent or not prefix or testimony.shows_decision):
            plan = Plan(row.branch, url, headers={BODY_HEADER: "kept"}, fingerprint=ADOPTED, parent=parent)
            mode.adopt_branch(plan, (row.started_ms + 0.5) / 1000, row.result or ABSENT)
            record.edit(branches[row.branch]).gives_receipts = row.branch in testimony.with_receipts
            record.audit(ADOPT, row.branch, "the store had lost this branch")


def may_have_committed(mode: Mode, inquiry: Inquiry, testimony: Testimony) -> bool:
    """Whether it is about to be decided, although a branch that nobody has shown may have ended the other way."""
    rows, names = testimony.rows, {branch.name for branch in mode.transaction.user_branches()}
    if mode.forward != TRY or inquiry.is_vouched_for:
        return False
    if mode.transaction.lacks_branches(inquiry.tried) and not testimony.shows_decision:
        return True
    asked = (one for one in mode.transaction.user_branches() if address_of(one.plan, TRY) in testimony.answered)
    if any(one.name not in rows for one in asked) or any(row.state != "tried" for row in rows.values()):
        return False
    if any(child not in names for row in rows.values() for child in row.children):
        return True
    if inquiry.awaits_proof and names:  # `reconcile` may be ending its branches by now.
        return True
    # A record with no branch holds nothing while it waits, and any participant may be its own.
    is_in_doubt = inquiry.has_seen_loss or (inquiry.has_blind_spot and not names)
    return is_in_doubt and has_expired_open(mode)


def may_lack_a_confirm(mode: Mode, inquiry: Inquiry) -> bool:
    """Whether it is open and undecided after a loss, so that whoever aborts it may not know that it has committed."""
    return inquiry.has_seen_loss and mode.record.is_undecided and witnesses.are_needed(mode.transaction)


def has_expired_open(mode: Mode) -> bool:
    """Whether the timeout has passed before the caller asked for the commit."""
    record, deadline = mode.record, mode.deadline()
    return mode.transaction.open and record.is_undecided and deadline is not None and deadline <= record.now
