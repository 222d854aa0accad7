"""When a call's effect is unknown, the transaction finds out or gets stuck. It never guesses."""

import threading
from dataclasses import replace

import pytest

from coordinator import Coordinator
from tcc import Aborted, Branch, RequestError, Step
from tests.support.api import QUICK
from tests.support.processes import wait_until
from tests.support.recorder import Answer

PAGE = b"<!DOCTYPE html><html><body>Back soon</body></html>"
HTML = {"Content-Type": "text/html; charset=utf-8"}


@pytest.fixture
def coordinator():
    with Coordinator("sqlite://", secret="s" * 32) as coordinator:
        yield coordinator


@pytest.fixture
def step(recorder):
    return lambda name, **options: Step(name, f"{recorder.url}/{name}", **options)


@pytest.fixture
def stuck(coordinator):
    """Submits the work, and gives its id and the error of the named branch once that is stuck."""

    def stuck(parts, name, **options):
        id = coordinator.submit(parts, retry=QUICK, **options).id
        wait_until(lambda: coordinator.get(id).stuck, "the transaction to be stuck", 20)
        return id, coordinator.get(id).branches[name].last_error

    return stuck


def ending(coordinator, id):
    return coordinator.wait(id, 20).state


def receipt(call):
    return Answer(headers={"TCC-Receipt": call.headers["Idempotency-Key"]})


class TestStepThatCannotBeUndone:
    @pytest.mark.parametrize("silence", [Answer(drop=True), Answer(504), Answer(500)])
    def test_is_asked_until_it_answers(self, coordinator, recorder, step, silence):
        recorder.script("/payout/action", *[silence] * 5, 200)

        assert coordinator.saga([step("debit"), step("payout", compensate=None)], retry=QUICK).committed
        assert not recorder.calls("/debit/compensate")

    @pytest.mark.parametrize(("answer", "state"), [({"result": 1}, "committed"), ({"refused": "no"}, "aborted")])
    def test_is_stuck_while_silent_and_a_person_can_answer_for_it(
        self, coordinator, recorder, step, stuck, answer, state
    ):
        recorder.script("/payout/action", 504)
        # With no further call, since one that is in flight would leave a refusal in doubt.
        payout = step("payout", compensate=None, retry={"stuck_after": 1, "interval": 60})

        id, error = stuck([step("debit"), payout], "payout")

        assert "`complete`" in error
        with pytest.raises(RequestError, match="may have taken effect"):
            coordinator.abort(id)
        coordinator.complete(id, "payout", **answer)
        assert (ending(coordinator, id), len(recorder.calls("/debit/compensate"))) == (state, state == "aborted")

    @pytest.mark.parametrize("whose", ["saga", "step"])
    def test_outlasts_a_timeout_visibly(self, coordinator, recorder, step, stuck, whose):
        release, limit = recorder.hold("/payout/action"), {"timeout": 1}
        payout = step("payout", compensate=None, **(limit if whose == "step" else {}))

        id, error = stuck([step("debit"), payout], "payout", **(limit if whose == "saga" else {}))
        release.set()

        assert "cannot be undone" in error
        assert (ending(coordinator, id), recorder.calls("/debit/compensate")) == ("committed", [])

    def test_keeps_a_refusal_beside_it_from_refunding(self, coordinator, recorder, step, stuck):
        recorder.script("/payout/action", Answer(delay=0.1))
        recorder.script("/book/action", 409, 409, 200)
        steps = [step("debit"), step("payout", compensate=None), step("book", after=["debit"])]

        id, error = stuck(steps, "book")

        assert "'payout' is done" in error
        while not coordinator.get(id).finished:
            coordinator.retry(id, "book", force=True)
        assert (ending(coordinator, id), recorder.calls("/debit/compensate")) == ("committed", [])

    def test_keeps_an_outage_after_it_from_refunding(self, coordinator, recorder, step):
        recorder.script("/mail/action", *[503] * 5, 200)
        steps = [step("debit"), step("payout", compensate=None), step("mail", compensate=None, harmless=True)]

        assert coordinator.saga(steps, retry=QUICK).committed

    def test_holds_up_an_abort_by_request_until_it_is_reversed(self, coordinator, recorder, step, stuck):
        recorder.script("/mail/action", 409)
        id, _ = stuck([step("debit"), step("payout", compensate=None), step("mail", compensate=None)], "mail")

        aborting = coordinator.abort(id)

        assert (aborting.state, aborting.stuck, recorder.calls("/debit/compensate")) == ("aborting", True, [])
        with pytest.raises(RequestError, match="no call"):
            coordinator.retry(id, "payout", force=True)
        coordinator.resolve(id, "payout", "recalled at the bank")
        assert (ending(coordinator, id), len(recorder.calls("/debit/compensate"))) == ("aborted", 1)

    @pytest.mark.parametrize("how", ["harmless", "never reached", "refused"])
    def test_is_given_up_when_no_effect_can_matter(self, coordinator, recorder, step, how):
        recorder.script("/mail/action", 409 if how == "refused" else 504)
        url = "http://127.0.0.1:1" if how == "never reached" else f"{recorder.url}/mail"

        with pytest.raises(Aborted) as caught:
            coordinator.saga([step("debit"), Step("mail", url, compensate=None, harmless=how == "harmless")])

        assert (ending(coordinator, caught.value.id), len(recorder.calls("/debit/compensate"))) == ("aborted", 1)

    def test_refusal_of_its_repeat_settles_nothing_at_a_foreign_api(self, recorder, step, stuck):
        recorder.script("/payouts", 500, 409)
        payout = Step("payout", action={"url": f"{recorder.url}/payouts"}, compensate=None, idempotent=True)

        stuck([step("debit"), payout], "payout")

        assert not recorder.calls("/debit/compensate")

    def test_holds_up_a_timeout_in_the_middle_of_a_saga(self, recorder, step, stuck):
        recorder.script("/payout/action", 500)
        payout = step("payout", compensate=None, timeout=0.5, retry={"stuck_after": 1000, "interval": 5})

        _, error = stuck([step("debit"), payout, step("book")], "payout")

        assert (error.partition(":")[0], recorder.calls("/debit/compensate")) == ("in doubt", [])

    def test_is_settled_in_tcc_too(self, coordinator, recorder, stuck):
        recorder.script("/payout/try", 504)
        payout = {"name": "payout", "url": f"{recorder.url}/payout", "confirm": None, "cancel": None}

        id, _ = stuck([Branch("debit", f"{recorder.url}/debit"), payout], "payout")
        coordinator.complete(id, "payout", "paid")

        assert ending(coordinator, id) == "committed"


