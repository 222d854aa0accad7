"""What the console's pages say and offer, and that their reports are true."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from coordinator.service import choreography
from coordinator.service.reconcile import report
from coordinator.store.sql.store import SqlStore
from coordinator.store.values import Saved, Write
from tcc.events.event import SagaReport
from tcc.protocol import new_id
from tests.benchmarks.fill import fill
from tests.support import machines
from tests.support.browser import READ_TOKEN, TOKEN
from tests.support.incidents import Incidents
from tests.support.processes import wait_until
from tests.support.recorder import Answer, Recorder
from tests.support.visitor import Visitor


@pytest.fixture
def visitor(coordinator):
    return Visitor(coordinator, TOKEN)


def test_a_held_pivot_is_offered_only_what_helps_and_no_report_claims_a_call(visitor, incidents, recorder):
    id = incidents.pivot_in_doubt()
    page = visitor.open(f"transactions/{id}")
    assert page.actions == ["Complete", "Refuse", "Repair address", "Repair header", "Send again"]
    assert visitor.open("transactions", stuck="true", participant=incidents.host).actions[:5] == page.actions

    assert "1 skipped it waits for a person" in visitor.open("actions/retry", id=id).text
    assert "1 skipped payout: its action" in visitor.open("actions/approve", id=id).text
    assert "Retried 0 transactions. Not 1: it waits" in visitor.submit("actions/retry", previewed=id).text
    repaired = page.follow("Repair address").send(new=f"{recorder.url}/v2/payouts").send()
    assert "Repaired 1 transaction, but sent nothing" in repaired.text
    assert recorder.paths(id) == ["/debit/action", "/payouts"]

    assert "Sent the call again in 1 transaction." in repaired.follow("Send again").send().text
    assert (incidents.ending(id)["state"], recorder.paths(id)[-1]) == ("committed", "/v2/payouts")


@pytest.mark.parametrize(
    ("incident", "button", "foretold", "ending"),
    [
        ("pending", "Approve", "goes on", "committed"),
        ("pending", "Refuse", "aborts", "aborted"),
        ("pivot_in_doubt", "Complete", "commits", "committed"),
        ("pivot_in_doubt", "Refuse", "aborts", "aborted"),
    ],
)
def test_what_waits_for_a_person_is_marked_listed_and_settled(visitor, incidents, incident, button, foretold, ending):
    id, other = getattr(incidents, incident)(), incidents.committed_saga()
    listed = visitor.open("transactions", waiting="person", participant=incidents.host).text
    assert (id in listed, other in listed) == (True, False)
    assert incident != "pending" or "waits for a person" in listed

    preview = visitor.open("waiting").follow(button)
    assert f"the transaction {foretold}" in preview.text
    after = preview.send(refused="not ours")

    assert (after.url, id in after.text) == (f"{visitor.home}waiting", False)
    ended = incidents.ending(id)
    assert (ended["state"], ended["audit"][-1]["by"]) == (ending, "TCC_TOKEN")


def test_a_signal_is_approved_with_exact_data_or_refused(visitor, incidents, recorder):
    refused, approved = incidents.fulfilment(900), incidents.fulfilment(900)
    assert visitor.open(f"transactions/{approved}").actions == ["Abort", "Approve", "Refuse"]
    form = {"id": approved, "branch": "approval"}
    mistyped = visitor.submit("actions/approve", **form, result="{limit: 1}")
    assert (mistyped.status_code, "Must be JSON" in mistyped.text, "{limit: 1}" in mistyped.text) == (400, True, True)

    visitor.open("waiting").follow("Approve").send(result='{"limit": 1.10}')
    visitor.open("waiting").follow("Refuse").send(refused="too much")

    assert incidents.ending(approved)["state"] == "committed"
    assert b'"limit":1.10' in recorder.calls("/ship/action", approved)[0].body
    assert incidents.ending(refused)["reason"]["message"] == "too much"
    assert "approval: too much" in visitor.open("transactions", state="aborted", participant=incidents.host).text


def test_the_graph_shows_waits_skipped_steps_and_loops(visitor, incidents):
    name = f"fulfil-{new_id()}"
    waiting, small = (incidents.fulfilment(amount, name=name, version=3) for amount in (900, 40))
    incidents.ending(small)

    assert "approval: waits for a signal" in visitor.open(f"transactions/{waiting}").text
    page = visitor.open(f"transactions/{small}")
    assert ("approval: skipped" in page.text, "ship: 2 of 2 done" in page.text) == (True, True)
    assert waiting in page.follow(f"{name} version 3").text
    assert f"{name} 3 1" in visitor.open("").text
    incidents.post(f"/v1/transactions/{waiting}/abort")


def test_a_machine_that_cannot_end_takes_other_input(visitor, incidents, recorder):
    states = {"Check": machines.choice("[size] > 0", "Pay", "No"), "Pay": machines.update("pay"), "No": machines.FAIL}
    body = {"definition": machines.machine(states), "services": {"shop": recorder.url}}
    incidents.coordinator.client.request("PUT", "/v1/machines/sized", body)
    id = incidents.post("/v1/transactions", mode="machine", machine="sized", input={"size": 0}, recovery="forward")[
        "id"
    ]

    page = visitor.open(f"transactions/{id}")
    assert page.actions == ["Abort", "Replace input"]
    page.follow("Replace input").send(input='{"size": 2}').send()

    assert incidents.ending(id)["state"] == "committed"


def test_each_visit_to_a_machines_wait_is_approved_by_itself(visitor, incidents, recorder):
    ask = {"Type": "Wait", "Signal": "checked", "Output": {"ok": "$.[data][ok]"}, "Next": "Again"}
    states = {"Ask": ask, "Again": machines.choice("[ok] == true", "Pay", "Ask"), "Pay": machines.update("pay")}
    body = {"definition": machines.machine(states), "services": {"shop": recorder.url}}
    incidents.client.request("PUT", "/v1/machines/checked", body)
    id = incidents.post("/v1/transactions", mode="machine", machine="checked", wait=0)["id"]

    for answer in ("false", "false", "true"):
        assert "Approved 1" in visitor.open("waiting").follow("Approve").send(result=f'{{"ok": {answer}}}').text

    assert (incidents.ending(id)["state"], recorder.paths(id)) == ("committed", ["/pay"])


def test_an_undo_is_not_called_done_until_it_is(visitor, incidents, recorder):
    recorder.script("/hotel/compensate", 404, 200)
    id = incidents.committed_saga()
    undo = incidents.post(f"/v1/transactions/{id}/undo")["id"]

    page = visitor.open(f"transactions/{id}")
    assert ("Undone by" in page.text, "Its undo is stuck" in page.text, page.actions) == (False, True, [])
    assert "undo stuck" in visitor.open("transactions", participant=incidents.host).text

    page.follow(undo).follow("Retry now").send()
    incidents.ending(undo)
    assert "Undone by" in visitor.open(f"transactions/{id}").text
    listed = visitor.open("transactions", participant=incidents.host)
    assert ("committed undone" in listed.text, listed.actions, incidents.get(id)["undo_state"]) == (True, [], "done")


def test_a_confirmation_that_is_sent_twice_acts_once_and_reports_alike(visitor, incidents, recorder):
    id = incidents.pivot_in_doubt()
    form = {"previewed": id, "branch": "payout", "once": new_id(), "csrf": visitor.csrf()}

    def confirm(_):
        tab = Visitor(incidents.coordinator)
        tab.cookies.update(visitor.cookies)
        return tab.post(f"{visitor.home}actions/force", form).text

    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(confirm, range(2)))
    wait_until(lambda: incidents.get(id)["branches"][1]["needs_operator"])
    reports.append(confirm("when it could be forced again"))

    assert all("Sent the call again in 1 transaction." in report for report in reports)
    assert len(recorder.calls("/payouts", id)) == 2


def test_work_that_is_stuck_at_two_participants_is_found_under_both(visitor, incidents, recorder, start):
    other = start(Recorder())
    other.script("/mail/confirm", 409)
    id = incidents.submit(
        incidents.branch("card", confirm=incidents.wrong), {"name": "mail", "url": f"{other.url}/mail"}
    )
    wait_until(lambda: all(branch["stuck"] for branch in incidents.get(id)["branches"]))
    client = incidents.coordinator.client
    health = {one["participant"]: one["stuck"] for one in client.request("GET", "/v1/participants")["participants"]}

    for url, status in ((recorder.url, 404), (other.url, 409)):
        host = url.removeprefix("http://")
        page = visitor.open("transactions", stuck="true", participant=f"{url}/pasted?from=log")
        assert (f"1 stuck confirm at {host}: HTTP {status}" in page.text, id in page.text) == (True, True)
        assert id in page.follow("1 stuck").text
        assert health[host] == 1
    stuck = client.request("GET", "/v1/transactions?stuck=true&limit=1000")["transactions"]
    assert f"Stuck {len(stuck)} need" in visitor.open("").text
    assert id in visitor.open("transactions", participant="127.0.0.1").text
    assert "several of its ports" in visitor.open("transactions", participant="127.0.0.1", stuck="true").text


def test_the_overview_agrees_with_the_list_when_counts_were_lost(visitor, incidents):
    def shown():
        return int(visitor.open("").text.partition("Committed")[2].split()[0])

    before = shown()
    fill(incidents.coordinator.database, 3, "committed", ["http://a.invalid", "http://b.invalid"], span=1)
    assert shown() == before + 3


def test_a_record_that_the_rules_cannot_work_on_breaks_no_list(visitor, incidents):
    id, store = incidents.stuck(), SqlStore(incidents.coordinator.database)
    [row] = store.rows([id])
    damaged = row._replace(version=row.version + 1, record=row.record.replace(b'"tcc"', b'"?"'))
    assert store.save([Write(damaged, None, row.tags)]) == [Saved.YES]
    store.close()

    page = visitor.open("transactions", stuck="true", participant=incidents.host)

    assert (page.status, id in page.text, page.actions) == (200, True, [])


@pytest.mark.long
def test_a_question_that_is_stuck_after_a_restart_can_be_repaired(start_coordinator, recorder):
    coordinator = start_coordinator()
    incidents = Incidents(coordinator, recorder)
    id = incidents.pending(retry={"interval": 600, "max_interval": 600, "stuck_after": 1})
    recorder.script("/review/@rows", 503)
    coordinator.restart()
    incidents.post(f"/v1/transactions/{id}/retry")
    wait_until(lambda: incidents.get(id)["stuck"])

    page = Visitor(coordinator).open(f"transactions/{id}")
    assert page.actions == ["Retry now", "Repair address", "Repair header", "Resolve by hand"]
    page.follow("Repair address").send(new=f"{recorder.url}/moved").send()

    assert incidents.ending(id)["state"] == "committed"


def test_what_reconcile_left_is_named_where_operators_look(visitor, coordinator):
    with closing(SqlStore(coordinator.database)) as store:
        report.begin(store, report.Report(time.time(), [], False, counts={"person": 2, "settled": 5}))

    assert all("Left to a person 2" in visitor.open(path).follow("2 findings").text for path in ("", "waiting"))


def test_a_paused_call_is_not_counted_and_cannot_be_retried(visitor, incidents):
    incidents.post("/v1/participants/pause", participant=incidents.host)
    id = incidents.submit(incidents.branch("card"), wait=0, timeout=600)
    wait_until(lambda: incidents.get(id)["branches"][0].get("next_attempt_at"))

    page = visitor.open(f"transactions/{id}")

    assert ("0 calls" in page.text, "Retry now" in page.actions) == (True, False)
    assert "are paused, so nothing is sent" in visitor.open("actions/retry", id=id).text


def test_search_finds_labels_and_choreographed_sagas(visitor, incidents, coordinator):
    customer = new_id()
    id, other = (incidents.submit(incidents.branch("a"), labels={"customer": one}) for one in (customer, "<b>"))
    store = SqlStore(coordinator.database)
    choreography.record(store, SagaReport(customer, "1", "", "order.placed"), time.time(), time.time(), 60)
    store.close()

    found = visitor.open("transactions", id=f"customer:{customer}").text
    assert (id in found, other in found) == (True, False)
    assert other in visitor.open(f"transactions/{other}").follow("customer:<b>").text
    assert "No transaction" in visitor.open("transactions", label=[f"customer:{customer}", "customer:<b>"]).text
    assert "order.placed" in visitor.open("transactions", id=customer).text


def test_paging_and_going_back_keep_the_filters(visitor, incidents):
    host = f"{new_id()}.invalid"
    fill(incidents.coordinator.database, 110, "aborted", [f"http://{host}/a", f"http://{host}/b"], span=60)

    def ids(page):
        return [label for label, address in page.links if "/transactions/" in address]

    first = visitor.open("transactions", participant=host)
    second = first.follow("Older")
    third = second.follow("Older")

    assert (len(ids(third)), ids(third.follow("Newer"))) == (10, ids(second))
    assert ids(third.follow("Newer").follow("Newer")) == ids(first)
    assert ids(second.follow(ids(second)[0]).follow("Transactions")) == ids(second)


@pytest.mark.parametrize(("path", "typed"), [("participants/pause", "stock"), ("transactions", "http://[stock")])
def test_a_mistyped_participant_stays_in_its_form(visitor, path, typed):
    page = visitor.open(path, participant=typed)
    assert (page.status, "host:port" in page.text, f'value="{typed}"' in page.source) == (400, True, True)


def test_a_viewer_sees_no_content_and_is_offered_nothing(coordinator, incidents, recorder):
    recorder.script("/card/confrim", Answer(404, {"message": "s3cret"}))
    recorder.script("/charge/action", Answer(200, {"card": "s3cret"}))
    ids = [
        incidents.stuck(payload="s3cret"),
        incidents.pending(),
        incidents.fulfilment(1234567),
        incidents.fulfilment(900),
    ]
    incidents.post(f"/v1/transactions/{ids[-1]}/signals/approved", refused="s3cret")
    viewer = Visitor(coordinator, READ_TOKEN)

    for path in ["", "waiting", "transactions", "transactions?stuck=true", *(f"transactions/{id}" for id in ids)]:
        page = viewer.open(path)
        assert (page.status, page.actions) == (200, []), path
        assert not re.search("s3cret|1234567", page.text), path


def test_a_team_sees_and_counts_only_its_own(coordinator, incidents, recorder):
    team = f"t{new_id()}"
    tokens = {
        role: incidents.post("/v1/tokens", name=f"{team}-{role}", role=role, team=team)
        for role in ("caller", "operator")
    }
    foreign = [incidents.stuck(), incidents.pending(), incidents.fulfilment(900, name=team), incidents.committed_saga()]
    own = Incidents(coordinator, recorder, tokens["caller"]["token"])
    stuck, pending, _ = own.stuck(), own.pending(), own.committed_saga()
    operator = Visitor(coordinator, tokens["operator"]["token"])

    pages = {path: operator.open(path) for path in ("", "waiting", "transactions", "participants")}

    assert not [id for page in pages.values() for id in foreign if id in page.source]
    for counted in ("Stuck 1 ", "Running 1 ", "Committed 1 ", "Waiting: 1 for a person ", " 1 stuck confirm"):
        assert counted in pages[""].text
    assert ("Throughput" in pages[""].text, "Versions" in pages[""].text) == (False, False)
    assert (pending in pages["waiting"].text, "For a signal 0" in pages["waiting"].text) == (True, True)
    assert operator.open(f"transactions/{foreign[0]}").status == 404
    assert "Resolved 1 transaction." in pages[""].follow("Resolve by hand").send(note="by phone").text
    assert (incidents.get(stuck)["stuck"], incidents.get(foreign[0])["stuck"]) == (False, True)
