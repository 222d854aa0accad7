"""Brings the comparison's evidence to a record that waits for proof. Its holds are settled as lost ones are."""

from coordinator import addresses
from coordinator.core.adoption import UNREACHED_BRANCH
from coordinator.core.commands import AskAlso, Command, Resolve
from coordinator.engine.engine import Engine
from coordinator.service.reconcile.findings import Evidence, Finding
from coordinator.service.reconcile.judge import BY_HAND, EVIDENCE_SHOWN, NO_OTHERS, Books, unasked_branch
from tcc.errors import RequestError
from tcc.protocol import format_time

_NOT_FOUND = "no participant that was asked has a branch of it"


async def report_or_settle(engine: Engine, books: Books, apply: bool, no_others: bool) -> Finding | None:
    finding = _finding(books, no_others)
    command: Command | None = None
    if books.seen:
        command = AskAlso(sorted({one.url for one in books.seen.values()}))
    elif finding and finding.action:
        command = Resolve(UNREACHED_BRANCH, f"reconcile: {_NOT_FOUND}, and there are no others")
    if apply and command:
        try:
            await engine.request(books.id, lambda _: None, event=command)
        except RequestError as error:
            if error.status >= 500:
                raise
            return None  # It has just gone on by itself.
        if finding and finding.action:
            finding.status = "settling"
    return finding


def _finding(books: Books, no_others: bool) -> Finding | None:
    """Returns None if it has or had holds, since their finding says what happens."""
    stored, seen = books.stored, list(books.seen.values())
    if stored is None or books.settlements or any(one.row.is_hold for one in seen):
        return None
    evidence = [Evidence(addresses.public_url(url), row.branch, row.state) for url, row in seen[:EVIDENCE_SHOWN]]
    started_at = format_time(stored.created_at)
    finding = Finding("undecided", "person", books.id, books.run, started_at, stored.state.value, evidence, "")
    if proof := books.in_state("confirmed") or seen:
        finding.reason = f"the store has lost its outcome, and {proof[0].row.branch!r} was {proof[0].row.state}"
        finding.action = "commit" if proof[0].row.state == "confirmed" else "abort"
    elif unasked := unasked_branch(books):
        finding.reason = unasked
    elif not no_others:
        finding.reason = f"{_NOT_FOUND}, but it may have committed at another; {NO_OTHERS}"
    elif stored.created_at * 1000 < books.horizon_ms:
        finding.reason = f"{_NOT_FOUND}, but one has purged the rows of that time; {BY_HAND}"
    else:
        finding.reason, finding.action = _NOT_FOUND, "abort"
    finding.status = "provable" if finding.action else "person"
    return finding
