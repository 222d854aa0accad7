"""Answers the coordinator's two questions from the barrier's rows. Nothing here writes, or runs a handler."""

import re
from collections.abc import Iterable, Mapping

import msgspec

from tcc import protocol, questions
from tcc.barrier import Backend, Hold
from tcc.barrier.rules import Row, read_notes
from tcc.errors import RequestError
from tcc.participant import wire
from tcc.questions import Answer, BarrierRow, HoldsQuestion, RowsQuestion

PAGE_BYTES = protocol.MAX_REPLY_BYTES - 2048  # The rest of the reply has room.

_CURSOR = re.compile(rf"(-?[0-9]{{1,15}}){f' ({protocol.NAME_PATTERN})' * 3}")

Question = RowsQuestion | HoldsQuestion


def read_question(name: str, headers: Mapping[str, str], body: bytes) -> Question:
    """Check a request that reached the route `name`. Raises `RequestError`."""
    wire.require_operation(name, headers)
    try:
        question: Question = msgspec.json.decode(body, type=RowsQuestion if name == questions.ROWS else HoldsQuestion)
    except (ValueError, RecursionError) as error:
        raise RequestError(400, "invalid_json", str(error), "body") from None
    if question.after is not None and not _CURSOR.fullmatch(question.after):
        raise RequestError(400, "invalid_json", "must be the `next` of an earlier answer", "after")
    return question


def answer(backend: Backend, participant: str, question: Question) -> wire.CallReply:
    after = _read_cursor(question.after)
    if isinstance(question, HoldsQuestion):
        holds = backend.holds(participant, questions.MAX_PAGE_ROWS, after, question.finished)
        page = _page(map(_described, holds), may_have_more=len(holds) == questions.MAX_PAGE_ROWS)
    else:
        runs = {(one.transaction_id, one.run) for one in question.runs}
        found = backend.rows_of(participant, sorted({id for id, _ in runs})) if runs else []
        wanted = sorted(one for one in found if one[0][1:3] in runs and (after is None or one[0][:4] > after[:4]))
        page = _page((_detailed(hold, row, question.results) for hold, row in wanted), may_have_more=False)
        page.horizon_ms = backend.horizon(participant)  # After the rows: a purge moves it before it deletes.
    return wire.done(msgspec.json.encode(page), ())


def _page(rows: Iterable[BarrierRow], may_have_more: bool) -> Answer:
    """Take as many rows as fit in a reply."""
    page: list[BarrierRow] = []
    room = PAGE_BYTES
    for row in rows:
        room -= len(msgspec.json.encode(row)) + 1
        if room < 0 and page:
            may_have_more = True
            break
        if room < 0:
            row.result = msgspec.UNSET
        page.append(row)
    if not may_have_more:
        return Answer(page, None)
    last = page[-1]
    return Answer(page, f"{last.started_ms} {last.transaction_id} {last.run} {last.branch}")


def _described(hold: Hold) -> BarrierRow:
    started_ms, id, run, branch, state, is_saga = hold
    return BarrierRow(id, run, branch, state, int(started_ms), bool(is_saga))  # type: ignore[arg-type]


def _detailed(hold: Hold, row: Row, with_result: bool) -> BarrierRow:
    described = _described(hold)
    described.children, _, payload = read_notes(row)
    described.has_payload = payload is not None
    if with_result and row.state in ("tried", "confirmed"):
        described.result = msgspec.Raw(row.result or "null")
    return described


def _read_cursor(text: str | None) -> Hold | None:
    if text is None:
        return None
    started_ms, id, run, branch = text.split()
    return Hold(int(started_ms), id, run, branch, "")
