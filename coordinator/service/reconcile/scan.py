"""The comparison, page by page: first each participant's rows against the store, then the store against the rows."""

import asyncio
import math
from collections import defaultdict

import msgspec
from msgspec import Struct

from coordinator import addresses
from coordinator.core import inquiry
from coordinator.core.model import Branch, Transaction
from coordinator.core.transitions import State
from coordinator.engine.engine import Engine
from coordinator.service import queries
from coordinator.service.access import trail
from coordinator.service.reconcile import asking, books, judge, report, settling, undecided
from coordinator.service.reconcile.findings import Finding, Step
from coordinator.service.reconcile.judge import Circumstances
from coordinator.service.reconcile.report import Report
from coordinator.store import shared_settings
from coordinator.store.values import Cursor, Filter
from tcc.errors import RequestError
from tcc.questions import MAX_RUNS, HoldsQuestion, Run

PAGES_OF_THE_STORE = 5  # In one step.


class Reconcile(Struct):
    urls: list[str]
    apply: bool = False
    no_others: bool = False
    cursor: str | None = None


class _Position(Struct, array_like=True):
    started_at: float
    participant: int = 0  # Past the last one, it is the store's turn.
    after_row: str | None = None
    after_transaction: Cursor | None = None


async def reconcile(engine: Engine, urls: list[str], apply: bool = False, no_others: bool = False) -> Report:
    """Makes a whole comparison, and stores its report. Raises `RequestError` if a participant does not answer."""
    command = Reconcile(urls, apply, no_others)
    whole = _new_report(engine, urls, command)
    while not whole.finished_at:
        page = await step(engine, command)
        whole.add(page, engine.clock.now())
        command.cursor = page.next
    return whole


async def step(engine: Engine, command: Reconcile) -> Step:
    """Compares one page. Nothing but the cursor is needed for the next, so any coordinator can go on."""
    for number, url in enumerate(command.urls):
        engine.dispatcher.check_address(url, f"urls.{number}")
    urls = list(dict.fromkeys(addresses.base_of(addresses.operation_url(url, "try")) for url in command.urls))
    position = _read_cursor(command.cursor) if command.cursor else await _begin(engine, urls, command)
    try:
        if position.participant < len(urls):
            page = await _scan_rows(engine, urls, position, command)
        else:
            page = await _scan_store(engine, urls, position, command)
    except RequestError as error:
        await engine.offload(report.extend, engine.store, position.started_at, error.detail, engine.clock.now())
        raise
    await engine.offload(report.extend, engine.store, position.started_at, page, engine.clock.now())
    return page


async def _begin(engine: Engine, urls: list[str], command: Reconcile) -> _Position:
    new = _new_report(engine, urls, command)
    await engine.offload(report.begin, engine.store, new)
    if command.apply:
        await trail.record(engine, "reconcile", " ".join(new.urls), "with --no-others" if command.no_others else "")
        # A coordinator whose store has just gone back may still have confirms on their way.
        await asyncio.sleep(max(inquiry.calls_end_at(engine.continuity.lost_at) - engine.clock.now(), 0))
    return _Position(new.started_at)


def _new_report(engine: Engine, urls: list[str], command: Reconcile) -> Report:
    shown = [addresses.public_url(url) for url in urls]
    return Report(engine.clock.now(), shown, command.apply, engine.caller.name, command.no_others)


