"""The console's designer and an instance's drawing, in a real browser."""

import json

import pytest
from playwright.sync_api import expect

from tcc import Aborted
from tests.support.browser import sign_in
from tests.support.designer import ORDER, READ_TOKEN, publish, published
from tests.support.machines import FAIL, SUCCEED, call, catch, machine, task, update
from tests.support.recorder import Answer


def marks(page):
    return dict(
        page.locator("[data-mark]").evaluate_all("all => all.map(({dataset}) => [dataset.state, dataset.mark])")
    )


def test_machine_is_drawn_published_and_run_and_its_instance_shows_the_path(designer, recorder):
    page = designer.page
    designer.add("Task", "Hold", ServiceName="shop", ServiceMethod="hold", Input='[{"fee": 1.10, "n": "$.[n]"}]')
    designer.add("Task", "Release", ServiceMethod="release")
    designer.add("Choice", "Paid")
    designer.add("Task", "Pay", ServiceMethod="pay")
    designer.add("Trigger", "Back")
    designer.add("Succeed", "Done")
    for edge in ("Hold compensate Release", "Hold next Paid", "Paid default Done", "Pay catch Back", "Pay next Done"):
        designer.connect(*edge.split())
    designer.connect("Paid", "choice", "Pay")
    page.keyboard.type("[n] >")
    expect(designer.faults).to_contain_text("it ends too early")
    expect(page.get_by_role("button", name="Publish")).to_be_disabled()
    page.keyboard.type(" 0")
    designer.faults.get_by_role("button", name="needs a name").click()
    designer.fill("Machine name", "drawn")
    designer.fill("Address of shop", recorder.url)
    designer.publish(1)
    expect(page.get_by_role("status")).to_have_text("Published drawn as version 1.")

    recorder.script("/pay", Answer(409))
    release = recorder.hold("/release")
    designer.panel("Run")
    designer.fill("Input", '{"n": 2}')
    page.get_by_role("button", name="Start an instance").click()
    expect(designer.box("Release")).to_have_attribute("data-mark", "running")
    release.set()
    expect(designer.box("Hold")).to_have_attribute("data-mark", "compensated")
    assert marks(page) == {
        "Hold": "compensated",
        "Release": "done",
        "Paid": "reached",
        "Pay": "failed",
        "Back": "reached",
    }
    taken = page.locator(".taken[data-edge]").evaluate_all("all => all.map(({dataset}) => dataset.edge)")
    assert sorted(taken) == ["Hold → Paid", "Hold → Release", "Paid → Pay", "Pay → Back"]
    assert recorder.calls("/hold")[0].body == b'{"fee":1.10,"n":2}'


def test_warnings_hold_publishing_back_until_each_new_one_is_overruled(designer, recorder):
    page, states = designer.page, {"A": task("a", "B", TimeoutSeconds=5), "B": task("b", "C"), "C": task("c")}
    button, go_ahead = page.get_by_role("button", name="Publish"), page.get_by_label("Ignore these warnings")
    expect(go_ahead).to_be_hidden()
    designer.panel("Text")
    designer.fill("Definition", json.dumps(machine(states, Name="warned")))
    designer.settle()
    designer.panel("Machine")
    designer.fill("Address of shop", recorder.url)
    designer.settle()
    expect(designer.faults).to_contain_text("Warning: A · TimeoutSeconds")
    expect(button).to_be_disabled()
    go_ahead.check()
    expect(button).to_be_enabled()

    designer.box("B").press("Delete")
    expect(designer.faults).to_contain_text("Warning: C never runs")
    expect(button).to_be_disabled()
    designer.box("A").click()
    page.get_by_label("IsForUpdate").select_option("false")
    designer.settle()
    go_ahead.check()
    designer.publish(1)
    expect(page.get_by_role("status")).to_have_text("Published warned as version 1.")
    assert (
        designer.server.client.request("GET", "/v1/machines/warned")["definition"]["States"]["A"]["IsForUpdate"]
        is False
    )


def test_text_and_drawing_edit_one_definition(designer):
    page = designer.page
    page.locator("#file").set_input_files(ORDER)
    designer.box("Charge").click()
    designer.fill("State name", "<b>扣款</b>")
    page.locator('[data-edge="ReduceStock → RestoreStock"] text').click()
    page.locator(".chosen").select_option("")
    designer.box("Declined").press("Delete")
    states = json.loads(designer.export())["States"]
    assert (states["IsFree"]["Default"], states["Compensate"]) == ("<b>扣款</b>", {"Type": "CompensationTrigger"})
    assert "CompensateState" not in states["ReduceStock"]
    expect(designer.box("<b>扣款</b>").locator(".name")).to_have_text("<b>扣款</b>")

    designer.panel("Text")
    designer.fill("Definition", "States: [")
    expect(designer.faults).to_contain_text("bad YAML at line 1")
    page.get_by_role("button", name="Undo").click()
    assert json.loads(designer.export())["States"] == states
    designer.fill(
        "Definition", "StartState: A\nStates:\n  A: {Type: ServiceTask, Input: [12345678901234567.10], Next: B}"
    )
    expect(designer.faults).to_contain_text("A · Next there is no state 'B'")
    designer.add("Succeed", "")
    assert "12345678901234567.10" in designer.export()


