"""`Wait` states and a task's `Timeout`. The driver stores and replays the instance after every event."""

import random

import pytest
from msgspec import Raw

from coordinator.core.commands import Abort, Complete, RetryNow, Signal
from coordinator.core.events import Deferred, Queued, Woken
from coordinator.modes.machine.review import review
from coordinator.modes.undo import undo_of
from tcc.errors import RequestError
from tests.support.machines import (
    FAIL,
    PENDING,
    SUCCEED,
    UNREACHABLE,
    Driver,
    call,
    catch,
    choice,
    done,
    machine,
    random_machine,
    task,
    trigger,
    update,
)

DAY = 86400


def wait(signal, then=None, **attributes):
    return {"Type": "Wait", "Signal": signal, "Next": then, **attributes}


def sleep(seconds, then=None):
    return {"Type": "Wait", "Seconds": seconds, "Next": then}


def approval(**attributes):
    gate = wait("approved", "Ship", Output={"by": "$.[data][by]"}, **attributes)
    return machine({"Pay": update("pay", "Gate"), "Gate": gate, "Ship": update("ship", Input=["$.[by]"])})


def code_of(driver, command):
    with pytest.raises(RequestError) as refusal:
        driver.apply(command)
    return refusal.value.code


APPROVED = Signal("approved", Raw(b'{"by": "finance"}'))


@pytest.mark.parametrize("is_early", [False, True])
def test_signal_gives_its_data_to_the_flow(is_early):
    driver = Driver(approval(Timeout=DAY))
    if not is_early:
        assert driver.run(DAY - 1).methods == ["pay"]
    driver.apply(APPROVED, APPROVED).run().apply(APPROVED)
    assert (driver.ending, driver.bodies("ship")) == (("committed", "SU", None), ["finance"])
    assert code_of(driver, Signal("approved")) == "already_signalled"
    assert code_of(driver, Signal("aproved")) == "unknown_signal"
    assert undo_of(driver.rules.mode, "u", 0).branches["Gate"].plan.operations["compensate"] is None


def test_timeout_compensates_and_the_late_sender_is_told():
    driver = Driver(approval(Timeout=DAY)).run(2 * DAY)
    assert [(method, at - 1000) for method, _, _, at in driver.sent] == [("pay", 0), ("undo_pay", DAY)]
    assert (driver.view["state"], driver.view["reason"]["code"]) == ("aborted", "timeout")
    assert code_of(driver, APPROVED) == "timed_out"


def test_refusal_can_be_caught():
    states = {"Gate": wait("approved", Catch=catch("No", "refused")), "No": FAIL}
    driver = Driver(machine(states)).apply(Signal("approved", refused="over budget"))
    assert (driver.view["state"], driver.view["reason"]["code"]) == ("aborted", "SOLD_OUT")


def test_abort_ends_the_wait():
    driver = Driver(approval()).run().apply(Abort()).run()
    assert (driver.methods, driver.view["state"], driver.view["stuck"]) == (["pay", "undo_pay"], "aborted", False)
    assert code_of(driver, APPROVED) == "already_aborted"


def test_complete_stands_in_for_the_signal():
    driver = Driver(approval()).run().apply(Complete("Gate", done({"by": "hand"}))).run()
    assert driver.bodies("ship") == ["hand"]


def test_reminders_repeat_until_the_signal_comes():
    states = {
        "Gate": wait("packed", "Late", Timeout=DAY, OnTimeout="continue", Output={"late": "$.[timed_out]"}),
        "Late": choice("[late]", "Remind", "End"),
        "Remind": task("remind", "Gate", IsForUpdate=False),
        "End": SUCCEED,
    }
    driver = Driver(machine(states)).run(3.5 * DAY).apply(Signal("packed")).run()
    assert (driver.methods, driver.view["state"]) == (["remind"] * 3, "committed")


def test_each_signal_ends_one_wait():
    states = {
        "Gate": wait("vote", "Check", Output={"yes": "$.[data]"}),
        "Check": choice("[yes]", "End", "Rework"),
        "Rework": task("rework", "Gate", IsForUpdate=False),
        "End": SUCCEED,
    }
    driver, no = Driver(machine(states)), Raw(b"false")
    assert driver.apply(Signal("vote", no)).run().apply(Signal("vote", no)).run().methods == ["rework"]
    assert driver.apply(Signal("vote", no, id="second")).methods == ["rework"] * 2
    assert driver.apply(Signal("vote", Raw(b"true"))).run().view["state"] == "committed"


def test_sleep_is_not_cut_short_by_a_retry():
    driver = Driver(machine({"Cool": sleep(3600, "Now"), "Now": sleep(0, "Pay"), "Pay": update("pay")}))
    assert driver.apply(RetryNow(), Woken()).run(3599).methods == []
    assert driver.run(3600).sent[0][3] == 4600


def test_wait_in_a_sub_machine_never_carries_its_compensation():
    child = machine({"Gate": wait("approved", "Hold"), "Hold": wait("packed")})
    main = machine({"Inner": call("child", CompensateState="undo_all")})
    driver = Driver(main, children={"child": child}).apply(APPROVED).apply(Abort()).run()
    assert (driver.methods, driver.view["state"]) == ([], "aborted")


def test_forward_recovery_waits_again():
    driver = Driver(approval(Timeout=10), recovery="forward").run(35)
    assert driver.apply(APPROVED).run().view["state"] == "committed"


