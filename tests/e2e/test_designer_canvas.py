"""The canvas, with a machine of 100 states, in the designer and on an instance's page."""

import json
import random

import pytest
from playwright.sync_api import expect

from tests.support.designer import WINDOW, long_flow, publish
from tests.support.machines import FAIL, SUCCEED, call, catch, choice, machine, task, trigger, update
from tests.support.recorder import Answer

# Names each pair of boxes that overlap, and each edge that runs through a box.
COLLISIONS = """async (definitions) => {
  const { arrange } = await import("/console/machines/static/layout.js");
  const meets = (box, a, b) => Math.min(a.x, b.x) < box.x + box.width / 2 && Math.max(a.x, b.x) > box.x - box.width / 2
    && Math.min(a.y, b.y) < box.y + box.height / 2 && Math.max(a.y, b.y) > box.y - box.height / 2;
  return definitions.flatMap((definition, n) => {
    const { boxes, routes } = arrange(definition);
    const corners = ({ x, y, width, height }) => [-0.5, 0.5].map((to) => ({ x: x + to * width, y: y + to * height }));
    return [...boxes.values()].flatMap((box) => [
      ...[...boxes.values()].filter((other) => other !== box && meets(box, ...corners(other))).map(({ name }) => name),
      ...routes.filter(({ from, to }) => from !== box && to !== box)
        .filter(({ points }) => points.slice(1).some((end, k) => meets(box, points[k], end)))
        .map(({ source, field }) => `${source}.${field}`),
    ].map((other) => `${n}: ${other} on ${box.name}`));
  });
}"""


def centre(locator):
    box = locator.bounding_box()
    return pytest.approx((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2), abs=1.5)


def shape(designer, name):
    return designer.box(name).locator(".shape")


def expect_in_view(designer, name):
    expect(shape(designer, name)).to_be_in_viewport(ratio=0.99)
    assert shape(designer, name).bounding_box()["height"] > 36


def test_large_machine_opens_readable_and_the_view_follows_the_work(designer):
    states = long_flow(44)
    assert len(machine(states)["States"]) == 100
    publish(designer.server, "large", states)
    page = designer.open("large").page
    assert page.evaluate("document.documentElement.scrollHeight") == WINDOW["height"]
    expect_in_view(designer, "Step0")
    places = dict(
        page.locator(".box").evaluate_all(
            "all => all.map((box) => [box.dataset.state, box.getAttribute('transform').slice(10, -1).split(' ')])"
        )
    )
    assert len({x for name, (x, _) in places.items() if name.startswith(("Step", "Check", "Done"))}) == 1
    assert all(places[f"Step{n}"][1] == places[f"undo_step{n}"][1] for n in range(44))

    designer.fill("Find a state", "step30")
    expect_in_view(designer, "Step30")
    before = centre(shape(designer, "Step30"))
    page.mouse.move(*before.expected)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    expect(page.get_by_title("Actual size")).to_have_text("123%")
    assert centre(shape(designer, "Step30")).expected == before

    designer.edge("Step29", "Next").dispatch_event("click")
    designer.add("Task", "Added")
    expect_in_view(designer, "Added")
    expect(designer.edge("Added", "Next")).to_have_attribute("data-edge", "Added → Step30")
    designer.button("Fit").click()
    for name in ("Step0", "No"):
        expect(shape(designer, name)).to_be_in_viewport()
    designer.faults.get_by_role("button", name="Added · ServiceMethod").click()
    expect_in_view(designer, "Added")
    expect(designer.control("ServiceMethod")).to_be_focused()


