"""The console as operators use it, in Chromium."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from coordinator.service import choreography
from coordinator.store.sql.store import SqlStore
from tcc.events.event import SagaReport
from tests.benchmarks.fill import fill
from tests.support import machines
from tests.support.browser import READ_TOKEN, TOKEN, press, sign_in
from tests.support.incidents import Incidents
from tests.support.processes import ROOT, wait_until
from tests.support.recorder import Answer

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


def test_the_night_time_repair_of_500_transactions(page, start_coordinator, recorder):
    coordinator = start_coordinator("--workers", 2, token=TOKEN, alert_url=f"{recorder.url}/alerts")
    incidents = Incidents(coordinator, recorder)
    with ThreadPoolExecutor(16) as pool:
        ids = list(pool.map(incidents.stuck, (f"order-{number}" for number in range(500))))

    def alerts(event):
        return [call.json for call in recorder.calls("/alerts") if call.json["event"] == event]

    alert = wait_until(lambda: next((alert for alert in alerts("stuck") if alert["count"] > 1), None))
    sign_in(page, alert["link"], TOKEN)

    cause = page.get_by_role("region", name="Stuck, by cause")
    for text in ("500 stuck", "HTTP 404", incidents.wrong, "The address is probably wrong"):
        expect(cause).to_contain_text(text)
    cause.get_by_role("link", name="Repair address").click()
    expect(page.get_by_label("Wrong address")).to_have_value(incidents.wrong)
    page.get_by_label("Right address").fill(incidents.right)
    press(page, "Preview")
    expect(page.locator("#preview")).to_contain_text(f"{incidents.wrong} → {incidents.right}")
    assert recorder.calls("/card/confirm") == []
    press(page, "Repair 500 transactions")

    expect(page.get_by_role("status")).to_have_text("Repaired and retried 500 transactions.")
    expect(page.get_by_text("Nothing is stuck here")).to_be_visible()
    assert sorted(call.transaction_id for call in recorder.calls("/card/confirm")) == sorted(ids)
    assert len(coordinator.client.request("GET", "/v1/transactions?state=committed&limit=1000")["transactions"]) == 500
    documented = re.search(r"```json\n(.*?)```", (ROOT / "docs/monitoring.md").read_text(), re.DOTALL)[1]
    assert alert.keys() == json.loads(documented).keys()


def test_a_repair_by_keyboard_alone(page, coordinator, incidents):
    id = incidents.stuck()

    def tab_to(name):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent.trim()") == name:
                assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") != "none"
                return
        raise AssertionError(f"Tab never reaches {name}")

    def enter(text=""):
        page.keyboard.type(text)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    page.goto(f"{coordinator.url}/console/")
    expect(page.get_by_label("Token")).to_be_focused()
    enter(TOKEN)
    page.keyboard.press("/")
    enter(id)
    tab_to("Skip to the content")
    page.keyboard.press("Enter")
    tab_to("Repair address")
    incidents.post(f"/v1/transactions/{id}/retry")
    expect(page.locator(".trouble .amount")).to_have_text("3 calls")  # The page has refreshed, and kept the focus.
    enter()
    expect(page.get_by_label("Right address")).to_be_focused()
    page.keyboard.press("ControlOrMeta+a")
    enter(incidents.right)
    expect(page.get_by_role("button", name="Repair 1 transaction")).to_be_focused()
    enter()

    expect(page.get_by_role("heading", level=1)).to_have_text(f"{id} committed")


def test_scenario_25_foreign_text_stays_text_and_secrets_stay_away(page, visit, incidents, recorder):
    recorder.script("/card/confrim", Answer(404, {"message": MARKUP}))
    payload = {"amount": Decimal("12345678901234567.80"), MARKUP: 2**63 + 1}
    id = incidents.stuck(payload=payload, headers={"X-Key": "s3cret-1"}, confirm=f"{incidents.wrong}?key=s3cret-2")
    sources = []

    visit(f"transactions/{id}")
    press(page, "Repair header")
    press(page, "Preview")
    page.get_by_label("Value").fill("s3cret-3")
    press(page, "Repair 1 transaction")
    assert recorder.wait_for("/card/confrim", 2)[1].headers["Authorization"] == "s3cret-3"
    for text in ("12345678901234567.80", str(2**63 + 1), "header Authorization"):
        expect(page.locator("main")).to_contain_text(text)
    for path in (
        f"transactions/{id}",
        f"transactions?stuck=true&participant={incidents.host}",
        f"transactions?id={MARKUP}",
    ):
        sources.append(visit(path).text())
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img, main script")).to_have_count(0)
    sources += [visit(path).text() for path in (f"actions/address?id={id}", f"transactions/{id}/json")]

    assert not re.search(f"s3cret|{TOKEN}", "".join(sources) + incidents.coordinator.output)


def test_scenario_25_another_sites_form_is_refused(page, visit, incidents, recorder):
    id, url = incidents.undecided(), f"{incidents.coordinator.url}/console/actions/abort"
    form = f'<form method="post" action="{url}"><input name="previewed" value="{id}"><button>Win</button></form>'
    recorder.script("/prize", Answer(200, form.encode(), {"Content-Type": "text/html"}))

    page.goto(f"{recorder.url}/prize")
    press(page, "Win")

    expect(page.get_by_role("heading")).to_have_text("Forbidden")
    assert incidents.get(id)["state"] == "running"
    assert visit("").status == 200  # Nor has it signed the visitor out.


def test_the_read_only_token_sees_everything_and_is_offered_nothing(page, coordinator, incidents):
    id = incidents.stuck()
    sign_in(page, f"{coordinator.url}/console/transactions/{id}", READ_TOKEN)
    expect(page.locator(".trouble")).to_contain_text(incidents.wrong)

    for path in (f"transactions/{id}", "", "transactions?stuck=true", "participants"):
        page.goto(f"{coordinator.url}/console/{path}")
        expect(page.get_by_text("read only")).to_be_visible()
        expect(page.locator("[href*='/actions/'], [formaction], [href*='/pause'], [type=checkbox]")).to_have_count(0)


def test_an_action_touches_only_what_its_preview_showed(page, visit, incidents):
    chosen, spared, committed = incidents.undecided(), incidents.undecided(), incidents.committed_saga()
    visit(f"transactions?participant={incidents.host}")
    page.get_by_label("Select this page").check()
    page.get_by_label(f"Select {spared}").uncheck()
    expect(page.get_by_text("Act on 2 selected")).to_be_visible()
    press(page, "Abort…")
    expect(page.locator("#preview")).to_contain_text("decided as a commit")
    page.get_by_label("Reason").fill("a test order")
    press(page, "Abort 1 transaction")
    assert incidents.ending(chosen)["reason"]["message"] == "a test order"

    press(page, "Abort…")
    page.locator("#preview").wait_for()
    latecomer = incidents.undecided()
    incidents.post(f"/v1/transactions/{spared}/commit")
    press(page, "Abort 1 transaction")

    expect(page.get_by_role("status")).to_contain_text("Aborted 0 transactions. Not 1: the transaction was decided")
    assert [incidents.get(id)["state"] for id in (spared, latecomer, committed)] == [
        "committed",
        "running",
        "committed",
    ]


def test_ticked_rows_still_count_after_back_and_a_double_click_reports_the_truth(page, visit, incidents):
    chosen, spared = incidents.pending(), incidents.pending()
    visit(f"transactions?waiting=person&participant={incidents.host}")
    page.get_by_label(f"Select {chosen}").check()
    press(page, "Approve…")
    page.locator("#preview").wait_for()

    page.go_back()
    expect(page.get_by_text("Act on 1 selected")).to_be_visible()
    press(page, "Approve…")
    page.get_by_role("button", name="Approve 1 transaction").dblclick()

    expect(page.get_by_role("status")).to_have_text("Approved 1 transaction.")
    assert (incidents.ending(chosen)["state"], incidents.get(spared)["state"]) == ("committed", "running")


def test_a_large_selection_is_dealt_with_batch_by_batch(page, visit, incidents, recorder):
    recorder.script("/card/confirm", 404)
    incidents.post("/v1/participants/pause", participant=incidents.host)
    fill(incidents.coordinator.database, 502, "stuck", [f"{recorder.url}/stock", f"{recorder.url}/card"], span=60)
    visit(f"transactions?stuck=true&participant={incidents.host}")
    newest = page.locator("tbody a").first.inner_text()
    press(page, "Older")
    expect(page.get_by_role("link", name=newest)).to_have_count(0)
    press(page, "Newest")
    expect(page.locator("tbody a").first).to_have_text(newest)
    press(page, "Resolve by hand")
    press(page, "Preview")

    for count in (500, 2):
        page.get_by_label("Note").fill("settled in the ledger")
        press(page, f"Resolve {count} transactions")
        expect(page.get_by_role("status")).to_have_text(f"Resolved {count} transactions.")

    expect(page.get_by_text("Nothing is stuck here")).to_be_visible()


def test_resolve_undo_pause_and_resume(page, visit, incidents):
    stuck, saga = incidents.stuck(), incidents.committed_saga()

    visit(f"transactions/{stuck}")
    press(page, "Resolve by hand")
    press(page, "Preview")
    page.get_by_label("Note").fill("captured by phone")
    press(page, "Resolve 1 transaction")
    expect(page.get_by_role("row").filter(has_text="captured by phone")).to_contain_text("resolve")
    assert incidents.get(stuck)["state"] == "committed"

    visit(f"transactions/{saga}")
    press(page, "Undo")
    press(page, "Undo 1 transaction")
    page.get_by_role("link", name=re.compile("^undo-")).click()
    expect(page.locator(".graph a")).to_contain_text(["flight: compensated", "hotel: compensated"])

    incidents.stuck()
    visit("participants")
    for verb, health in (("Pause", "paused"), ("Resume", "stuck")):
        press(page, f"{verb} calls to {incidents.host}")
        press(page, f"{verb} calls")
        expect(page.get_by_role("row").filter(has_text=incidents.host)).to_contain_text(health)


def test_nested_branches_locks_and_long_transactions(page, visit, incidents, recorder):
    nested, run = incidents.submit(open=True, timeout=600), recorder.hold("/trip/try")
    incidents.post(f"/v1/transactions/{nested}/branches", **incidents.branch("trip"), wait=0)
    incidents.post(f"/v1/transactions/{nested}/branches", **incidents.branch("bed"), parent="trip")
    visit(f"transactions/{nested}")
    parent, child = (node.bounding_box() for node in page.locator(".graph a").all())
    assert child["x"] > parent["x"] + parent["width"]
    run.set()

    recorder.script("/slow/action", 202)
    holder = incidents.submit(incidents.branch("slow"), mode="saga", locks=[nested], wait=0)
    recorder.wait_for("/slow/action")
    visit(f"transactions/{incidents.submit(incidents.branch('a'), mode='saga', locks=[nested], wait=0)}")
    expect(page.locator("section").filter(has_text="Locks")).to_contain_text(
        re.compile(f"awaited.*{holder}", re.DOTALL)
    )

    visit(f"transactions/{incidents.submit(*(incidents.branch(f'b{number}') for number in range(52)))}")
    press(page, "Next")
    expect(page.locator(".graph .name")).to_have_text(["b50", "b51"])


@pytest.mark.parametrize("trouble", ["is never sent again", "lacks a result"])
def test_a_call_that_waiting_will_not_mend_is_shown_as_one(page, visit, incidents, recorder, trouble):
    recorder.script("/holds", 500)
    hold, by_result = {"url": f"{recorder.url}/holds"}, f"{recorder.url}/holds/{{result.id}}"
    if trouble == "lacks a result":
        id = incidents.submit({"name": "card", "try": hold, "confirm": by_result, "cancel": by_result})
    else:
        id = incidents.submit({"name": "card", "action": hold, "compensate": None}, mode="saga", recovery="forward")

    for path in (f"transactions?stuck=true&participant={incidents.host}", f"transactions/{id}"):
        visit(path)
        told = page.locator(".trouble").inner_text()
        assert ("by hand." in told, "by themselves" in told) == (True, False)
        expect(page.locator(".trouble .primary")).to_have_text("Resolve by hand")


def test_a_machine_that_cannot_end_says_why(page, visit, incidents, recorder):
    definition = machines.machine({"Pay": machines.update("pay", "End"), "End": machines.FAIL})
    body = {"definition": definition, "services": {"shop": recorder.url}}
    incidents.coordinator.client.request("PUT", "/v1/machines/dead-end", body)
    id = incidents.post("/v1/transactions", mode="machine", machine="dead-end", recovery="forward", wait=0)["id"]
    wait_until(lambda: incidents.get(id)["stuck"])

    visit(f"transactions/{id}")

    expect(page.locator(".trouble")).to_contain_text("SOLD_OUT: nothing left")
    expect(page.get_by_role("link", name="Repair address")).to_have_count(0)


def test_an_overdue_choreographed_saga_is_reached_from_the_overview(page, visit, coordinator):
    database, long_ago = SqlStore(coordinator.database), time.time() - 100
    for id, topic, source, cause in [("2", "stock.held", "stock", "1"), ("1", "order.placed", None, None)]:
        choreography.record(database, SagaReport("order-9", id, "", topic, source, cause), long_ago, long_ago, 60)
    database.close()

    visit("")
    press(page, "1 choreographed saga")
    press(page, "order-9")

    expect(page.get_by_role("heading", level=1)).to_contain_text("overdue")
    expect(page.locator("tbody tr")).to_contain_text(["order.placed", "stock.held"])


def test_pages_fit_a_phone_and_load_nothing_from_elsewhere(new_page, coordinator, incidents):
    page, loaded = new_page(viewport={"width": 360, "height": 740}, color_scheme="dark"), set()
    page.on("request", lambda request: loaded.add(request.url.split("/console")[0]))
    id = incidents.stuck("x" * 128, payload={"long": "y" * 30_000})
    incidents.pending("z" * 128, labels={"note": "w" * 256})
    sign_in(page, f"{coordinator.url}/console/", TOKEN)
    expect(page.get_by_role("img", name=re.compile("^Throughput"))).to_be_visible()

    for path in (
        "",
        "transactions",
        "transactions?stuck=true",
        f"transactions/{id}",
        f"actions/retry?id={id}",
        "sagas",
        "waiting",
    ):
        assert page.goto(f"{coordinator.url}/console/{path}").status == 200
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    assert loaded == {coordinator.url}
