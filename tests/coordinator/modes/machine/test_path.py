"""An instance's path names the edge that it took from each state, and the state at which it failed."""

import pytest

from tests.support.machines import SUCCEED, Driver, catch, choice, machine, refused, task


def path(states, input=None, replies=None):
    entries = Driver(machine(states | {"End": SUCCEED}), input, replies).run().view["machine"]["path"]
    return [(entry["state"], entry["exit"], entry["error"]) for entry in entries]


@pytest.mark.parametrize(("n", "exit"), [(1, "Choices.1"), (2, "Choices.2"), (3, "Default")])
def test_choices_with_one_target_are_told_apart(n, exit):
    rules = [{"Next": "End"}, {"Expression": "[n] == 1", "Next": "End"}, {"Expression": "[n] == 2", "Next": "End"}]
    states = {"Which": {"Type": "Choice", "Choices": rules, "Default": "End"}}
    assert path(states, {"n": n}) == [("Which", exit, None), ("End", None, None)]


@pytest.mark.parametrize(("code", "exit"), [(None, "Next"), ("Busy", "Catch.0"), ("Other", "Catch.1")])
def test_catches_with_one_target_are_told_apart(code, exit):
    states = {"Pay": task("pay", "End", Catch=catch("End", "Busy") + catch("End"))}
    assert path(states, replies=code and {"pay": refused(code)})[0] == ("Pay", exit, code)


def test_choice_that_cannot_choose_has_the_error():
    assert path({"Which": choice("[n] == 1", "End")}, {"n": 2}) == [("Which", None, "StateMachineNoChoiceMatched")]


def test_state_that_cannot_be_entered_ends_the_path():
    states = {"Look": task("look", "Each"), "Each": task("each", "End", Loop={"Collection": "$.[n]"})}
    look, (state, exit, error) = path(states, {"n": 2})
    assert (look, state, exit, bool(error)) == (("Look", "Next", None), "Each", None, True)
