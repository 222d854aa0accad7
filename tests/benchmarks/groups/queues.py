"""Sagas whose steps are queues, on a throwaway RabbitMQ.

wrk posts two-step sagas from 64 callers. A `QueueServer` for each step answers with no database behind it.
"""

import sys

from tests.benchmarks import systems, workloads
from tests.support.broker import RabbitMQServer
from tests.support.processes import ROOT, Process


def run(bench):
    broker_url, participants = bench.start(RabbitMQServer()).new_url(), bench.participants()
    consumer(bench, "serve_queues", broker_url, *workloads.BRANCH_NAMES)
    coordinator = systems.serve(bench, broker=broker_url)
    queues = [f"queue:{name}" for name in workloads.BRANCH_NAMES]
    queued, direct = rates = bench.rates(
        coordinator.under_wrk("Saga over queues", workloads.saga(queues), None),
        coordinator.under_wrk("Saga over HTTP", workloads.saga(participants.urls), participants),
    )
    yield from (*rates, queued.over(direct))


def consumer(bench, *arguments):
    """One of the programs of `consumers`, on the code that is being measured."""
    command = [sys.executable, "-P", ROOT / "tests/benchmarks/consumers.py", *arguments]
    return bench.start(Process(command, env=bench.code_variables))
