"""A card API that cannot be changed: authorize, capture and void, with its own statuses and no barrier."""

from urllib.parse import quote

import pytest

from tests.support.api import QUICK, ending, post, stuck, tcc
from tests.support.recorder import Answer

HOLD = "h/1?x=#y"


class CardApi:
    def __init__(self, recorder, honours_keys=True):
        self.recorder = recorder
        self.holds = []
        self.lose_replies = 0
        self._honours_keys = honours_keys
        self._by_key = {}
        recorder.default = Answer(404)
        for path in ("/other/try", "/other/confirm", "/other/cancel"):
            recorder.script(path, 200)
        recorder.script("/holds", self.authorize)

    def branch(self, **options):
        base = f"{self.recorder.url}/holds"
        capture = {"url": base + "/{result.id}/capture", "body": {"amount": "{result.amount}"}, "done": [202]}
        return {
            "name": "card",
            "payload": {"amount": options.pop("amount", 20)},
            "headers": {"Authorization": "Bearer sk_live_123"},
            "try": {"url": base, "done": [201], "refused": [402]},
            "confirm": capture,
            "cancel": {"method": "DELETE", "url": base + "/{result.id}"},
        } | options

    def authorize(self, call):
        if call.json["amount"] > 100:
            return Answer(402, {"error": {"code": "declined", "message": f"no for {call.headers['Authorization']}"}})
        key = call.headers["Idempotency-Key"]
        if not self._honours_keys or key not in self._by_key:
            number, id = len(self.holds), f"{HOLD}{len(self.holds)}"
            self.holds.append("authorized")
            self.recorder.script(f"/holds/{quote(id, safe='')}/capture", lambda _: self._end(number, "captured", 202))
            self.recorder.script(f"/holds/{quote(id, safe='')}", lambda _: self._end(number, "voided", 204))
            self._by_key[key] = {"id": id, "amount": call.json["amount"]}
        self.lose_replies -= 1
        return Answer(201, self._by_key[key], drop=self.lose_replies >= 0)

    def _end(self, number, state, status):
        self.holds[number] = state
        return status


@pytest.fixture
def run(shared_coordinator, recorder):
    def run(branch):
        request = tcc(recorder, "other", retry=QUICK)
        return post(shared_coordinator, "", request | {"branches": [*request["branches"], branch]}).json()

    return run


def test_capture_goes_to_the_url_made_from_the_result(run, recorder):
    card = CardApi(recorder)

    assert run(card.branch(amount=19.9))["state"] == "committed"

    assert card.holds == ["captured"]
    assert recorder.calls("/holds/h%2F1%3Fx%3D%23y0/capture")[0].body == b'{"amount":19.9}'


def test_void_waits_for_the_authorization_in_flight(run, recorder):
    card = CardApi(recorder)
    recorder.script("/other/try", 409)
    recorder.script("/holds", lambda call: (recorder.wait_for("/other/cancel"), card.authorize(call))[1])

    assert run(card.branch())["state"] == "aborted"

    assert card.holds == ["voided"]
    assert [(call.method, call.body) for call in recorder.calls()][-1] == ("DELETE", b"")


def test_declined_card_needs_no_void_and_its_key_stays_hidden(run, recorder):
    done = run(CardApi(recorder).branch(amount=500))

    assert (done["state"], done["reason"]["code"], done["reason"]["message"]) == (
        "aborted",
        "declined",
        "no for [hidden]",
    )
    assert [path for path in recorder.paths() if path.startswith("/holds")] == ["/holds"]


def test_lost_authorization_is_replayed_under_its_key_and_voided(run, recorder, shared_coordinator):
    card = CardApi(recorder)
    card.lose_replies = 4

    assert ending(shared_coordinator, run(card.branch(idempotent=True))["id"])["state"] == "aborted"

    assert card.holds == ["voided"]


def test_lost_authorization_that_cannot_be_replayed_is_sent_once_and_left_to_a_person(
    run, recorder, shared_coordinator
):
    card = CardApi(recorder, honours_keys=False)
    card.lose_replies = 1

    found = stuck(shared_coordinator, run(card.branch())["id"])

    assert (found["state"], card.holds) == ("aborting", ["authorized"])
    assert "no value is known for {result.id}" in found["branches"][1]["last_error"]
    repair = {"branch": "card", "cancel": f"{recorder.url}/holds/{quote(HOLD, safe='')}0"}
    post(shared_coordinator, f"/{found['id']}/retry", repair)
    assert (ending(shared_coordinator, found["id"])["state"], card.holds) == ("aborted", ["voided"])


def test_status_outside_the_named_ones_decides_nothing(run, recorder):
    card = CardApi(recorder)
    recorder.script("/holds", 200, 409, card.authorize)

    assert run(card.branch(idempotent=True))["state"] == "committed"
    assert len(recorder.calls("/holds")) == 3
