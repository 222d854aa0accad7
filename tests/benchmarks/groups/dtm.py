"""DTM's protocol on our coordinator (SQLite), and with `--dtm` on DTM itself, with 64 callers.

wrk submits two-step sagas with `wait_result`. A TCC transaction takes DTM's usual six requests from asyncio callers:
prepare, a registration and a try for each branch, and submit. DTM is as durable as it was set up to be. Its store is
not read, so its work is checked by its replies and by the calls that reach the participants.
"""

import random
from functools import partial

from pyreqwest.client import ClientBuilder

from tcc.protocol import new_id
from tests.benchmarks import systems, workloads
from tests.benchmarks.contenders import Contender
from tests.benchmarks.figures import WrongResult
from tests.benchmarks.load import wrk


def run(bench):
    participants, coordinator = bench.participants(), systems.serve(bench)
    saga, tcc = workloads.dtm_saga(participants.urls), workloads.tcc(participants.urls)
    urls = {"ours": coordinator.url, "theirs": bench.options.dtm}
    callers = systems.python_callers(bench, tcc_callers, urls, participants.urls)
    contenders = [
        coordinator.under_wrk("Native saga", workloads.saga(participants.urls), participants),
        coordinator.under_wrk("Saga by DTM's routes", saga, participants),
        coordinator.under_wrk("Native TCC", tcc, participants),
        coordinator.under_callers("TCC by DTM's routes", callers, "ours", tcc, participants),
    ]
    if bench.options.dtm:
        contenders += [
            Contender("Saga on DTM", partial(wrk, bench.options.dtm, saga, systems.CALLERS), [participants.witness(2)]),
            Contender("TCC on DTM", partial(callers.drive, "theirs", systems.CALLERS), [participants.witness(4)]),
        ]

    native_saga, routed_saga, native_tcc, routed_tcc, *theirs = rates = bench.rates(*contenders)
    yield from (*rates, routed_saga.over(native_saga, at_least=0.9))
    if theirs:
        their_saga, their_tcc = theirs
        yield from (routed_saga.over(their_saga), routed_tcc.over(their_tcc), native_tcc.over(their_tcc, at_least=10))


def tcc_callers(coordinators, participants):
    client = ClientBuilder().no_proxy().follow_redirects(False).build()
    payloads = [workloads.payload() for _ in range(workloads.VARIANTS)]

    async def post(url, document):
        response = await client.post(url).body_json(document).build().send()
        text = await response.text()
        if response.status != 200 or "FAILURE" in text:
            raise WrongResult(f"{url} answered {response.status} {text[:400]}")

    async def transact(url):
        gid, api = new_id(), f"{url}/api/dtmsvr"
        transaction = {"gid": gid, "trans_type": "tcc"}
        await post(f"{api}/prepare", transaction)
        for number, base in enumerate(participants, 1):
            payload, branch_id = random.choice(payloads), f"{number:02}"
            branch = {"branch_id": branch_id, "confirm": f"{base}/confirm", "cancel": f"{base}/cancel"}
            await post(f"{api}/registerBranch", transaction | branch | {"data": workloads.encode(payload).decode()})
            await post(f"{base}/try?gid={gid}&trans_type=tcc&branch_id={branch_id}&op=try", payload)
        await post(f"{api}/submit", transaction | {"wait_result": True})

    return {name: partial(transact, url) for name, url in coordinators.items()}
