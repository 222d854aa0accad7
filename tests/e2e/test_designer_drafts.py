"""The designer loses no draft, and overwrites no version that its user has not seen."""

import pytest
from playwright.sync_api import expect

from tcc.errors import RequestError
from tests.support.browser import sign_in
from tests.support.designer import TOKEN, publish, published
from tests.support.machines import SUCCEED, machine, task

STATES = {"A": task("a", "B"), "B": task("b")}


def set_method(designer, state, method):
    designer.box(state).click()
    designer.fill("ServiceMethod", method)
    designer.settle()


def methods(server, name):
    return [state["ServiceMethod"] for state in published(server, name)["definition"]["States"].values()]


def test_draft_survives_a_reload_a_closed_tab_and_the_end_of_the_session(designer):
    publish(designer.server, "kept", STATES)
    first = designer.another_tab("kept")
    set_method(first, "A", "changed")
    first.panel("Machine")
    first.fill("Address of shop", "http://127.0.0.1:9/new")
    first.page.reload()
    expect(first.notices).to_contain_text("is restored")
    first.page.close()

    designer.open("kept").page.context.clear_cookies()
    designer.button("Publish").click()
    expect(designer.notices).to_contain_text("The session has ended")
    sign_in(designer.page.context.new_page(), f"{designer.server.url}/console/", TOKEN)
    designer.button("Publish").click()
    expect(designer.dialog.locator("summary")).to_have_text(["Address of shop", "A · ServiceMethod"])
    expect(designer.dialog.locator("ins")).to_have_text(["http://127.0.0.1:9/new", "changed"])
    designer.confirm(2)
    assert published(designer.server, "kept")["services"] == {"shop": "http://127.0.0.1:9/new"}
    assert methods(designer.server, "kept") == ["changed", "b"]
    assert designer.page.evaluate("localStorage.length") == 0


@pytest.mark.long
def test_second_tab_must_see_what_the_first_published(designer):
    publish(designer.server, "shared", STATES)
    second = designer.open("shared").another_tab("shared")
    set_method(second, "B", "second")
    second.button("Publish").click()
    expect(second.button("Publish version 2")).to_be_visible()
    set_method(designer, "A", "first")
    designer.publish(2)

    second.button("Publish version 2").click()
    expect(second.dialog).to_contain_text("Version 2 of shared is newer than your draft")
    expect(second.dialog.locator("ins")).to_have_text(["first"])
    assert methods(designer.server, "shared") == ["first", "b"]
    second.button("Add them to my draft").click()
    second.publish(3)
    assert methods(designer.server, "shared") == ["first", "second"]


def test_publishing_refuses_to_replace_another_version_than_the_one_named(designer_server):
    def put(state, replaces):
        body = {"definition": machine({state: SUCCEED}), "replaces": replaces}
        return designer_server.client.request("PUT", "/v1/machines/named", body)["version"]

    assert [put("A", 0), put("A", 0), put("B", 1)] == [1, 1, 2]
    for stale in (0, 1, 3):
        with pytest.raises(RequestError) as refusal:
            put("C", stale)
        assert (refusal.value.status, refusal.value.code) == (409, "version_conflict")


@pytest.mark.long
def test_contested_changes_keep_the_drafts_value_and_are_shown_before_publishing(designer):
    publish(designer.server, "contested", STATES)
    set_method(designer.open("contested"), "A", "mine")
    publish(designer.server, "contested", {"A": task("theirs", "B"), "B": task("b", "C"), "C": task("c")})
    designer.button("Publish").click()
    expect(designer.dialog.locator("summary", has_text="yours is kept")).to_contain_text("A · ServiceMethod")
    designer.button("Add them to my draft").click()
    designer.button("Publish").click()
    expect(designer.dialog.locator("del")).to_have_text(["theirs"])
    designer.confirm(3)
    assert methods(designer.server, "contested") == ["mine", "b", "c"]


@pytest.mark.long
def test_new_machine_does_not_replace_one_of_its_name_unseen(designer):
    publish(designer.server, "taken", STATES)
    designer.open_file(machine({"End": SUCCEED}, Name="taken"))
    designer.button("Publish").click()
    expect(designer.dialog).to_contain_text("A machine named taken exists")
    designer.button("Compare with it").click()
    expect(designer.dialog).to_contain_text("Removed A")
    designer.confirm(2)


@pytest.mark.long
def test_two_tabs_keep_a_draft_each(designer):
    publish(designer.server, "twice", STATES)
    set_method(designer.open("twice"), "A", "first")
    second = designer.another_tab("twice")
    expect(second.notices).to_contain_text("Another tab has")
    set_method(second, "B", "second")
    for tab, expected in ((designer, ["first", "b"]), (second, ["a", "second"])):
        tab.page.reload()
        assert [state["ServiceMethod"] for state in tab.states().values()] == expected
    second.page.goto(f"{designer.server.url}/console/machines/")
    expect(second.page.locator("#drafts a")).to_have_text(["twice", "twice"])


@pytest.mark.long
def test_editing_goes_on_while_the_coordinator_is_away(designer):
    publish(designer.server, "away", STATES)
    designer.open("away").page.context.set_offline(True)
    designer.box("B").press("Delete")
    expect(designer.notices).to_contain_text("does not answer")
    expect(designer.faults).not_to_have_text("No faults")
    designer.page.context.set_offline(False)
    expect(designer.notices).to_be_empty()
    designer.publish(2)
    assert methods(designer.server, "away") == ["a"]


@pytest.mark.long
def test_full_storage_is_told_and_guards_the_tab(designer):
    designer.page.evaluate("() => { Storage.prototype.setItem = () => { throw new DOMException('full'); }; }")
    designer.add("Succeed", "End")
    expect(designer.notices).to_contain_text("cannot keep the draft")
    with designer.page.expect_event("dialog") as asked:
        designer.page.close(run_before_unload=True)
    assert asked.value.type == "beforeunload"
    asked.value.accept()
