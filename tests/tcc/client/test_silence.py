"""What the clients conclude from each reply, and from none. A recorder plays the coordinator."""

import asyncio
import pickle

import pytest

from tcc import Aborted, AsyncClient, Branch, OutcomeUnknown, RequestError
from tcc.client import NoAnswer
from tests.support.ports import free_port
from tests.support.recorder import Answer

SUBMIT = "/v1/transactions"
GET = f"{SUBMIT}/order"
BRANCHES, COMMIT, ABORT = f"{GET}/branches", f"{GET}/commit", f"{GET}/abort"
PLAN = [Branch("card", "http://127.0.0.1/card", {"amount": 20})]
LOST = Answer(drop=True)
TRIED = Answer(200, {"name": "card", "state": "tried", "result": {"held": 1}})


def view(state, status=200, **more):
    reason = {"branch": "card", "code": "refused", "message": "no funds"} if state.startswith("abort") else None
    return Answer(status, {"id": "order", "mode": "tcc", "state": state, "reason": reason, "branches": [], **more})


def problem(status, code):
    return Answer(status, {"code": code, "detail": f"detail of {code}"}, {"Content-Type": "application/problem+json"})


@pytest.fixture
def client(connect, recorder):
    return connect(recorder.url, fake_clock=True, retry_for=3)


@pytest.mark.parametrize(
    "silence",
    [
        LOST,
        problem(503, "unavailable"),
        Answer(503, b"Service Unavailable"),
        Answer(502, b"<html>"),
        Answer(429, b""),
        Answer(200, b"<html>Please sign in"),
        Answer(200, b""),
        Answer(200, {"ok": True}),
        Answer(409, b"Conflict"),
        view("committed", id="another"),
        Answer(200, b'{"id": "ord', {"Content-Length": 100, "Connection": "close"}),
    ],
)
def test_the_same_request_is_repeated_until_it_is_answered(client, recorder, silence):
    recorder.script(SUBMIT, silence, silence, view("committed", a_newer_field=1))
    assert client.run(PLAN, id="order").committed
    assert [call.body for call in recorder.calls()] == [recorder.calls()[0].body] * 3


def test_an_id_is_chosen_before_the_first_send_and_named_when_giving_up(client, recorder):
    recorder.script(SUBMIT, LOST)
    with pytest.raises(OutcomeUnknown) as unknown:
        client.run(PLAN)
    assert {call.json["id"] for call in recorder.calls()} == {unknown.value.id}
    assert sum(client.slept) == pytest.approx(3)


def test_retry_after_is_honoured(client, recorder):
    recorder.script(SUBMIT, Answer(503, headers={"Retry-After": "2"}), view("committed"))
    client.run(PLAN, id="order")
    assert 2 <= sum(client.slept) < 2.1


def test_running_is_followed_to_the_decision_however_long_it_takes(client, recorder):
    recorder.script(SUBMIT, view("running", 202))
    recorder.script(GET, *[view("running"), LOST] * 15, view("aborting"))
    with pytest.raises(Aborted, match="transaction order aborted: card: no funds") as aborted:
        client.run(PLAN, id="order")
    assert pickle.loads(pickle.dumps(aborted.value)).reason.code == "refused"


def test_wait_limits_the_whole_call(client, recorder):
    recorder.script(SUBMIT, view("running", 202))
    recorder.script(GET, view("running"))
    with pytest.raises(OutcomeUnknown, match="still running"):
        client.run(PLAN, id="order", wait=1)
    assert client.wait("order", timeout=1).state == "running"
    assert sum(client.slept) == pytest.approx(2)


def test_a_rejected_first_send_changed_nothing(client, recorder):
    recorder.script(SUBMIT, problem(401, "unauthorized"))
    with pytest.raises(RequestError) as error:
        client.run(PLAN)
    assert (error.value.status, error.value.code, len(recorder.calls())) == (401, "unauthorized", 1)


@pytest.mark.parametrize("first", [LOST, Answer(503), view("running", 202)])
@pytest.mark.parametrize("rejection", [problem(401, "unauthorized"), problem(400, "invalid"), Answer(404, b"<html>")])
def test_a_rejection_says_nothing_about_an_earlier_send(client, recorder, first, rejection):
    recorder.script(SUBMIT, first, rejection)
    recorder.script(GET, rejection)
    with pytest.raises(OutcomeUnknown, match="an earlier request may have been accepted"):
        client.run(PLAN, id="order")


def test_verdicts_on_the_stored_transaction_hold_after_a_lost_reply(client, recorder):
    recorder.script(SUBMIT, LOST, problem(422, "id_reused"))
    recorder.script(ABORT, LOST, problem(409, "already_committed"))
    with pytest.raises(RequestError, match="id_reused"):
        client.run(PLAN, id="order")
    with pytest.raises(RequestError, match="already_committed"):
        client.abort("order")