@pytest.mark.parametrize(("reply", "methods"), [(PENDING, {"pay", "undo_pay"}), (UNREACHABLE, {"pay"})])
def test_task_timeout_is_an_error_that_can_be_caught(reply, methods):
    retry = [{"MaxAttempts": 1000}]
    states = {"Pay": update("pay", Timeout=30, Retry=retry, Catch=catch("Back", "timeout")), "Back": trigger()}
    driver = Driver(machine(states), replies={"pay": reply}).run(29)
    assert driver.view["state"] == "running"
    view = driver.run(60).view
    assert (view["state"], view["reason"]["code"], set(driver.methods)) == ("aborted", "timeout", methods)


def test_wait_that_keeps_failing_says_why_it_is_stuck():
    view = Driver(approval(Timeout=10), recovery="forward").run(995).view
    gate = view["branches"][1]
    assert (gate["stuck"], gate["last_error"]) == (True, "timeout: signal 'approved' did not come within 10 s")


def test_task_that_times_out_while_its_host_is_paused_says_why_it_is_stuck():
    driver = Driver(machine({"Pay": update("pay", Timeout=1)}), recovery="forward")
    while not driver.view["stuck"]:
        for sent, *_ in [driver.flying.pop()] if driver.flying else []:
            driver.apply(Deferred(sent.branch, sent.attempt, 5, is_our_delay=False))
        driver.now = driver.rules.wake_at()
        driver.apply()
    assert driver.view["branches"][0]["last_error"] == "timeout: the task was not done within 1 s"


def test_task_timeout_does_not_limit_its_compensation():
    definition = machine({"Pay": update("pay", "End", Timeout=1), "End": SUCCEED})
    aborted, committed = Driver(definition, replies={"pay": PENDING}), Driver(definition).run()
    assert aborted.transaction.branches["Pay"].plan.call_timeout == 1
    assert aborted.run().methods == ["pay", "undo_pay"]
    assert aborted.transaction.branches["Pay"].plan.call_timeout is None
    assert committed.rules.mode.undo_plan(committed.transaction.branches["Pay"]).call_timeout is None


def test_task_that_is_still_in_a_queue_is_compensated_at_its_timeout():
    driver = Driver(machine({"Pay": update("pay", Timeout=15)}))
    driver.flying.clear()
    driver.now += 9
    assert driver.apply(Queued("Pay", 1)).run().methods == ["pay", "undo_pay"]


def test_task_that_cannot_be_undone_outlasts_its_timeout():
    driver = Driver(machine({"Payout": task("payout", Timeout=30)}), replies={"payout": [PENDING, done()]}).run(60)
    assert (driver.view["state"], driver.view["stuck"]) == ("running", True)
    assert driver.run(3600).view["state"] == "committed"


def test_forward_recovery_gives_each_round_its_own_time():
    replies = {"pay": [PENDING, PENDING, done()]}
    driver = Driver(machine({"Pay": update("pay", Timeout=30)}), replies=replies, recovery="forward").run()
    assert (driver.methods, driver.view["state"]) == (["pay"] * 3, "committed")


@pytest.mark.parametrize(
    ("states", "field"),
    [
        ({"W": {"Type": "Wait"}}, "Signal"),
        ({"W": wait("a", Seconds=1)}, "Signal"),
        ({"W": wait("a b")}, "Signal"),
        ({"W": wait("a", Timeout=0)}, "Timeout"),
        ({"W": wait("a", Timeout="3d")}, "Timeout"),
        ({"W": wait("a", TimeOut=3)}, "TimeOut"),
        ({"W": wait("a", OnTimeout="continue")}, "OnTimeout"),
        ({"W": wait("a", Timeout=1, OnTimeout="skip")}, "OnTimeout"),
        ({"W": sleep(-1)}, "Seconds"),
        ({"W": sleep(1) | {"Timeout": 1}}, "Timeout"),
        ({"W": wait("a", Retry=[{"MaxAttempts": 1}])}, "Retry"),
        ({"T": trigger("W"), "W": sleep(1)}, None),
        ({"P": update("pay"), "undo_pay": task("undo_pay", Timeout=5)}, "Timeout"),
    ],
)
def test_mistakes_are_named(states, field):
    _, faults, warnings = review("m", machine(states), None, None)
    assert [found.field for found in faults + warnings] == [field]


@pytest.mark.parametrize("seed", range(40))
def test_random_machine_with_waits_replays_and_ends(seed):
    chance = random.Random(seed)
    definition = random_machine(chance)
    states = definition["States"]
    for name in [name for name in "ABC" if states.get(name, {}).get("Next")]:
        then, states[name]["Next"], states[name]["Timeout"] = states[name]["Next"], f"Wait{name}", 20
        on_timeout = chance.choice(["fail", "continue"])
        states[f"Wait{name}"] = chance.choice([sleep(5, then), wait("go", then, Timeout=9, OnTimeout=on_timeout)])
    driver = Driver(definition, {"x": 1}, {"pay": [chance.choice([PENDING, done(1)]), done(1)], "look": done(1)})
    for number in range(4):
        driver.run(chance.choice([0, 3, 10]))
        try:
            driver.apply(chance.choice([Signal("go", id=str(number))] * 4 + [RetryNow(), Abort()]))
        except RequestError as refusal:
            assert refusal.status in (404, 409)
    view = driver.run(10 * DAY).view
    assert view["state"] in ("committed", "aborted")
    undone = {branch for method, branch, *_ in driver.sent if method == "undo_pay"}
    paid = {branch for method, branch, *_ in driver.sent if method == "pay"}
    assert undone == (paid if view["state"] == "aborted" else set())