class TestForeignCall:
    @pytest.fixture
    def saga(self, recorder, step):
        def saga(refund=None, **options):
            refund = {"url": f"{recorder.url}/refunds"} | (refund or {})
            return [Step("card", action={"url": f"{recorder.url}/charges"}, compensate=refund, **options), step("ship")]

        recorder.script("/ship/action", 409)
        return saga

    @pytest.mark.parametrize("silence", [Answer(504), Answer(500), Answer(202), Answer(drop=True), Answer(200, PAGE)])
    def test_refund_that_may_have_happened_is_not_repeated(self, coordinator, recorder, saga, stuck, silence):
        recorder.script("/refunds", silence, 200)

        id, error = stuck(saga(), "card")
        coordinator.retry(id)
        coordinator.resolve(id, "card", "the provider lists the refund")

        assert error.startswith("in doubt: ") and "`force`" in error
        assert (ending(coordinator, id), len(recorder.calls("/refunds"))) == ("aborted", 1)

    def test_person_can_have_it_sent_again(self, coordinator, recorder, saga, stuck):
        recorder.script("/refunds", 504, 200)
        id, _ = stuck(saga(), "card")

        coordinator.retry(id, "card", force=True)

        assert (ending(coordinator, id), len(recorder.calls("/refunds"))) == ("aborted", 2)

    @pytest.mark.parametrize(
        ("refund", "options", "status"),
        [
            ({"idempotent": True}, {}, 504),
            ({}, {"idempotent": True}, 504),
            ({"method": "PUT"}, {}, 504),
            ({"method": "DELETE"}, {}, 504),
            ({}, {}, 429),
            ({}, {}, 401),
        ],
    )
    def test_is_repeated_when_that_is_safe(self, coordinator, recorder, saga, refund, options, status):
        recorder.script("/refunds", status, status, 200)

        assert ending(coordinator, coordinator.submit(saga(refund, **options), retry=QUICK).id) == "aborted"
        assert len(recorder.calls("/refunds")) == 3

    def test_operation_can_deny_what_its_branch_promises(self, recorder, saga, stuck):
        recorder.script("/refunds", 504)

        stuck(saga({"idempotent": False}, idempotent=True), "card")

        assert len(recorder.calls("/refunds")) == 1

    def test_plain_url_after_a_foreign_action_is_foreign_too(self, recorder, saga, stuck):
        recorder.script("/refunds", 504)
        card, ship = saga()

        stuck([replace(card, compensate=f"{recorder.url}/refunds"), ship], "card")

        assert [call.headers["TCC-Signature"] for call in recorder.calls("/refunds")] == [None]

    def test_pending_charge_is_not_refunded(self, recorder, saga, stuck):
        recorder.script("/charges", 202)

        stuck(saga(), "card")

        assert recorder.paths() == ["/charges"]

    def test_charge_that_is_turned_away_is_in_no_doubt(self, coordinator, recorder, saga):
        recorder.script("/charges", 401)

        assert ending(coordinator, coordinator.submit(saga(), retry=QUICK).id) == "aborted"
        assert recorder.paths() == ["/charges"] * 3

    def test_capture_is_not_repeated(self, recorder, stuck):
        recorder.script("/captures", 504)

        stuck([Branch("card", f"{recorder.url}/card", confirm={"url": f"{recorder.url}/captures"})], "card")

        assert len(recorder.calls("/captures")) == 1

    def test_refund_in_an_undo_is_not_repeated(self, coordinator, recorder, saga):
        recorder.script("/refunds", 504)

        undo = coordinator.undo(coordinator.saga(saga()[:1], retry=QUICK).id)

        assert (undo.stuck, undo.branches["card"].next_attempt_at) == (True, None)

    @pytest.mark.parametrize(("answer", "refunds"), [({"result": {}}, 1), ({"refused": "not listed"}, 0)])
    def test_charge_in_doubt_is_not_refunded_blindly(self, coordinator, recorder, saga, stuck, answer, refunds):
        recorder.script("/charges", 504)
        id, error = stuck(saga(), "card")
        assert ("never taken" in error, recorder.calls("/refunds")) == (True, [])

        coordinator.complete(id, "card", **answer)

        assert (ending(coordinator, id), len(recorder.calls("/refunds"))) == ("aborted", refunds)

    @pytest.mark.parametrize(("options", "charges"), [({"idempotent": True}, 5), ({"undo_unfinished": True}, 1)])
    def test_charge_in_doubt_is_replayed_or_undone_if_declared_safe(
        self, coordinator, recorder, saga, options, charges
    ):
        recorder.script("/charges", *[504] * 4, 200)

        assert ending(coordinator, coordinator.submit(saga(**options), retry=QUICK).id) == "aborted"
        assert recorder.paths() == ["/charges"] * charges + ["/refunds"]

    def test_refund_does_not_follow_a_refusal_by_our_own_participant(self, coordinator, recorder, step):
        recorder.script("/card/action", 409)

        id = coordinator.submit([step("card", compensate={"url": f"{recorder.url}/refunds"})]).id

        assert (ending(coordinator, id), recorder.paths()) == ("aborted", ["/card/action"])

    def test_carries_no_signature(self, coordinator, recorder, saga):
        ending(coordinator, coordinator.submit(saga()).id)

        signed = {call.path for call in recorder.calls() if "TCC-Signature" in call.headers}
        assert (signed, len(recorder.calls())) == ({"/ship/action", "/ship/compensate"}, 4)


