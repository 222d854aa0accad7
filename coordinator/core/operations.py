"""The commands that every mode obeys: commit, abort, complete, retry, resolve and erase."""

from typing import Protocol

from msgspec import structs

from coordinator import addresses
from coordinator.core import erasure, transitions
from coordinator.core.commands import (
    Abort,
    Command,
    Commit,
    Complete,
    Erase,
    NoteCopy,
    Repair,
    Resolve,
    RetryNow,
    SetLinkKey,
    ShortCount,
)
from coordinator.core.events import Reply, Source
from coordinator.core.model import LOCKS_BRANCH, Branch, Operation, Reason
from coordinator.core.record import Record
from coordinator.core.transitions import COMMIT_DECIDED, NOTIFY, BranchState, State
from tcc.errors import RequestError
from tcc.protocol import ACTION, Outcome


class Commanded(Protocol):
    record: Record

    def abort(self, reason: Reason) -> None: ...

    def on_reply(self, branch: Branch, reply: Reply) -> None: ...


def obey(mode: Commanded, command: Command) -> None:
    record = mode.record
    match command:
        case Commit():
            if record.transaction.open and record.is_undecided:
                if record.transaction.lacks_branches(command.tried):
                    raise ShortCount(command.tried)
                record.update(open=False)
        case Abort():
            abort(mode, command.message)
        case Complete():
            _complete(mode, branch_named(record, command.branch), command.reply)
        case RetryNow():
            _retry_now(record, command)
        case Resolve():
            _resolve(mode, branch_named(record, command.branch), command)
        case SetLinkKey():
            _set_link_key(record, command)
        case NoteCopy():
            erasure.note_copy(record, command.id)
        case Erase():
            erasure.erase(record, command.copies)
        case _:
            raise command.wrong_mode(record.transaction)


def abort(mode: Commanded, message: str) -> None:
    record = mode.record
    if record.transaction.state in COMMIT_DECIDED:
        raise already_committed(record)
    if record.is_undecided:
        mode.abort(Reason(None, "aborted", message))
        record.audit("abort", None, message)


def branch_named(record: Record, name: str) -> Branch:
    branch = record.transaction.branches.get(name)
    if branch is None or name == LOCKS_BRANCH:
        raise RequestError(404, "branch_not_found", f"the transaction has no branch {name!r}", "branch")
    return branch


def already_committed(record: Record) -> RequestError:
    return RequestError(409, "already_committed", f"transaction {record.transaction.id!r} was decided as a commit")


def nothing_to_send(branch: Branch) -> RequestError:
    return RequestError(409, "nothing_to_send", f"branch {branch.name!r} has no call that could be sent", "force")


def is_in_doubt_at_abort(record: Record, branch: Branch) -> bool:
    """Returns whether an abort waits because nobody knows what the branch's try or action did."""
    progress = branch.progress
    is_polled = progress.operation == record.forward and branch.pending_reply(record.forward)
    is_unsettled = progress.state in transitions.UNDOING and progress.outcome is not Outcome.DONE
    if not (is_unsettled and (progress.stuck or is_polled)):
        return False
    needs_answer = progress.operation == record.forward or branch.plan.needs_result(record.backward)
    return not progress.undo_sent and (progress.needs_operator or needs_answer)


def _set_link_key(record: Record, command: SetLinkKey) -> None:
    if record.transaction.link_key is None:
        record.update(link_key=command.key)
    # A link acts with no token, so the trail says who gave it out.
    made = {(entry.note, entry.by) for entry in record.transaction.audit if entry.action == "link"}
    if record.by and (command.target, record.by) not in made:
        record.audit("link", None, command.target)


def _complete(mode: Commanded, branch: Branch, reply: Reply) -> None:
    record, progress = mode.record, branch.progress
    reply, is_refusal = structs.replace(reply, source=Source.COMPLETE), reply.outcome is Outcome.REFUSED
    if not is_refusal and bytes(reply.result) == b"null" and progress.result and branch.plan.is_foreign(record.forward):
        reply.result = progress.result  # The pending reply, whose id later calls need.
    is_at_abort = is_in_doubt_at_abort(record, branch)
    if not is_at_abort:
        if _is_repeat(record, branch, reply):
            return
        _check_waits_for_answer(record, branch, is_refusal)
    record.edit(branch).started_at = progress.started_at or record.now
    if is_refusal:
        progress.last_error, progress.error_code = reply.message, reply.code
    mode.on_reply(branch, reply)
    record.audit("complete", branch.name, reply.message or reply.outcome.value)


