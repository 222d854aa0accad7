"""What the simulated participants say when a coordinator asks about their barriers."""

import msgspec
from msgspec import UNSET, Raw

from coordinator.addresses import host_of
from coordinator.testing.network import Passage, carry
from coordinator.transports import Response, wire
from tcc.barrier.rules import State
from tcc.questions import Answer, BarrierRow


async def ask(world, node, request):
    """The reply of a queue comes back at once here. `test_restore` asks through a real broker."""
    passage = Passage(connects=False) if host_of(request.url) in world.unreachable else world.weather.passage()
    world.note(node.name, "asks", request.url, "about", request.transaction.id)
    world.counts["question"] += 1
    order, run = world.order_of(request.transaction), request.transaction.run
    asked = order.parts.get(request.branch.name.removeprefix("@ask:"))
    address = request.branch.plan.url

    async def deliver():
        if asked and not asked.is_current:
            return Response(404)
        parts = [part for part in order.parts.values() if part.is_current and (part.is_task or part.url == address)]
        rows = [(part, world.books.rows[run, part.name]) for part in parts]
        found = [_described(order, run, part, row) for part, row in rows if row.state]
        return Response(200, msgspec.json.encode(Answer(found, None)), receipt=wire.call_key(request))

    return await carry(world.loop, passage, deliver, request.timeout)


def _described(order, run, part, row):
    result = Raw(row.result) if row.state in (State.TRIED, State.CONFIRMED) else UNSET
    is_saga = order.mode in ("saga", "machine")
    return BarrierRow(order.id, run, part.name, row.state.value, 0, is_saga, False, row.children, result)
