"""Comparing the books, and settling what that proves, from the console."""

import pytest

from tests.support.browser import READ_TOKEN, TOKEN
from tests.support.recorder import Answer
from tests.support.visitor import Visitor


@pytest.fixture
def visitor(coordinator):
    return Visitor(coordinator, TOKEN)


def compare(visitor, **typed):
    return visitor.open("reconcile/compare").send(**typed)


def show_hold(recorder, id, run, started_ms):
    row = {"transaction_id": id, "run": run, "branch": "card", "state": "tried", "started_ms": started_ms}
    for question in ("@holds", "@rows"):
        recorder.script(f"/card/{question}", Answer(200, {"rows": [row | {"has_payload": True}], "next": None}))


@pytest.fixture
def lost_confirm(incidents, recorder):
    """A committed transaction whose participant has gone back to before the confirm."""
    view = incidents.get(incidents.submit({"name": "card", "url": f"{recorder.url}/card"}))
    show_hold(recorder, view["id"], view["run"], 10**13)
    return view


def test_comparing_changes_nothing_and_settling_is_obeyed_once(visitor, recorder, lost_confirm, coordinator):
    page = compare(visitor, urls=f" {recorder.url}/card\r\n")
    assert "Can be settled 1" in page.text
    assert not Visitor(coordinator, READ_TOKEN).open("reconcile").links[1:]  # Only the transaction's link.

    confirmation = page.follow("Settle what is proved")
    assert f"Confirm {lost_confirm['id']}: the store says committed" in confirmation.text
    assert len(recorder.calls("/card/confirm")) == 1

    assert all("settle 1 finding. Left to do: 0" in confirmation.send().text for _ in range(2))
    assert len(recorder.calls("/card/confirm")) == 2
    assert "nothing that can be settled" in visitor.open("reconcile/settle").text
    assert f"{recorder.url}/card" in visitor.open("reconcile").follow("Compare again").text


def test_a_lost_transaction_is_cancelled_only_on_the_operators_word(visitor, recorder, lost_confirm):
    run, url = lost_confirm["run"], f"{recorder.url}/card"
    show_hold(recorder, "lost", run[:-1] + ("0" if run[-1] != "0" else "1"), 10**13)
    assert "Settle what is proved" not in compare(visitor, urls=url).text

    confirmation = compare(visitor, urls=url, no_others="on").follow("Settle what is proved")
    assert "relies on your word" in confirmation.text
    assert "checked" not in visitor.open("reconcile/compare").source
    confirmation.send()
    assert [call.transaction_id for call in recorder.calls("/card/cancel")] == ["lost"]


@pytest.mark.parametrize(("urls", "status"), [(" ", 400), ("<b>card", 400), ("URL/a?…", 400), ("URL/plain", 409)])
def test_a_bad_address_is_explained_and_stays_in_the_form(visitor, recorder, urls, status):
    recorder.script("/plain/@holds", 404)
    page = compare(visitor, urls=(urls := urls.replace("URL", recorder.url)))
    assert (page.status, 'role="alert"' in page.source, urls in page.text) == (status, True, True)
    assert "<b>" not in page.source