def _is_repeat(record: Record, branch: Branch, reply: Reply) -> bool:
    progress = branch.progress
    if progress.outcome is not reply.outcome or (reply.outcome is Outcome.DONE and progress.result != reply.result):
        return False
    was_completed = any(e.action == "complete" and e.branch == branch.name for e in record.transaction.audit)
    return record.forward == ACTION or was_completed


def _check_waits_for_answer(record: Record, branch: Branch, is_refusal: bool) -> None:
    progress = branch.progress
    is_waiting = progress.operation == record.forward and record.transaction.state is not State.ABORTING
    may_be_pending = branch.plan.has_pending_when(record.forward) or branch.pending_reply(record.forward)
    if record.forward != ACTION and not may_be_pending and not (is_waiting and progress.stuck):
        detail = "a TCC branch can be completed only when it is stuck and in doubt, or pending at a foreign API"
        raise RequestError(409, "wrong_mode", detail)
    if not is_waiting:
        raise RequestError(409, "not_pending", f"step {branch.name!r} is {progress.state}, not waiting for an answer")
    if is_refusal and not record.is_undecided:
        raise already_committed(record)


def _retry_now(record: Record, command: RetryNow) -> None:
    if record.is_settled:
        if command.repairs or command.input:
            raise RequestError(409, "already_finished", f"transaction {record.transaction.id!r} has finished")
        return
    repairs = [(_repairable(record, repair), repair) for repair in command.repairs]
    if command.input:
        raise RequestError(400, "invalid", "only a state machine takes replacement input", "input")
    forced = branch_named(record, command.force) if command.force else None
    if forced and forced.progress.needs_operator:
        _force(record, forced)
    elif not repairs:
        record.audit("retry", None, "")
    record.hurry(command.branches)
    for branch, repair in repairs:
        _repair(record, branch, repair)


def _force(record: Record, branch: Branch) -> None:
    plan, progress = branch.plan, branch.progress
    operation = progress.operation or ""
    lacks_body = operation == record.forward and plan.inputs and not progress.body
    if lacks_body or branch.name[0] == "@" or not plan.has_call(operation):
        raise nothing_to_send(branch)
    if operation == record.forward:
        progress.outcome = None
    record.release(branch)
    record.audit("force", branch.name, operation)


def _repairable(record: Record, repair: Repair) -> Branch:
    branch = branch_named(record, repair.branch)
    if repair.url and branch.plan.url is None:
        detail = f"branch {branch.name!r} has an address for each operation; name the one to repair"
        raise RequestError(400, "invalid", detail, "url")
    for operation in repair.operations:
        if not branch.plan.has_call(operation):
            raise RequestError(400, "invalid", f"branch {branch.name!r} has no {operation} call", operation)
    return branch


def _repair(record: Record, branch: Branch, repair: Repair) -> None:
    plan = branch.plan
    changes = [_moved("url", plan.url, repair.url)] if repair.url else []
    operations = dict(plan.operations)
    for name, url in repair.operations.items():
        changes.append(_moved(name, plan.url_of(name), url))
        own = operations.get(name)
        if own and addresses.host_of(own.url) != addresses.host_of(url):
            own = structs.replace(own, credentials=None)
        poll = own and own.poll and addresses.on_host_of(url, own.poll)
        operations[name] = structs.replace(own, url=url, poll=poll) if own else Operation(url)
    changes += [f"header {name}" for name in repair.headers]
    replaced = {name.lower() for name in repair.headers}
    headers = {name: value for name, value in plan.headers.items() if name.lower() not in replaced} | repair.headers
    record.replan(branch, url=repair.url or plan.url, operations=operations, headers=headers)
    record.audit("repair", branch.name, "; ".join(changes))


def _moved(what: str, old: str | None, new: str) -> str:
    shown = addresses.public_origin if what == NOTIFY else addresses.public_url
    return f"{what}: {shown(old or 'none')} → {shown(new)}"


def _resolve(mode: Commanded, branch: Branch, command: Resolve) -> None:
    record, progress = mode.record, branch.progress
    if progress.state is BranchState.RESOLVED:
        return
    if record.is_undecided:
        raise RequestError(409, "undecided", "only a branch of a decided transaction can be resolved")
    if progress.operation is None or record.is_overtaken(branch):
        raise RequestError(409, "nothing_to_resolve", f"branch {branch.name!r} is {progress.state}", "branch")
    if command.call not in (None, (progress.operation, branch.plan.url_of(progress.operation))):
        raise RequestError(409, "no_match", f"branch {branch.name!r} has moved on to another call")
    reply = Reply(Outcome.DONE, source=Source.RESOLVE)
    (record.succeed if branch.name[0] == "@" else mode.on_reply)(branch, reply)
    record.audit("resolve", branch.name, command.note)