class TestReplyFromSomethingElse:
    @pytest.mark.parametrize(
        "page",
        [
            Answer(200, PAGE, HTML),
            Answer(200, PAGE),
            Answer(200, b"\xef\xbb\xbf<!-- cached -->\n<HTML lang=en>"),
            Answer(201, b"Please <a href=/login>sign in</a>", HTML),
        ],
    )
    def test_web_page_is_no_confirm(self, coordinator, recorder, stuck, page):
        recorder.script("/a/confirm", page)

        id, error = stuck([Branch("a", f"{recorder.url}/a")], "a")

        assert ("web page" in error, coordinator.get(id).state) == (True, "committing")

    @pytest.mark.parametrize(
        "answer",
        [Answer(200, b"ok", HTML), Answer(200, b"", HTML), Answer(200, b'"<html>"'), Answer(200, b"<ok/>")],
    )
    def test_other_bodies_are_a_success(self, coordinator, recorder, answer):
        recorder.default = answer

        assert coordinator.run([Branch("a", f"{recorder.url}/a")]).state == "committed"

    @pytest.mark.parametrize("status", [200, 202])
    def test_success_needs_a_receipt_once_the_branch_gave_one(self, coordinator, recorder, stuck, status):
        recorder.script("/a/try", receipt)
        recorder.script("/a/confirm", status)

        id, error = stuck([Branch("a", f"{recorder.url}/a")], "a")
        recorder.script("/a/confirm", receipt)

        assert ("no TCC-Receipt" in error, ending(coordinator, id)) == (True, "committed")

    @pytest.mark.parametrize("status", [200, 409])
    def test_reply_to_another_call_decides_nothing(self, coordinator, recorder, status):
        recorder.script("/a/try", Answer(status, headers={"TCC-Receipt": "0" * 32}), receipt)
        recorder.script("/a/confirm", receipt)

        assert coordinator.run([Branch("a", f"{recorder.url}/a")], retry=QUICK).state == "committed"
        assert len(recorder.calls("/a/try")) == 2

    def test_undo_remembers_the_receipts(self, coordinator, recorder, step):
        recorder.script("/a/action", receipt)

        undo = coordinator.undo(coordinator.saga([step("a")]).id)

        assert "no TCC-Receipt" in undo.branches["a"].last_error


