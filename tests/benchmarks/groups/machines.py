"""State machines on SQLite.

wrk starts a machine of two tasks, and the saga that makes the same two calls, from 64 callers. Each task has an input
expression, an output and a compensation. The loop runs one task for each element, one at a time; its cost per element
is the latency of one caller divided by the elements.
"""

import random

from tests.benchmarks import systems, workloads


def run(bench):
    participants, coordinator = bench.participants(), systems.serve(bench)
    services = dict(zip(workloads.BRANCH_NAMES, participants.urls, strict=True))
    loop = {"Collection": "$.[elements]", "Parallel": 1, "ElementVariableName": "element"}
    definitions = {
        "order": _task("stock", "stock", Next="card") | _task("card", "card", Next="Done"),
        "loop": _task("stock", "element", Next="Done", Loop=loop),
    }
    for name, states in definitions.items():
        definition = {"Name": name, "StartState": "stock", "States": states | {"Done": {"Type": "Succeed"}}}
        body = {"definition": definition, "services": {key: url for key, url in services.items() if key in states}}
        coordinator.process.client.request("PUT", f"/v1/machines/{name}", body)

    order = workloads.machine("order", lambda: {name: workloads.payload() for name in services}, calls=2)
    machine, saga = rates = bench.rates(
        coordinator.under_wrk("Two-task machine", order, participants),
        coordinator.under_wrk("Two-step saga", workloads.saga(participants.urls), participants),
    )
    yield from (*rates, machine.over(saga, at_least=0.7))

    def loop_over(count):
        workload = workloads.machine("loop", lambda: {"elements": random.sample(range(10**9), count)}, calls=count)
        return coordinator.under_wrk(f"Loop of {count:,}", workload, participants, callers=1)

    short, long = bench.latencies(loop_over(100), loop_over(1000))
    short, long = short.per(100, "element"), long.per(1000, "element")
    yield from (short, long, long.over(short, "Per element, 1,000 ÷ 100", at_most=2))


def _task(service, variable, **attributes):
    call = {"Type": "ServiceTask", "ServiceName": service}
    flow = {"Input": [f"$.[{variable}]"], "Output": {f"{service}Result": "$.#root"}}
    return {
        service: call | flow | {"ServiceMethod": "action", "CompensateState": f"undo_{service}"} | attributes,
        f"undo_{service}": call | {"ServiceMethod": "compensate"},
    }
