"""Settles what is proved, by a transaction of its own, which is stored, retried and audited like any other."""

from msgspec import structs

from coordinator.core.model import AuditEntry, Branch, Plan, Progress, Transaction
from coordinator.core.transitions import FINISHED, State
from coordinator.engine.engine import Engine
from coordinator.modes import reconcile
from coordinator.service import submissions, transactions
from coordinator.service.reconcile import judge
from coordinator.service.reconcile.findings import Finding
from coordinator.service.reconcile.judge import Books, Seen, Verdict
from tcc.errors import RequestError
from tcc.protocol import BODY_HEADER, CONFIRM

WAIT_SECONDS = 2.0


async def report_or_settle(engine: Engine, books: Books, verdict: Verdict, apply: bool) -> Finding:
    finding = judge.finding_of(books, verdict)
    if apply and verdict.action:
        new = _settlement(books, verdict, verdict.action, engine.clock.now(), engine.caller.name)
        try:
            if any(judge.plan_is_stored(books, seen) for seen in verdict.about):
                await transactions.note_copy(engine, books.id, new)
            state = await engine.request(
                new.id,
                lambda rules: rules.transaction.state,
                create=new,
                until=transactions.has_ended,
                wait=WAIT_SECONDS,
            )
        except RequestError as error:
            # Another comparison has just begun to settle it, or the record has just been erased or purged.
            if error.code in ("id_reused", "erased", "not_found"):
                return finding
            raise
        finding.status, finding.settled_by = "settled" if state in FINISHED else "settling", new.id
    return finding


def _settlement(books: Books, verdict: Verdict, action: str, now: float, by: str | None) -> Transaction:
    branches: dict[str, Branch] = {}
    for seen in sorted(verdict.about, key=lambda one: (one.row.started_ms, one.row.branch)):
        branch = branches[seen.row.branch] = _branch(books, seen, action)
        if action != CONFIRM:  # What started later may depend on this one, and so is undone first.
            branch.plan.after = list(branches)[-2:-1]
    number = 1 + max((int(one.id.rpartition("-")[2]) for one in books.settlements), default=0)
    return Transaction(
        f"{reconcile.id_prefix(books.run)}{number}",
        submissions.new_run(),
        reconcile.MODE,
        now,
        fingerprint=f"{action} {' '.join(branches)}",
        state=State.COMMITTING,
        decided_at=now,
        undo_of=(books.id, books.run),
        team=books.stored.team if books.stored else None,
        labels=books.stored.labels if books.stored else {},
        audit=[AuditEntry(now, reconcile.MODE, None, f"{action}: {verdict.reason}", by)],
        data=action,
        branches=branches,
    )


def _branch(books: Books, seen: Seen, action: str) -> Branch:
    progress = Progress(reconcile.STATE_BEFORE[action], (seen.row.started_ms + 0.5) / 1000)
    progress.gives_receipts = seen.url in books.with_receipts
    if books.stored is None or not judge.plan_is_stored(books, seen):
        return Branch(Plan(seen.row.branch, seen.url, headers={BODY_HEADER: "kept"}), progress)
    old = (books.undo or books.stored).branches[seen.row.branch]
    progress.body, progress.result = old.progress.body, old.progress.result
    headers = old.plan.headers | ({BODY_HEADER: "own"} if books.stored.mode == "machine" else {})
    return Branch(structs.replace(old.plan, headers=headers, after=[], parent=None, not_before=None), progress)
