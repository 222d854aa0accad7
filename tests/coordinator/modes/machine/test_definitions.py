import json
from decimal import Decimal

import pytest

from coordinator.modes.machine import drawing
from coordinator.modes.machine.faults import InvalidMachine
from coordinator.modes.machine.loading import load
from coordinator.modes.machine.validation import check_references, compile_machine, examine
from tests.support.machines import SUCCEED, Driver, call, choice, machine, refused, task, trigger, update

YAML = """\
# 订单
Name: order
StartState: 扣款
common: &shop {Type: ServiceTask, ServiceName: shop}
States:
  扣款:
    <<: *shop
    ServiceMethod: pay   # 付款
    Input: [{sum: 12345678901234567.10, zip: 01234, country: no, day: 2024-01-02, all: $.#root}]
    Status:
      "#root == true": SU
      # "#root == false": FA
"""
PAY = task("pay", Status={"#root == true": "SU"})
del PAY["Next"]
PAY["Input"] = [
    {"sum": Decimal("12345678901234567.10"), "zip": "01234", "country": "no", "day": "2024-01-02", "all": "$.#root"}
]


def faults_of(definition):
    checked, faults = examine("main", load(definition), {})
    return [str(fault) for fault in faults + check_references(checked, ["child"], ["shop"])]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_yaml_and_json_read_alike_however_they_were_saved(encoding, newline):
    assert load(YAML.replace("\n", newline).encode(encoding))["States"] == {"扣款": PAY}
    text = '{\n"Comment": "订单", "Input": 1.10\n}\n'
    assert repr(load(text.replace("\n", newline).encode(encoding))) == "{'Comment': '订单', 'Input': Decimal('1.10')}"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "a definition is a map"),
        ("{}".encode("utf-16"), "save it as UTF-8"),
        ('{/* one\n */ "a" 1}', "line 2, column 9"),
        ('{"a": NaN}', "not a JSON number"),
        ('{"States": {"A": {}, "A": {"Type": "Fail"}}}', "'A' appears twice"),
        ("A: 1\nA: 2", "line 2.*appears twice"),
        ("Status:\n  #root == true: SU", "line 2.*comment"),
        ("Expression: a == #root.b", "line 1.*comment"),
        ("Next: A\nExpression: [a] == 1", "line 2.*put quotes"),
        ("Expression: !paid", "put quotes"),
        ("a: !!python/object/apply:os.getcwd []\nb: \x00", "bad YAML"),
        ("a: &a [*a]", "nested"),
        ('{"a": ' + "[" * 100 + "]" * 100 + "}", "nested"),
        ("a0: &a0 " + "x" * 999 + "".join(f"\na{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(40)), "aliases"),
        ("Comment: 订单".encode("gbk"), "not UTF-8 at byte 9"),
        ('{"nodes": [{"id": "1"}]}', "stateType"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_unreadable_text_is_refused_with_its_cause(text, cause):
    with pytest.raises(InvalidMachine, match=cause):
        load(text)


def test_json_may_have_comments_and_trailing_commas_as_in_seata():
    text = '// 订单\n{"a": "http://x/*y*/ \\" ,]", /* "b": 1, */ "c": [1, // "\n ],\n}'
    assert load(text) == {"a": 'http://x/*y*/ " ,]', "c": [1]}


def node(name, kind, x=0, y=0, **attributes):
    return {"id": name, "stateId": name, "stateType": kind, "stateProps": attributes, "x": x, "y": y, "size": "100*40"}


def edge(source, target, **attributes):
    return {"source": source, "target": target, "stateProps": attributes}


def test_older_designer_export_runs_and_keeps_its_layout():
    nodes = [
        node("Start", "Start", StateMachine={"Name": "drawn"}),
        node("Big", "Choice", 0, 100),
        node("Pay", "ServiceTask", 50.5, 200, ServiceName="shop", ServiceMethod="pay"),
        node("Catch", "Catch", 100, 220),
        node("Refund", "Compensation", 300, 200, ServiceName="shop", ServiceMethod="refund"),
        node("Back", "CompensationTrigger", 300, 300),
        node("End", "Succeed", 0, 300),
    ]
    edges = [edge("Start", "Big"), edge("Big", "End", Expression="", Default=True), edge("Pay", "Refund")]
    edges += [edge("Big", "Pay", Expression="[sum] > 0"), edge("Pay", "End"), edge("Catch", "Back", Exceptions=["No"])]
    definition = load(json.dumps({"nodes": nodes, "edges": edges}))
    assert definition["States"]["Pay"]["style"] == {"bounds": {"x": 0, "y": 180, "width": 100, "height": 40}}
    driver = Driver(definition, {"sum": 1}, {"pay": refused()}).run()
    assert (driver.methods, driver.ending) == (["pay", "refund"], ("aborted", "UN", "SU"))


def test_newer_designer_export_runs_with_its_layout_and_blank_attributes():
    layout = {"style": {"bounds": {"x": 1, "y": 2, "width": 3, "height": 4}}, "edge": {"Pay": {"style": {}}}}
    choices = [{"Expression": "", "Next": "End"}, {"Expression": "[sum] > 0", "Next": "Pay"}]
    states = {
        "Big": {"Type": "Choice", "Name": "Big", "Choices": choices, "Default": "End", **layout},
        "Pay": task("pay", "", Input=[{}], Output={}, Status={}, Retry=[], catch={"style": {}}, **layout),
        "End": SUCCEED,
    }
    definition = load(machine(states, **layout))
    assert definition["States"]["Pay"]["style"] == layout["style"]
    assert [Driver(definition, {"sum": amount}).run().methods for amount in (0, 1)] == [[], ["pay"]]


def test_every_fault_is_reported_at_once_with_its_state():
    states = {
        "A": task("a", "Bee", Input=["$.[a] +"], ServiceName="shoop"),
        "Be": choice("[a] ==", "C", "C"),
        "C": {"Type": "Fork"},
    }
    assert faults_of(machine(states, RecoverStrategy="Sideways")) == [
        "RecoverStrategy: must be Compensate or Forward",
        "state 'A', Input: bad expression '[a] +': it ends too early",
        "state 'Be', Choices.0.Expression: bad expression '[a] ==': it ends too early",
        "state 'C', Type: 'Fork' is none of ServiceTask, Choice, CompensationTrigger, Succeed, Fail, SubStateMachine, "
        "CompensateSubMachine, Wait",
        "state 'A', Next: there is no state 'Bee'; did you mean 'Be'?",
        "state 'A', ServiceName: the service 'shoop' is not bound to an address; did you mean 'shop'?",
    ]


@pytest.mark.parametrize(
    ("states", "fault"),
    [
        ({"A": task("a", "B"), "B": choice("[a]", "A", "A")}, "state 'B': is in a cycle with no exit"),
        ({"A": trigger("B"), "B": update("b")}, "state 'B': an update task cannot follow"),
        ({"A": update("a", IsAsync="yes")}, "cannot be async"),
        ({"A": task("a", CompensateState="B"), "B": SUCCEED}, "it must be a ServiceTask"),
        ({"A": task("a", CompensateState="A")}, "its own compensation"),
        ({"A": call("child", CompensateState="C"), "C": {"Type": "Succeed"}}, "it must be a CompensateSubMachine"),
        ({"A": {"Type": "CompensateSubMachine"}}, "only as a CompensateState"),
        ({"A": call("main")}, "its own sub-machine"),
        ({"A": task("a", CompensateSate="B")}, "did you mean 'CompensateState'"),
        ({"A": task("a", catch=[{"Next": "A"}])}, "did you mean 'Catch'"),
        ({"A": task("../admin")}, "ServiceMethod"),
        ({"A": task("a", Input=["$5"])}, "write \"$.'$5'\""),
        ({"A": task("a", Status={"#root": "OK"})}, "SU, FA or UN"),
        ({"A": task("a", Retry=[{"IntervalSeconds": 1}])}, "Retry.0.MaxAttempts: is required"),
        ({"A": task("a", Loop={"Collection": "$.[a]", "Parallel": 0})}, "Loop.Parallel: must be a whole number"),
        ({"A": choice(["paid"], "B"), "B": SUCCEED}, "put quotes"),
        ({"A": {"Type": "ScriptTask"}}, "coordinator.publish(definition"),
    ],
)
def test_fault(states, fault):
    assert fault in "\n".join(faults_of(machine(states)))


@pytest.mark.parametrize(
    "junk", [7, True, "x", [], [7], [[]], {}, {"x": []}, [{"Next": {}}], Decimal("1E+999")], ids=repr
)
def test_attribute_of_the_wrong_type_is_a_fault_or_harmless(junk):
    keys = "Type Next Input Output Status Retry Catch Loop Choices Default CompensateState IsAsync ServiceMethod"
    for state in (update("a"), choice("true", "End", "End"), call("child")):
        for key in keys.split():
            definition = machine({"A": state, "End": SUCCEED})
            definition["States"]["A"] = state | {key: junk}
            if faults := faults_of(definition):
                assert all(fault.startswith("state 'A'") for fault in faults)
            else:
                assert Driver(definition, children={"child": machine({"End": SUCCEED})}).run().rules.record.is_settled


def test_mermaid_keeps_names_and_expressions_as_text():
    states = {'say "hi"': choice("[a] < 1 || [b]", "End", "End"), "End": SUCCEED}
    assert drawing.mermaid(compile_machine("m", machine(states), {})).split("\n    ") == [
        "flowchart TD",
        's0{"say #34;hi#34;"}',
        's1(["End"])',
        "start((start)) --> s0",
        's0 -->|"[a] #60; 1 #124;#124; [b]"| s1',
        's0 -->|"default"| s1',
    ]
