"""The same work as DBOS workflows, each in its blocking and its async form.

DBOS runs with its default settings, in the callers' own process: it is spared the HTTP front that our figures include.
Its steps use our HTTP client, with connections kept open.
"""

import asyncio
import random

from dbos import DBOS
from pyreqwest.client import ClientBuilder, SyncClientBuilder

from tests.benchmarks.workloads import VARIANTS, branches, encode, payload

_blocking_client = SyncClientBuilder().no_proxy().error_for_status(True).build()
_async_client = ClientBuilder().no_proxy().error_for_status(True).build()


def _request(client, branch, operation):
    headers = {"Content-Type": "application/json", "Idempotency-Key": f"{DBOS.workflow_id}-{DBOS.step_id}"}
    return client.post(f"{branch['url']}/{operation}").headers(headers).body_bytes(encode(branch["payload"])).build()


@DBOS.step()
def call(branch, operation):
    return _request(_blocking_client, branch, operation).send().json()


@DBOS.step()
async def call_async(branch, operation):
    return await (await _request(_async_client, branch, operation).send()).json()


@DBOS.step()
def work(_branch):
    return {"held": 1}


@DBOS.step()
async def work_async(_branch):
    return {"held": 1}


@DBOS.workflow()
def tcc(parts):
    return [call(branch, operation) for operation in ("try", "confirm") for branch in parts]


@DBOS.workflow()
async def tcc_async(parts):
    tried = await asyncio.gather(*(call_async(branch, "try") for branch in parts))
    return tried + await asyncio.gather(*(call_async(branch, "confirm") for branch in parts))


@DBOS.workflow()
def saga(parts):
    return [call(branch, "action") for branch in parts]


@DBOS.workflow()
async def saga_async(parts):
    return [await call_async(branch, "action") for branch in parts]


@DBOS.workflow()
def local(order):
    return [work(order) for _ in range(3)]


@DBOS.workflow()
async def local_async(order):
    return [await work_async(order) for _ in range(3)]


def launch(database_url, workflow, urls):
    DBOS(config={"name": "benchmark", "system_database_url": database_url, "log_level": "ERROR"})
    DBOS.launch()
    blocking, awaitable = {"tcc": (tcc, tcc_async), "saga": (saga, saga_async), "local": (local, local_async)}[workflow]
    inputs = [branches(urls) if urls else payload() for _ in range(VARIANTS)]

    async def run_async():
        await awaitable(random.choice(inputs))

    return {"blocking": lambda: blocking(random.choice(inputs)), "async": run_async}