@pytest.mark.long
def test_fault_leads_to_its_line(designer):
    def line():
        return designer.page.locator(".active-line")

    text = json.dumps(machine(long_flow(44), Name="lines"), indent=2)
    designer.open_file(text.replace('"step33",', '"step33"').encode())
    designer.faults.get_by_role("button", name="bad JSON").click()
    expect(line()).to_contain_text('"Next": "Step34"')
    expect(line()).to_be_in_viewport()
    designer.open_file(text.replace('"Next": "Step9"', '"Next": "Nowhere"').encode())
    designer.faults.get_by_role("button", name="Step8 · Next").click()
    expect(line()).to_contain_text("Nowhere")
    expect(line()).to_be_in_viewport()


def tangle(chance, size):
    names = [f"S{n}" for n in range(size)]
    states = {}
    for n, name in enumerate(names):
        then, other = names[n + 1] if n + 1 < size else "End", chance.choice([*names, "Back", "No", "End"])
        kinds = [task(name, then), update(name, then), update(name, then, Catch=catch(other)), task(name, other)]
        states[name] = chance.choice([*kinds, choice("[n] > 0", other, then)])
    return machine(states | {"End": SUCCEED, "Back": trigger("No"), "No": FAIL})


@pytest.mark.long
def test_no_box_or_edge_lies_on_a_box(designer):
    definitions = [tangle(random.Random(seed), 3 + seed % 40) for seed in range(200)]
    assert designer.page.evaluate(COLLISIONS, [machine(long_flow(44)), *definitions]) == []


def test_instance_shows_the_edges_taken_the_failure_and_only_compensations_that_were_called(designer, recorder):
    rules = [{"Expression": f"[n] == {n}", "Next": "Pay"} for n in (1, 2)]
    states = {"Hold": update("hold", "Which"), "Which": {"Type": "Choice", "Choices": rules, "Default": "Pay"}}
    states |= {"Pay": update("pay", Catch=catch("Back", "Busy") + catch("Back")), "Back": trigger()}
    publish(designer.server, "marked", states, recorder.url)
    recorder.script("/pay", Answer(409, b'{"code": "NoFunds"}'))
    release = recorder.hold("/undo_pay")
    body = {"id": "marked-1", "mode": "machine", "machine": "marked", "input": {"n": 2}, "wait": 0}
    designer.server.client.request("POST", "/v1/transactions", body)
    recorder.wait_for("/undo_pay")
    page = designer.page
    page.goto(f"{designer.server.url}/console/transactions/marked-1")
    expect(designer.box("undo_pay")).to_have_attribute("data-mark", "running")
    expect(designer.box("undo_hold")).to_have_class("box unvisited")
    taken = page.locator(".taken[data-field]").evaluate_all("all => all.map(({dataset}) => dataset.field)")
    assert sorted(taken) == ["Catch.1", "Choices.1", "CompensateState", "Next"]

    designer.button("Zoom in").click()
    zoom = page.get_by_title("Actual size").text_content()
    release.set()
    expect(designer.box("undo_hold")).to_have_attribute("data-mark", "done")
    expect(designer.box("Pay").locator(".badge")).to_have_text(["compensated", "NoFunds"])
    expect(page.get_by_title("Actual size")).to_have_text(zoom)


@pytest.mark.long
def test_compensation_that_a_person_resolved_is_not_shown_as_done(designer, recorder):
    publish(designer.server, "inner", {"Pack": update("pack")}, recorder.url)
    publish(designer.server, "around", {"Sub": call("inner", "No"), "No": FAIL}, recorder.url)
    recorder.script("/undo_pack", *[Answer(500)] * 50)
    body = {"id": "resolved-1", "mode": "machine", "machine": "around", "wait": 0}
    designer.server.client.request("POST", "/v1/transactions", body)
    recorder.wait_for("/undo_pack")
    designer.page.goto(f"{designer.server.url}/console/transactions/resolved-1")
    expect(designer.box("undo_pack")).to_have_attribute("data-mark", "failing")
    designer.server.client.resolve("resolved-1", "Sub.Pack", "unpacked by hand")
    for name in ("undo_pack", "Pack", "Sub"):
        expect(designer.box(name)).to_have_attribute("data-mark", "resolved")