async def _scan_rows(engine: Engine, urls: list[str], position: _Position, command: Reconcile) -> Step:
    url = urls[position.participant]
    answer = await asking.holds_of(engine, url, HoldsQuestion(finished=True, after=position.after_row))
    retention = (await engine.offload(shared_settings.read, engine.store)).retention or math.inf
    purged_before, gap_ended_at = engine.clock.now() - retention, engine.continuity.gap_ended_at
    circumstances = Circumstances(engine.origin, purged_before, gap_ended_at, command.no_others)
    states = await engine.offload(books.states, engine.store, [row.transaction_id for row in answer.rows])
    suspects: defaultdict[Run, set[str]] = defaultdict(set)
    for row in answer.rows:
        if judge.is_suspect(row, states.get((row.transaction_id, row.run)), circumstances):
            suspects[Run(row.transaction_id, row.run)].add(row.branch)
    findings: list[Finding] = []
    for start in range(0, len(suspects), MAX_RUNS):
        found = []
        for run, one in (await _gather_books(engine, urls, list(suspects)[start : start + MAX_RUNS])).items():
            if verdict := judge.judge(one, circumstances):
                # The scan meets a transaction at each of its rows. Only the first that is wrong reports it.
                first = min(verdict.about, key=lambda seen: (urls.index(seen.url), seen.row.branch))
                if first.url == url and first.row.branch in suspects[run]:
                    found.append(settling.report_or_settle(engine, one, verdict, command.apply))
        findings += await asyncio.gather(*found)
    is_last = answer.next in (None, position.after_row)
    following = _Position(position.started_at, position.participant + is_last, None if is_last else answer.next)
    return Step(findings, len(answer.rows), 0, _cursor(following))


async def _gather_books(engine: Engine, urls: list[str], runs: list[Run]) -> dict[Run, judge.Books]:
    found = await engine.offload(books.read, engine.store, runs)
    for url in urls:
        rows, horizon_ms, has_receipt = await asking.rows_of(engine, url, runs)
        for row in rows:
            if one := found.get(Run(row.transaction_id, row.run)):
                one.add(url, row)
                one.with_receipts.update([url] if has_receipt else [])
        for one in found.values():
            one.horizon_ms = max(one.horizon_ms, horizon_ms)
    # An undo that has begun meanwhile explains compensations that the record does not.
    committed = [one.stored for one in found.values() if one.stored and not one.undo]
    undone = await engine.offload(queries.undos, engine.store, committed)
    return {run: one for run, one in found.items() if one.id not in undone}


async def _scan_store(engine: Engine, urls: list[str], position: _Position, command: Reconcile) -> Step:
    page, cursor = Step([], 0, 0, None), position.after_transaction
    for _ in range(PAGES_OF_THE_STORE):
        listed, cursor = await engine.offload(engine.store.page, Filter(), cursor, MAX_RUNS)
        page.transactions += len(listed)
        ids = [one.head.id for one in listed if one.head.state is not State.ABORTED]
        expected = await engine.offload(books.expected_rows, engine.store, ids)
        for url in urls:
            page.findings += await _find_lost(engine, url, expected.get(url, []))
        running = (one.head for one in listed if one.head.mode == "tcc" and one.head.state is State.RUNNING)
        stuck = [Run(head.id, head.run) for head in running if head.stuck]
        page.findings += await _find_undecided(engine, urls, stuck, command)
        if cursor is None:
            return page
    page.next = _cursor(_Position(position.started_at, len(urls), None, cursor))
    return page


async def _find_undecided(engine: Engine, urls: list[str], stuck: list[Run], command: Reconcile) -> list[Finding]:
    found = await _gather_books(engine, urls, stuck) if stuck else {}
    waiting = [one for one in found.values() if one.stored and one.stored.awaits_proof]
    findings = (undecided.report_or_settle(engine, one, command.apply, command.no_others) for one in waiting)
    return [finding for finding in await asyncio.gather(*findings) if finding]


async def _find_lost(engine: Engine, url: str, expected: list[tuple[Transaction, list[Branch]]]) -> list[Finding]:
    if not expected:
        return []
    rows, horizon_ms, _ = await asking.rows_of(engine, url, [Run(one.id, one.run) for one, _ in expected])
    present = {(row.run, row.branch) for row in rows}
    found = (
        judge.lost_hold(one, url, [branch for branch in branches if (one.run, branch.name) not in present], horizon_ms)
        for one, branches in expected
    )
    return [finding for finding in found if finding]


def _cursor(position: _Position) -> str:
    return msgspec.json.encode(position).decode()


def _read_cursor(text: str) -> _Position:
    try:
        position = msgspec.json.decode(text, type=_Position)
        if position.participant >= 0:
            return position
    except ValueError:
        pass
    raise RequestError(400, "invalid", "Must be the `next` of an earlier page.", "cursor")
