"""Every backend answers the two questions, and can end a hold with the payload that it kept."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest
from sqlalchemy import create_engine, event
from sqlalchemy.ext.asyncio import create_async_engine

from tcc import Participant, Pending, protocol, questions
from tcc.participant import questions as answering
from tests.support.databases import new_database
from tests.support.ledger import Ledger, headers_for
from tests.support.races import PATIENCE, Pause, raising

KEPT = {"TCC-Body": "kept"}
PAYLOAD = '{"amount": 19.90, "to": "Zoë, ~ 🙂,,"}'.encode()


@pytest.fixture
def sqlite(tmp_path):
    return create_engine(f"sqlite:///{tmp_path}/stock.db")


def ask(ledger, name, **question):
    answer = ledger.call(name, "question", json.dumps(question).encode())
    assert answer.status == 200, answer
    return answer.json


def all_pages(ledger, name, **question):
    pages = [ask(ledger, name, **question)]
    while pages[-1]["next"]:
        pages.append(ask(ledger, name, **question, after=pages[-1]["next"]))
    return [[(row["branch"], row["state"]) for row in page["rows"]] for page in pages]


def test_the_questions_show_every_state_in_pages_and_change_nothing(new_ledger, ledger, id, monkeypatch):
    histories = {"a": ["try"], "b": ["try", "confirm"], "c": ["try", "cancel"], "d": ["cancel"], "e": ["action"]}
    for age, (branch, operations) in enumerate(histories.items()):
        for operation in operations:
            ledger.call(operation, id, branch=branch, age_days=5 - age)
    ledger.call("cancel", id, branch="f", run="run-2")
    new_ledger("other").call("try", id, branch="g")
    effects, runs = ledger.effects(id), [{"transaction_id": id, "run": "run-1"}]
    states = [("a", "tried"), ("b", "confirmed"), ("c", "cancelled"), ("d", "cancelled"), ("e", "tried")]
    assert all_pages(ledger, "@rows", runs=runs) == [states]
    assert all_pages(ledger, "@holds") == [states[:1]]
    monkeypatch.setattr(questions, "MAX_PAGE_ROWS", 4)
    assert all_pages(ledger, "@holds", finished=True) == [states[:4], [states[4], ("f", "cancelled")]]
    rows = ask(ledger, "@rows", runs=runs, results=True)["rows"]
    assert [("result" in row, "has_payload" in row, "is_saga" in row) for row in rows] == [
        (True, True, False),
        (True, False, False),
        *[(False, False, False)] * 2,
        (True, False, True),
    ]
    monkeypatch.setattr(answering, "PAGE_BYTES", 100)
    assert all_pages(ledger, "@rows", runs=runs) == [[state] for state in states]
    assert "result" not in ask(ledger, "@rows", runs=runs, results=True)["rows"][0]
    assert ledger.effects(id) == effects
    ledger.purge(timedelta(0))
    answer = ask(ledger, "@rows", runs=runs)
    assert (len(answer["rows"]), answer["next"], answer["horizon_ms"] > rows[-1]["started_ms"]) == (1, None, True)


def states_during(ledger, id, operation, **identity):
    """What both questions show while the operation's handler is inside its transaction."""
    pause = ledger.hooks[operation] = Pause()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(ledger.call, operation, id, **identity)
        try:
            assert pause.reached.wait(PATIENCE)
            rows = all_pages(ledger, "@rows", runs=[{"transaction_id": id, "run": "run-1"}])
            assert all_pages(ledger, "@holds") == rows
        finally:
            pause.resume.set()
        assert call.result().status == 200
    return rows[0]


def test_a_question_waits_for_no_handler_and_sees_only_what_is_committed(new_ledger, id, monkeypatch):
    """The try may be a parent, which waits for a coordinator that waits for the answer."""
    monkeypatch.setattr("tcc.barrier.backend.MAX_THREADS", 1)
    ledger = new_ledger(f"stock-{id}")
    assert states_during(ledger, id, "try") == []
    assert states_during(ledger, id, "confirm") == [("stock", "tried")]


