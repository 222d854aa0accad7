"""Seata's own test cases, on a real coordinator. Each gives Seata's result, or a difference in docs/seata.md."""

import csv
import json
from collections import defaultdict

import pytest

from coordinator.modes.machine.loading import load
from tcc import RequestError
from tests.support.processes import ROOT, CoordinatorProcess, wait_until
from tests.support.recorder import Answer, Recorder

SAMPLES = ROOT.parent / "shared" / "seata"
if not (SAMPLES / "cases.tsv").exists():
    pytest.skip("Seata's samples are not beside the project", allow_module_level=True)

CASES = defaultdict(list)
for row in csv.DictReader((SAMPLES / "cases.tsv").read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE):
    CASES[int(row["case"])].append(row)

SCRIPT_CASES = (10, 11, 12, 13)
DEMO_EXCEPTION = {"code": "org.apache.seata.saga.engine.mock.DemoException", "message": "demo"}


def demo_service(call):
    method, argument = call.path.strip("/"), call.json
    if method == "complexParameterMethod":
        return Answer(body=argument[2])
    options = argument if isinstance(argument, dict) else {}
    if method == "randomExceptionMethod" or options.get("throwException") == "true":
        return Answer(409, DEMO_EXCEPTION)
    return Answer(body=call.body, delay=options.get("sleepTime", 0) / 1000)


@pytest.fixture(scope="module")
def services():
    with Recorder() as recorder:
        recorder.default = demo_service
        yield {"demoService": recorder.url}


@pytest.fixture(scope="module")
def client(tmp_path_factory, services):
    """Of a coordinator of its own, since some cases stay stuck."""
    texts = [path.read_text("utf-8") for path in SAMPLES.glob("*.json") if "script" not in path.name]
    with CoordinatorProcess(f"sqlite:///{tmp_path_factory.mktemp('seata')}/coordinator.db") as coordinator:
        for text in sorted(texts, key=lambda text: "SubStateMachine" in text):
            body = {"definition": text, "services": services}
            coordinator.client.request("PUT", f"/v1/machines/{load(text)['Name']}", body)
        yield coordinator.client


def at_rest(client, id, is_recovering):
    """The transaction once it has finished, is stuck, or has come to an ending that forward recovery retries."""

    def look():
        found = client.get(id)
        has_ended = is_recovering and found.state == "running" and found.machine["status"] != "RU"
        return found if found.finished or found.stuck or has_ended else None

    return wait_until(look)


def start(client, id, row, **options):
    return client.submit(mode="machine", machine=row["machine"], input=json.loads(row["params"]), id=id, **options)


@pytest.mark.parametrize("case", [case for case in CASES if case not in SCRIPT_CASES])
def test_case_gives_seatas_result(client, case):
    id, rows = f"seata-{case}", CASES[case]
    for row in rows:
        if row["operation"] == "forward":
            client.retry(id, input=json.loads(row["params"]))
        elif row["operation"] == "compensate":
            client.abort(id)
        elif len(rows) > 1:  # Seata leaves a failed instance for its caller to steer; here that is forward recovery.
            start(client, id, row, recovery="forward")
        else:
            start(client, id, row, **({"timeout": 1.5} if "run limit 1500 ms" in row["other_assertions"] else {}))
        transaction = at_rest(client, id, is_recovering=len(rows) > 1 and row is rows[0])
        for column in ("status", "compensation_status"):
            assert row[column] == "-" or (transaction.machine[column] or "null") in row[column].split(" or ")
    assert transaction.committed == (transaction.machine["status"] == "SU")
    if "error recorded" in row["other_assertions"]:
        assert transaction.machine["error"] is not None
    assert OTHER_ASSERTIONS.get(case, lambda _: True)(transaction)


@pytest.mark.parametrize("case", [case for case, rows in CASES.items() if len(rows) > 1])
def test_start_of_a_steered_case_gives_seatas_status_without_forward_recovery_too(client, case):
    row = CASES[case][0]
    transaction = at_rest(client, start(client, f"seata-plain-{case}", row).id, is_recovering=False)
    assert (transaction.machine["status"], transaction.aborted) == (row["status"], True)


def attempts(transaction):
    return {name: branch.attempts for name, branch in transaction.branches.items()}


# Where Seata counts stored records to show that retries add none, the branches are counted.
OTHER_ASSERTIONS = {
    1: lambda done: done.committed,
    2: lambda done: done.machine["context"]["_business_key_"] == done.id,
    5: lambda done: done.reason.code == "StateMachineNoChoiceMatched",
    8: lambda done: (
        done.machine["context"]["FirstState_business_key_"] == done.branches["FirstState"].result["fooBusinessKey"]
    ),
    14: lambda done: attempts(done) == {"FirstState": 1, "SecondState": 4},
    19: lambda done: done.machine["context"]["complexParameterMethodResult"]["name"] == "lilei",
    22: lambda done: list(done.branches) == ["FirstState", "SecondState"],
    23: lambda done: list(done.branches) == ["FirstState", "ThirdState"],
    24: lambda done: len({name.partition(".")[0] for name in done.branches}) == 2,
    25: lambda done: len({name.partition(".")[0] for name in done.branches}) == 2,
}


def test_difference_in_case_2_a_repeated_business_key_joins_the_first_run(client):
    first, again = (start(client, "seata-repeated", CASES[2][0]) for _ in range(2))
    assert again.created_at == first.created_at
    assert attempts(client.wait(first.id)) == {"FirstState": 1, "SecondState": 1}


@pytest.mark.parametrize("case", SCRIPT_CASES)
def test_difference_a_script_is_refused_at_publishing(client, services, case):
    [row] = CASES[case]
    body = {"definition": (SAMPLES / row["file"]).read_text("utf-8"), "services": services}
    with pytest.raises(RequestError, match=r"state 'ScriptState'.*Python function"):
        client.request("PUT", f"/v1/machines/{row['machine']}", body)