def test_moved_states_keep_their_places_until_arranged(designer):
    designer.page.locator("#file").set_input_files(ORDER)
    expect(designer.box("Done")).to_be_visible()
    designer.box("Done").drag_to(designer.page.locator("#canvas"), target_position={"x": 260, "y": 30})
    places = {name: state["style"]["bounds"]["y"] for name, state in json.loads(designer.export())["States"].items()}
    assert min(places, key=places.get) == "Done"
    designer.page.get_by_role("button", name="Arrange").click()
    assert "bounds" not in designer.export()


def test_reader_sees_a_sub_machines_loop_on_the_version_that_ran_and_cannot_publish(page, designer_server, recorder):
    publish(designer_server, "each", {"Pay": update("pay", Loop={"Collection": [1, 2, 3]})}, recorder.url)
    publish(designer_server, "outer", {"Sub": call("each", "No"), "No": FAIL}, recorder.url)
    with pytest.raises(Aborted) as aborted:
        designer_server.client.machine("outer")
    publish(designer_server, "each", {"Other": task("other")}, recorder.url)
    sign_in(page, f"{designer_server.url}/console/transactions/{aborted.value.id}", READ_TOKEN)
    expect(page.locator('[data-state="Pay"] .badge')).to_have_text("compensated ×3")

    page.get_by_role("link", name="each, version 1").click()
    expect(page.get_by_label("Faults")).to_have_text("No faults")
    expect(page.get_by_role("button", name="Publish")).to_be_hidden()
    headers = {"X-CSRF-Token": page.locator("[name=csrf-token]").get_attribute("content")}
    for path in ("publish", "published/each/run"):
        assert (
            page.request.post(f"{designer_server.url}/console/machines/{path}", data={}, headers=headers).status == 403
        )


@pytest.mark.long
def test_delete_removes_the_selected_edge_and_each_choice_is_edited_by_its_own(designer):
    rules = [{"Expression": "[n] == 1", "Next": "End"}, {"Expression": "[n] == 2", "Next": "End"}]
    states = {"A": task("a", "Which", Catch=catch("End", "Busy") + catch("End", "Gone"))}
    publish(designer.server, "edges", states | {"Which": {"Type": "Choice", "Choices": rules}, "End": SUCCEED})
    designer.open("edges").edge("A", "Catch.0").locator("text").click()
    designer.page.keyboard.press("Delete")
    designer.edge("Which", "Choices.0").locator("text").click()
    designer.page.locator(".chosen").get_by_label("Expression").fill("[n] == 3")
    states = designer.states()
    assert states["A"]["Catch"] == catch("End", "Gone")
    assert [rule["Expression"] for rule in states["Which"]["Choices"]] == ["[n] == 3", "[n] == 2"]


def test_text_that_cannot_be_read_stays_as_a_fault(designer):
    publish(designer.server, "typos", {"A": task("a", "B", Input=[1]), "B": task("b")})
    designer.open("typos").box("A").click()
    typos = {"Input": "[2", "Output": '{"a": "$.x", "a": "$.y"}', "Status": "{", "Retry": "x", "Loop": "{'a': 1}"}
    for label, text in typos.items():
        designer.fill(label, text)
    designer.fill("State name", "First")
    designer.box("B").click()
    designer.page.reload()
    expect(designer.settle().faults.get_by_role("button")).to_have_count(5)
    expect(designer.button("Publish")).to_be_disabled()

    designer.faults.get_by_role("button", name="First · Input").click()
    expect(designer.page.locator(":focus")).to_have_value("[2")
    for label in typos:
        designer.fill(label, "[2]" if label == "Input" else "")
    designer.publish(2)
    assert published(designer.server, "typos")["definition"]["States"]["First"] == task("a", "B", Input=[2])


@pytest.mark.long
def test_name_is_typed_through_taken_and_dangling_ones(designer):
    designer.open_file(machine({"A": task("a", "Pay"), "Pay": task("pay", "Paym")}))
    designer.box("A").click()
    designer.control("State name").select_text()
    designer.page.keyboard.type("Pay")
    expect(designer.faults).to_contain_text("A · State name another state is named Pay")
    designer.page.keyboard.type("ment")
    assert {name: state["Next"] for name, state in designer.states().items()} == {"Payment": "Pay", "Pay": "Paym"}


