"""What callers and operators do to one transaction. Each use case takes a command and returns a view."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from coordinator.core import views
from coordinator.core.commands import Abort, AddBranch, Command, Commit, Complete, NoteCopy, Resolve, RetryNow, Signal
from coordinator.core.inquiry import StillAsking
from coordinator.core.model import Transaction
from coordinator.core.rules import Rules
from coordinator.core.transitions import ABORT_DECIDED, FINISHED
from coordinator.core.views import BranchView, TransactionDetail, TransactionView
from coordinator.engine import errors
from coordinator.engine.engine import Engine
from coordinator.modes import undo as undo_mode
from coordinator.service import destinations, queries, submissions
from coordinator.service.submissions import Submission
from tcc.client.views import UNDONE
from tcc.errors import RequestError
from tcc.protocol import ALREADY_RAN, Outcome, is_name

T = TypeVar("T")


async def submit(engine: Engine, submission: Submission) -> TransactionView:
    """Starts a transaction, or joins the one with this id."""
    new, wait = await submissions.accept(engine, submission), submission.wait
    try:
        if new.open:
            return await engine.request(new.id, _outcome, create=new, until=_has_tried_all, wait=wait)
        return await wait_for_outcome(engine, new.id, _outcome, create=new, wait=wait)
    except RequestError as error:
        if error.status == 503:  # A caller that gave no id needs the generated one, or its repeat would run again.
            raise RequestError(503, error.code, error.detail, id=new.id) from None
        raise


async def get(engine: Engine, id: str, wait: float) -> TransactionDetail:
    if wait:
        await engine.request(_checked(id), lambda _: None, until=_has_finished, wait=wait)
    if view := await engine.offload(queries.describe_if_small, engine.store, id):
        return view
    async with engine.large_reads:
        return await engine.offload(queries.describe, engine.store, id)


async def add_branch(engine: Engine, id: str, command: AddBranch, wait: float) -> BranchView | TransactionView:
    """Returns the branch, or the transaction if that has aborted."""
    destinations.check_plan(engine, command.plan, "")
    # An abort is reported at once: a parent that waits here may be holding up its own cancel.
    answer, until = partial(_tried_branch, command.plan.name), partial(_is_tried_or_aborted, command.plan.name)
    return await engine.request(_checked(id), answer, event=command, until=until, wait=wait)


async def commit(engine: Engine, id: str, command: Commit, wait: float) -> TransactionView:
    return await wait_for_outcome(engine, _checked(id), _outcome, event=command, wait=wait)


async def abort(engine: Engine, id: str, command: Abort, wait: float) -> TransactionView:
    return await engine.request(_checked(id), _aborted, event=command, until=has_ended, wait=wait)


async def change(engine: Engine, id: str, command: Complete | RetryNow | Resolve | Signal) -> TransactionView:
    """Applies the command, and returns the transaction as it then is."""
    if isinstance(command, RetryNow):
        destinations.check_repairs(engine, command.repairs)
    view, transaction = await engine.request(_checked(id), _snapshot, event=command)
    return await _if_undone(engine, view, transaction) or view


async def undo(engine: Engine, id: str, wait: float) -> TransactionView:
    """Compensates a committed saga or machine, and returns the new, linked transaction."""
    original = await engine.offload(queries.read, engine.store, id)
    linked = undo_mode.undo_of(original.mode, submissions.new_run(), engine.clock.now())
    await note_copy(engine, id, linked)
    return await engine.request(linked.id, _outcome, create=linked, until=has_ended, wait=wait)


async def note_copy(engine: Engine, id: str, linked: Transaction) -> None:
    """Must come before a linked transaction is stored with the data of this one. Raises if that was erased."""
    await engine.request(id, lambda _: None, event=NoteCopy(linked.id))


async def wait_for_outcome(
    engine: Engine,
    id: str,
    answer: Callable[[Rules], T],
    *,
    create: Transaction | None = None,
    event: Command | None = None,
    wait: float,
) -> T:
    """Starts, joins or commits a transaction and waits for its end. Raises if it was undone."""

    def read(rules: Rules) -> tuple[T, tuple[TransactionView, Transaction] | None]:
        is_new = create is not None and create.run == rules.transaction.run
        return answer(rules), None if is_new or not queries.is_undoable(rules.transaction) else _snapshot(rules)

    found, earlier = await engine.request(id, read, create=create, event=event, until=has_ended, wait=wait)
    if earlier and (view := await _if_undone(engine, *earlier)):
        detail = f"transaction {id!r} was undone by {view.undone_by!r}; to do the work again, use a new id"
        raise RequestError(410, UNDONE, detail, "id", undone_by=view.undone_by, transaction=view)
    return found


def has_ended(rules: Rules) -> bool:
    """Whether a caller should stop waiting: it has finished, its second phase is delayed, or it needs a person."""
    return rules.transaction.state in FINISHED or rules.transaction.delayed or rules.record.needs_operator


def _checked(id: str) -> str:
    if not is_name(id):
        raise errors.not_found(id[:128])
    return id


def _snapshot(rules: Rules) -> tuple[TransactionView, Transaction]:
    return views.brief(rules), rules.transaction


async def _if_undone(engine: Engine, view: TransactionView, transaction: Transaction) -> TransactionView | None:
    """Returns the view with `undone_by`, if the transaction has an undo. Only the undo's own record shows that."""
    if queries.is_undoable(view) and (undos := await engine.offload(queries.undos, engine.store, [transaction])):
        view.undone_by = undos[view.id]
        return view
    return None


def _outcome(rules: Rules) -> TransactionView:
    view = views.brief(rules)
    if view.reason is not None and view.reason.code == ALREADY_RAN:  # A plain abort would say that nothing was paid.
        detail = (
            f"an earlier run of {view.id!r} took effect at {view.reason.branch!r}, and the coordinator no "
            "longer has its record; this run was aborted. Check the participants' records before you use a new id"
        )
        raise RequestError(422, ALREADY_RAN, detail, "id", transaction=view)
    return view


def _aborted(rules: Rules) -> TransactionView:
    if rules.transaction.open and rules.record.is_undecided:  # After a restore it first asks its participants.
        raise StillAsking(None, rules.transaction.awaits_proof)
    return views.brief(rules)


def _has_finished(rules: Rules) -> bool:
    return rules.transaction.state in FINISHED


def _has_tried_all(rules: Rules) -> bool:
    return rules.record.is_idle or has_ended(rules)


def _is_tried_or_aborted(name: str, rules: Rules) -> bool:
    if rules.transaction.state in ABORT_DECIDED:
        return True
    progress = rules.transaction.branches[name].progress
    return progress.outcome is Outcome.DONE or progress.needs_operator


def _tried_branch(name: str, rules: Rules) -> BranchView | TransactionView:
    if rules.transaction.state in ABORT_DECIDED:
        return _outcome(rules)
    return views.brief_branch(rules.transaction.branches[name])
