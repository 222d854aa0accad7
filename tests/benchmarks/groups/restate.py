"""Two-branch TCC and two-step sagas on SQLite, against Restate, with 64 callers and with one.

wrk posts the same requests to `tcc serve` and to Restate's ingress. Behind that, a Python service on granian makes the
calls as durable steps. Restate has its default settings, which sync its log, except that it listens on loopback and
sends no telemetry. Its store is not read, so its work is checked by its replies and by the calls that reach the
participants.
"""

import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial

import requests

from tests.benchmarks import systems, workloads
from tests.benchmarks.contenders import Contender
from tests.benchmarks.load import wrk
from tests.support.ports import free_port
from tests.support.processes import ROOT, Process, wait_until
from tests.support.requirements import need


def run(bench):
    participants, coordinator, url = bench.participants(), systems.serve(bench), _start_restate(bench)
    for name, handler in ("TCC", "tcc"), ("Saga", "saga"):
        ours = getattr(workloads, handler)(participants.urls)
        theirs = replace(ours, path=f"/orders/{handler}", marker="committed")
        for callers, measure, suffix in (systems.CALLERS, bench.rates, ""), (1, bench.latencies, ", one caller"):
            witnesses = [participants.witness(theirs.calls)]
            figures = measure(
                coordinator.under_wrk(f"{name}{suffix}", ours, participants, callers),
                Contender(f"{name} on Restate{suffix}", partial(wrk, url, theirs, callers), witnesses),
            )
            yield from (*figures, figures[0].over(figures[1], **({"at_least": 2} if callers > 1 else {})))


def _start_restate(bench):
    """Returns the URL of the ingress, once the service is registered and every partition is up."""
    program = need("restate-server", "@restatedev/restate-server", source="npm")
    service, ingress, admin, fabric = (free_port() for _ in range(4))
    options = ["--interface", "asgi", "--http", "2", "--no-log", "--host", "127.0.0.1", "--port", service]
    command = [sys.executable, "-m", "granian", *options, "tests.benchmarks.restate_service:app"]
    bench.start(Process(command, port=service, cwd=ROOT))
    settings = {
        "RESTATE_DISABLE_TELEMETRY": "true",
        "RESTATE_BASE_DIR": bench.directory / "restate",
        "RESTATE_LOG_FILTER": "error",
        "RESTATE_LISTEN_MODE": "tcp",
        "RESTATE_BIND_IP": "127.0.0.1",
        "RESTATE_ADVERTISED_HOST": "127.0.0.1",
        "RESTATE_BIND_PORT": fabric,
        "RESTATE_INGRESS__BIND_ADDRESS": f"127.0.0.1:{ingress}",
        "RESTATE_ADMIN__BIND_ADDRESS": f"127.0.0.1:{admin}",
    }
    server = bench.start(Process([program], port=ingress, env=settings, cwd=bench.directory))

    def accepts(url, document):
        with suppress(requests.ConnectionError):
            return requests.post(url, json=document, timeout=60).ok

    wait_until(partial(accepts, f"http://127.0.0.1:{admin}/deployments", {"uri": f"http://127.0.0.1:{service}"}))
    for _ in range(200):  # Requests go to random partitions, of which there are 24.
        wait_until(partial(accepts, f"{server.url}/orders/saga", {"branches": []}))
    return server.url
