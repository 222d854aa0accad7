"""The same work as Restate handlers. Each call is a durable step, and the tries and the confirms run side by side."""

import restate
from pyreqwest.client import ClientBuilder

from tests.benchmarks.workloads import encode

_client = ClientBuilder().no_proxy().error_for_status(True).build()
orders = restate.Service("orders")


async def _post(branch, operation, key):
    headers = {"Content-Type": "application/json", "Idempotency-Key": key}
    request = _client.post(f"{branch['url']}/{operation}").headers(headers).body_bytes(encode(branch["payload"]))
    return await (await request.build().send()).json()


def _call(context, order, branch, operation):
    name = f"{branch['name']}-{operation}"
    return context.run_typed(name, _post, branch=branch, operation=operation, key=f"{order['id']}-{name}")


@orders.handler()
async def tcc(context, order):
    for operation in ("try", "confirm"):
        for step in await restate.gather(*(_call(context, order, one, operation) for one in order["branches"])):
            await step
    return "committed"


@orders.handler()
async def saga(context, order):
    for branch in order["branches"]:
        await _call(context, order, branch, "action")
    return "committed"


app = restate.app([orders])