def test_a_question_takes_no_lock_on_an_engine_that_begins_with_one(sqlite, id):
    event.listen(sqlite, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    assert states_during(Ledger(sqlite), id, "try") == []


@pytest.mark.parametrize("level", ["SERIALIZABLE", "READ UNCOMMITTED"])
def test_a_question_ignores_the_isolation_level_of_a_mysql_engine(request, level, id):
    engine = create_engine(new_database(request, "mariadb", None), isolation_level=level)
    assert states_during(Ledger(engine), id, "try") == []
    engine.dispose()


def test_a_hold_is_ended_with_the_kept_payload_which_is_then_dropped(new_ledger, id):
    ledger, seen = new_ledger(f"stock-{id}", external_effects=True), []
    ledger.call("try", id, PAYLOAD, branch="tried")
    pending = raising(Pending(allow_repeats=True))
    ledger.hooks = {"try": raising(RuntimeError()), "action": pending, "confirm": pending}
    ledger.call("try", id, PAYLOAD, branch="failed")
    ledger.call("action", id, PAYLOAD, branch="pending")
    assert ledger.call("confirm", id, branch="tried", extra=KEPT).status == 202
    endings = {"tried": "confirm", "failed": "cancel", "pending": "compensate"}
    ledger.hooks = dict.fromkeys(endings.values(), lambda session, branch: seen.append(branch.payload))
    for branch, operation in [*endings.items()] * 2:
        assert ledger.call(operation, id, branch=branch, extra=KEPT).status == 200
    assert seen == [{"amount": Decimal("19.90"), "to": "Zoë, ~ 🙂,,"}] * 3
    assert [row.children for _, row in ledger.run(ledger.backend.rows_of, f"stock-{id}", [id])] == [None] * 3
    ledger.hooks = {}
    ledger.call("action", id, PAYLOAD, branch="done")
    assert ledger.call("compensate", id, branch="done", extra=KEPT).refusal == "no_payload"


def test_holds_reads_on_past_a_page(sqlite, monkeypatch):
    monkeypatch.setattr("tcc.participant.core.MAX_PAGE_ROWS", 2)
    ledger = Ledger(sqlite)
    for id in "abcde":
        ledger.call("try", id)
    ledger.call("cancel", "b")
    assert [hold.transaction_id for hold in ledger.participant.holds()] == list("acde")


def test_an_async_participant_says_how_its_holds_are_read():
    participant = Participant("p", create_async_engine("sqlite+aiosqlite://"))
    with pytest.raises(TypeError, match=r"async for hold in participant\.holds_async"):
        next(participant.holds())


def test_questions_are_signed_and_checked(sqlite):
    participant = Ledger(sqlite, secret="s" * 32).participant

    def status(route, operation, body, secret="s" * 32):
        headers = headers_for(operation, "question")
        return participant.handle(route, headers | {"TCC-Signature": protocol.sign(secret, headers, body)}, body).status

    assert status("@holds", "@holds", b"{}") == 200
    assert status("@holds", "@holds", b"{}", secret="other") == 401
    assert status("@holds", "try", b"{}") == 400
    for body in (b"", b"\xff", b"[]", b'{"after": "x"}', b'{"after": "1e99 a b c"}', b'{"finished": 1}'):
        assert status("@holds", "@holds", body) == 400
    assert status("@rows", "@rows", b'{"runs": [{"transaction_id": "a b", "run": "c"}]}') == 400


def test_allow_anyone_does_not_open_the_list_of_holds(sqlite):
    participant, headers = Ledger(sqlite, allow_anyone=True).participant, headers_for("@holds", "question")
    assert participant.handle("@holds", headers, b"{}", peer="192.0.2.1").status == 403
    assert participant.handle("@holds", headers, b"{}", peer="127.0.0.1").status == 200
