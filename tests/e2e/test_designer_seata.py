"""A file from Seata's designer keeps its layout here, and the keys that Seata draws from follow each edit."""

import json

import pytest

from tests.support.machines import SUCCEED, catch, choice, task, trigger, update


def placed(x, y, width=100, height=80):
    return {"style": {"bounds": {"x": x, "y": y, "width": width, "height": height}}}


def edge(kind, source, target, *points):
    style = {"waypoints": [{"x": x, "y": y} for x, y in points], "source": source, "target": target}
    return {target: {"style": style, "Type": kind}}


def seata_file():
    states = {
        "Pay": update("pay", "Big", Catch=catch("Back"), **placed(300, 178)),
        "undo_pay": task("undo_pay", IsForCompensation=True, **placed(300, 330)),
        "Big": choice("[n] > 9", "Tell", "End") | placed(460, 193, 50, 50),
        "Tell": task("tell", "End", **placed(590, 178)),
        "Back": trigger() | placed(467, 70, 36, 36),
        "End": SUCCEED | placed(622, 350, 36, 36),
    }
    states["Pay"]["edge"] = edge("Transition", "Pay", "Big", (400, 218), (431, 218), (460, 218))
    states["Pay"]["edge"] |= edge("Compensation", "Pay", "undo_pay", (350, 258), (350, 330))
    caught = edge("ExceptionMatch", "Pay", "Back", (370, 160), (370, 88), (467, 88))
    states["Pay"]["catch"] = placed(352, 160, 36, 36) | {"edge": caught}
    states["Big"]["Choices"].append({"Expression": "", "Next": "End"})
    states["Big"]["edge"] = edge("ChoiceEntry", "Big", "Tell", (510, 218), (590, 218))
    states["Big"]["edge"] |= edge("ChoiceEntry", "Big", "End", (485, 243), (485, 368), (622, 368))
    states["Tell"]["edge"] = edge("Transition", "Tell", "End", (640, 258), (640, 350))
    start = {"style": {"waypoints": [{"x": 236, "y": 218}, {"x": 300, "y": 218}], "target": "Pay"}}
    top = {"Name": "drawn", "StartState": "Pay", **placed(200, 200, 36, 36), "edge": start | {"Type": "Transition"}}
    return top | {"States": {name: state | {"Name": name} for name, state in states.items()}}


def drawn_by_seata(definition):
    """The edges that Seata's designer would draw. It needs a name and bounds of each state, and edges that touch."""
    states, found = definition["States"], set()
    for name, state in states.items():
        assert state["Name"] == name
        assert ("catch" in state) == ("Catch" in state)
        for holder in (state, state.get("catch", {})):
            for entry in holder.get("edge", {}).values():
                style = entry["style"]
                assert touches(style["waypoints"][0], holder)
                assert touches(style["waypoints"][-1], states[style["target"]])
                found.add((style["source"], entry["Type"], style["target"]))
    assert touches(definition["edge"]["style"]["waypoints"][-1], states[definition["StartState"]])
    assert definition["edge"]["style"]["target"] == definition["StartState"]
    return found


def touches(point, holder):
    x, y, width, height = holder["style"]["bounds"].values()
    return x <= point["x"] <= x + width and y <= point["y"] <= y + height


def edit(designer):
    designer.box("Pay").click()
    designer.fill("State name", "Charge")
    designer.edge("Big", "Default").locator("text").click()
    designer.add("Task", "Log", ServiceMethod="log")
    designer.connect("Log", "catch", "Back")
    designer.connect("Big", "choice", "Tell")
    designer.page.keyboard.type("[n] < 0")
    designer.settle().box("Tell").drag_to(designer.box("Tell"), target_position={"x": 70, "y": -40}, force=True)


EDITED = {
    ("Charge", "Transition", "Big"),
    ("Charge", "Compensation", "undo_pay"),
    ("Charge", "ExceptionMatch", "Back"),
    ("Big", "ChoiceEntry", "Tell"),
    ("Big", "ChoiceEntry", "Log"),
    ("Log", "Transition", "End"),
    ("Log", "ExceptionMatch", "Back"),
    ("Tell", "Transition", "End"),
}


@pytest.mark.long
def test_edits_reach_seatas_keys_and_leave_the_rest_of_the_layout(designer):
    before = seata_file()
    designer.open_file(before)
    assert designer.export() == json.dumps(before)
    edit(designer)
    after = json.loads(designer.export())
    assert drawn_by_seata(after) == EDITED
    old, new = before["States"], after["States"]
    for name in ("undo_pay", "Big", "Back", "End"):
        assert new[name]["style"] == old[name]["style"]
    assert new["Charge"]["edge"]["Big"]["style"]["waypoints"] == old["Pay"]["edge"]["Big"]["style"]["waypoints"]
    moved = new["Tell"]["style"]["bounds"]
    assert (moved["width"], moved["height"], moved["y"] < 178) == (100, 80, True)
    assert [rule["Expression"] for rule in new["Big"]["Choices"]] == ["[n] > 9", "[n] < 0"]


@pytest.mark.long
def test_edit_of_the_text_and_arranging_reach_them_too(designer):
    definition = seata_file()
    definition["States"]["Tell"]["Next"] = "Extra"
    definition["States"]["Extra"] = task("extra", "End")
    del definition["States"]["Pay"]["Catch"]
    designer.open_file(definition)
    edges = drawn_by_seata(json.loads(designer.export()))
    assert {edge for edge in edges if edge[0] in ("Tell", "Extra")} == {
        ("Tell", "Transition", "Extra"),
        ("Extra", "Transition", "End"),
    }
    designer.button("Arrange").click()
    assert drawn_by_seata(json.loads(designer.export())) == edges
