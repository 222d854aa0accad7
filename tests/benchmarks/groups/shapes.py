"""Two-branch TCC on SQLite that aborts, nests or is built branch by branch, with 64 callers.

In the abort, one participant refuses its try and both get a cancel. In the nested one, the caller names one branch,
whose try (nginx, as a proxy) adds the other as its child. An open transaction takes four requests that depend on each
other, so `AsyncClient` drives it, and it is compared with the same client sending one request.
"""

from dataclasses import replace

from tests.benchmarks import nginx, programs, systems, workloads


def run(bench):
    coordinator = systems.serve(bench)
    willing, unwilling = bench.participants(), bench.participants(nginx.AT_ONCE, nginx.REFUSING)
    parent = bench.participants(nginx.parent_of(willing.urls[1]), coordinator_port=coordinator.process.port)
    plain = workloads.tcc(willing.urls)
    nested = workloads.tcc(parent.urls, count=1)
    clients = systems.python_callers(bench, programs.clients, coordinator.url, willing.urls)
    nesting = coordinator.under_wrk("Nested", nested, parent)

    one_request, aborted, with_child, by_client, opened = rates = bench.rates(
        coordinator.under_wrk("One request", plain, willing),
        coordinator.under_wrk("Aborted", workloads.aborted_tcc(unwilling.urls), unwilling),
        replace(nesting, witnesses=[*nesting.witnesses, willing.witness(2)]),
        coordinator.under_callers("One request by AsyncClient", clients, "async", plain, willing),
        coordinator.under_callers("Open by AsyncClient", clients, "open", plain, willing),
    )
    yield from rates
    yield from (aborted.over(one_request), with_child.over(one_request), opened.over(by_client))
