"""Plays one story of a store that goes back, on virtual time and with real participants."""

import inspect
from functools import wraps

from coordinator.transports import Response
from tests.simulation.restores import URLS, RestoreWorld
from tests.simulation.world import EPOCH, Violation

NORTH, SOUTH, WEST = URLS
OLD = "http://old/bank"  # It lacks the questions.
PAYOUT = {"url": "http://old/bank/payout"}


class Story(RestoreWorld):
    def __init__(self):
        super().__init__(0, None, EPOCH, Violation)
        self.weather.is_calm, self.weather.nodes, self.weather.network_seconds = True, 1, 0.01
        self.is_slow, self.other_calls, self.lack = True, [], Response(404)
        self.banks._is_slow = lambda: self.is_slow
        self.others = self._answer_as_old
        self.start_node()

    async def post(self, path, attempts=30, **body):
        return await self.request("POST", f"/v1/transactions{path}", body, attempts)

    async def show(self, id="t"):
        return (await self.request("GET", f"/v1/transactions/{id}"))[1]

    async def copy_then_go_on(self, *branches, **options):
        """Returns a copy from when the slow branch was pending. The transaction has gone on since."""
        await self.post("", id="t", branches=branches, wait=0.1, **{"timeout": 20} | options)
        copy, self.is_slow = self.store.sqlite.serialize(), False
        await self.wait(5)
        return copy

    async def restore(self, copy, seconds=100):
        await self.restore_while_stopped(copy, seconds)
        await self.wait(8)

    def effects(self, id="t"):
        found = self.banks.effects.items()
        return {name: [phase for phase, _ in effects] for (of, _, name), effects in found if of == id}

    async def found(self, *urls, **options):
        return [(one["kind"], one["status"], one["action"]) for one in await self.reconcile(urls, **options)]

    def _answer_as_old(self, request):
        if request.operation.startswith("@"):
            return self.lack
        self.other_calls.append(request.operation)
        return Response(200, b"{}")


def story(test):
    @wraps(test)
    def play(**parameters):
        world = Story()
        try:
            playing = world.loop.start(test(world, **parameters))
            assert world.loop.run(playing.done, 10_000)
        finally:
            world.close()

    play.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    return play


def leg(name, url, **payload):
    return {"name": name, "url": url, "payload": {"amount": 1, **payload}}


def actions(view):
    return [entry["action"] for entry in view["audit"]]
