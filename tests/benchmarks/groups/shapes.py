"""Two-branch TCC on SQLite that aborts, nests, calls over TLS or is built branch by branch, with 64 callers.

In the abort, one participant refuses its try and both get a cancel. In the nested one, the caller names one branch,
whose try (nginx, as a proxy) adds the other as its child. An open transaction takes four requests that depend on each
other, so `AsyncClient` drives it, and it is compared with the same client sending one request. The TLS
participants are called by name, and have a private authority.
"""

from dataclasses import replace

from tests.benchmarks import nginx, programs, systems, workloads


def run(bench):
    secure = bench.participants(tls=True)
    coordinator = systems.serve(bench, ca_file=secure.ca_file)
    willing, unwilling = bench.participants(), bench.participants(nginx.AT_ONCE, nginx.REFUSING)
    parent = bench.participants(nginx.parent_of(willing.urls[1]), coordinator_port=coordinator.process.port)
    plain = workloads.tcc(willing.urls)
    nested = workloads.tcc(parent.urls, count=1)
    clients = systems.python_callers(bench, programs.clients, coordinator.url, willing.urls)
    nesting = coordinator.under_wrk("Nested", nested, parent)

    one_request, aborted, with_child, over_tls, by_client, opened = rates = bench.rates(
        coordinator.under_wrk("One request", plain, willing),
        coordinator.under_wrk("Aborted", workloads.aborted_tcc(unwilling.urls), unwilling),
        replace(nesting, witnesses=[*nesting.witnesses, willing.witness(2)]),
        coordinator.under_wrk("Over TLS", workloads.tcc(secure.urls), secure),
        coordinator.under_callers("One request by AsyncClient", clients, "async", plain, willing),
        coordinator.under_callers("Open by AsyncClient", clients, "open", plain, willing),
    )
    yield from rates
    yield from (other.over(one_request) for other in (aborted, with_child, over_tls))
    yield opened.over(by_client)