def test_a_refused_connection_is_known_not_to_have_sent(connect, recorder):
    recorder.script("/lost", LOST)
    for url, sent in [(f"http://127.0.0.1:{free_port()}", False), (recorder.url, True)]:
        with pytest.raises(NoAnswer, match=url) as silence:
            connect(url, retry_for=0).request("POST", "/lost", {})
        assert silence.value.sent is sent


def test_a_reply_that_never_comes_is_given_up(connect, recorder):
    recorder.hold("/slow")
    with pytest.raises(NoAnswer) as silence:
        connect(recorder.url).exchange("POST", "/slow", b"{}", 0.05)
    assert silence.value.sent


def test_list_reads_pages_up_to_the_limit(client, recorder):
    page = [view("running").body] * 100
    recorder.script(SUBMIT, *(Answer(200, {"transactions": items, "next": "a&b"}) for items in (page, page[:20])))
    assert len(client.list(stuck=True, limit=120)) == 120
    assert [call.query for call in recorder.calls()] == ["stuck=true&limit=100", "stuck=true&limit=20&cursor=a%26b"]


def test_a_branch_is_asked_for_again_while_its_try_runs(client, recorder):
    recorder.script(BRANCHES, Answer(202, {"name": "card", "state": "trying"}), LOST, TRIED)
    assert client.add_branch("order", PLAN[0], parent="shop", run="r1").result == {"held": 1}
    assert {(call.json["parent"], call.json["run"]) for call in recorder.calls()} == {("shop", "r1")}


class TestBlock:
    @pytest.fixture(autouse=True)
    def _open(self, recorder):
        recorder.script(SUBMIT, view("running", 201))
        recorder.script(ABORT, view("aborted"))
        recorder.script(COMMIT, view("committed"))

    def test_an_undeliverable_abort_does_not_hide_the_exception(self, client, recorder):
        recorder.script(ABORT, LOST)
        with pytest.raises(KeyError) as error, client.transaction("order"):
            raise KeyError("card 4111")
        assert "its timeout will abort it" in error.value.__notes__[0]
        assert COMMIT not in recorder.paths()
        assert recorder.calls(ABORT)[0].json["message"] == "the caller raised KeyError"

    def test_a_swallowed_try_of_unknown_fate_is_not_committed(self, client, recorder):
        recorder.script(BRANCHES, LOST)
        with pytest.raises(Aborted), client.transaction("order") as tx, pytest.raises(OutcomeUnknown):
            tx.try_("card", "http://127.0.0.1/card")
        assert COMMIT not in recorder.paths()

    def test_a_try_of_unknown_fate_may_be_repeated(self, client, recorder):
        recorder.script(BRANCHES, LOST)
        with client.transaction("order") as tx:
            with pytest.raises(OutcomeUnknown):
                tx.try_("card", "http://127.0.0.1/card")
            recorder.script(BRANCHES, TRIED)
            tx.try_("card", "http://127.0.0.1/card")
        assert tx.transaction.committed

    def test_an_unknown_try_becomes_aborted_once_the_abort_is_heard(self, client, recorder):
        recorder.script(BRANCHES, LOST)
        with pytest.raises(Aborted), client.transaction("order") as tx:
            tx.try_("card", "http://127.0.0.1/card")

    def test_an_unanswered_commit_is_unknown_and_is_not_followed_by_an_abort(self, client, recorder):
        recorder.script(COMMIT, LOST)
        with pytest.raises(OutcomeUnknown), client.transaction("order"):
            pass
        assert ABORT not in recorder.paths()

    def test_the_abort_of_another_transaction_aborts_this_one(self, client, recorder):
        with pytest.raises(Aborted) as aborted, client.transaction("order"):
            recorder.script(SUBMIT, view("aborted", 409, id="inner"))
            client.run(PLAN, id="inner")
        assert (aborted.value.id, recorder.paths()[-1]) == ("inner", ABORT)

    def test_a_cancelled_task_aborts_and_stays_cancelled(self, recorder):
        recorder.hold(BRANCHES)

        async def order(client):
            async with client.transaction("order") as tx:
                await tx.try_("card", "http://127.0.0.1/card")

        async def cancel_during_the_try():
            async with AsyncClient(recorder.url) as client:
                task = asyncio.create_task(order(client))
                await asyncio.to_thread(recorder.wait_for, BRANCHES)
                task.cancel()
                await asyncio.wait([task])
                return task.cancelled()

        assert asyncio.run(cancel_during_the_try())
        assert recorder.paths() == [SUBMIT, BRANCHES, ABORT]