@pytest.mark.long
def test_undo_and_redo_by_keyboard_cover_addresses_and_types(designer):
    publish(designer.server, "steps", {"A": task("a", Input=[1], Comment="kept")}, "http://127.0.0.1:9/old")
    designer.open("steps").panel("Machine")
    designer.fill("Address of shop", "http://127.0.0.1:9/new")
    designer.page.keyboard.press("Control+z")
    expect(designer.control("Address of shop")).to_have_value("http://127.0.0.1:9/old")
    designer.page.keyboard.press("Control+Shift+z")
    expect(designer.control("Address of shop")).to_have_value("http://127.0.0.1:9/new")
    designer.box("A").click()
    designer.control("Type").select_option("Succeed")
    assert designer.states() == {"A": {"Type": "Succeed", "Comment": "kept"}}
    designer.page.keyboard.press("Control+z")
    assert designer.states()["A"]["Input"] == [1]


@pytest.mark.long
def test_export_keeps_the_text_and_carries_the_addresses(designer):
    text = b"# Why it exists\n" + ORDER.read_bytes()
    designer.open_file(text)
    assert designer.export() == text.decode()
    addresses = {"stock": "http://127.0.0.1:9/stock", "wallet": "http://127.0.0.1:9/wallet"}
    for service, address in addresses.items():
        designer.faults.get_by_role("button", name=f"Service {service} needs an address").click()
        designer.page.keyboard.insert_text(address)
    exported = designer.export()
    assert exported.startswith(text.decode())

    designer.server.client.request("PUT", "/v1/machines/exported", {"definition": exported})
    assert published(designer.server, "exported")["services"] == addresses
    other = designer.another_tab()
    other.open_file(exported.encode())
    expect(other.faults).to_have_text("No faults")
    assert other.export() == exported


@pytest.mark.long
def test_what_the_command_line_refuses_is_refused_here(designer):
    for encoding in ("latin-1", "utf-16", "utf-16-le"):
        file = {"name": "old.yaml", "mimeType": "text/plain", "buffer": "Name: Café".encode(encoding)}
        designer.page.locator("#file").set_input_files(file)
        expect(designer.notices).to_contain_text("old.yaml was not opened: it is not UTF-8")
        designer.button("Dismiss").click()
    expect(designer.page.locator("#unpublished")).to_be_hidden()
    for name in ("a/b", " a", "退" * 43, ["a"], True):
        designer.open_file(machine({"End": SUCCEED}, Name=name))
        expect(designer.faults).to_contain_text("Name must be")
        expect(designer.button("Publish")).to_be_disabled()


@pytest.mark.long
def test_every_attribute_of_a_state_can_be_seen_and_removed(designer):
    states = {"Sub": call("child", "End", Catch=catch("End"), Colour="red"), "End": SUCCEED}
    designer.open_file(machine(states))
    designer.box("Sub").click()
    designer.fill("Exceptions", "Busy, Gone")
    designer.fill("Colour", "")
    assert designer.states()["Sub"] == call("child", "End", Catch=catch("End", "Busy", "Gone"))


@pytest.mark.long
def test_run_asks_before_it_starts_without_the_changes(designer, recorder):
    publish(designer.server, "asks", {"A": task("a")}, recorder.url)
    designer.open("asks").box("A").click()
    designer.fill("ServiceMethod", "changed")
    designer.panel("Run")
    designer.fill("Transaction id", "declined")
    designer.page.once("dialog", lambda dialog: dialog.dismiss())
    designer.button("Start an instance").click()

    publish(designer.server, "asks", {"A": task("later")}, recorder.url)
    designer.fill("Transaction id", "accepted")
    designer.page.once("dialog", lambda dialog: dialog.accept())
    designer.button("Start an instance").click()
    expect(designer.box("A")).to_have_attribute("data-mark", "done")
    assert [(one.transaction_id, one.path) for one in recorder.calls()] == [("accepted", "/a")]
    expect(designer.open("asks").notices).to_contain_text("made from version 1")


@pytest.mark.long
def test_wait_and_timeout_are_drawn_published_and_shown_on_the_instance(designer, recorder):
    publish(designer.server, "waits", {"A": task("a", "End", IsForUpdate=False), "End": SUCCEED}, recorder.url)
    designer.open("waits").box("A").click()
    designer.fill("Timeout", "2.50")
    designer.edge("A", "Next").dispatch_event("click")
    designer.add("Wait", "Approval", Signal="approved", Timeout="600")
    designer.control("OnTimeout").select_option("continue")
    designer.publish(2)
    assert '"Timeout": 2.50' in designer.export()
    wait = {"Type": "Wait", "Signal": "approved", "Timeout": 600, "OnTimeout": "continue", "Next": "End"}
    assert published(designer.server, "waits")["definition"]["States"]["Approval"] == wait

    designer.panel("Run")
    designer.fill("Transaction id", "waiting-1")
    designer.button("Start an instance").click()
    expect(designer.box("Approval")).to_have_attribute("data-mark", "waiting")
    designer.server.client.signal("waiting-1", "approved")
    expect(designer.box("End")).to_have_attribute("data-mark", "reached")