def test_compensation_says_whether_its_action_was_heard(coordinator, recorder, step):
    recorder.script("/b/action", 409)

    ending(coordinator, coordinator.submit([step("a"), step("b")]).id)

    heard = {call.path: call.headers["TCC-Heard"] for call in recorder.calls()}
    assert heard == {"/a/action": None, "/b/action": None, "/b/compensate": None, "/a/compensate": "done"}


def test_cancel_at_another_address_does_not_overtake_its_try(coordinator, recorder):
    recorder.script("/a/try", lambda _: (recorder.wait_for("/c/cancel"), 200)[1])
    recorder.script("/c/try", lambda _: (recorder.wait_for("/a/try"), 409)[1])
    branches = [Branch("a", f"{recorder.url}/a", cancel=f"{recorder.url}/b/cancel"), Branch("c", f"{recorder.url}/c")]

    ending(coordinator, coordinator.submit(branches).id)

    assert [call.headers["TCC-Heard"] for call in recorder.calls("/b/cancel")] == ["done"]


@pytest.mark.parametrize(("host", "status"), [("localhost", 504), ("127.0.0.1", 500)])
def test_compensation_elsewhere_waits_for_the_answer_of_its_action(coordinator, recorder, step, host, status):
    recorder.script("/a/action", *[status] * 4, 200)
    elsewhere = recorder.url.replace("127.0.0.1", host)

    ending(coordinator, coordinator.submit([step("a", compensate=f"{elsewhere}/refund")], retry=QUICK).id)

    assert [call.headers["TCC-Heard"] for call in recorder.calls("/refund")] == ["done"]


def test_earlier_run_is_the_reason_whichever_branch_refused_first(coordinator, recorder):
    answered = threading.Event()
    recorder.script("/a/try", lambda _: (recorder.wait_for("/b/try"), 409)[1])
    recorder.script("/a/cancel", Answer(hold=answered))
    recorder.script("/b/try", lambda _: (recorder.wait_for("/a/cancel"), Answer(409, {"code": "already_ran"}))[1])

    id = coordinator.submit([Branch(name, f"{recorder.url}/{name}") for name in "ab"]).id

    wait_until(lambda: (reason := coordinator.get(id).reason) and reason.code == "already_ran", timeout=20)
    answered.set()
