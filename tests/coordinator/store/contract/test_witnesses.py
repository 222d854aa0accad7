"""The participants that an open transaction asks after a gap."""

import asyncio
import json
from types import SimpleNamespace

from coordinator.transports import witnesses
from tests.coordinator.store.driven import Driven


def listed(store, team=None):
    async def offload(function, *arguments):
        return function(*arguments)

    transport = witnesses.WitnessTransport(store, offload, lambda: 0.0, lambda url: "elsewhere" not in url)
    reply = asyncio.run(transport.send(SimpleNamespace(transaction=SimpleNamespace(team=team))))
    return json.loads(bytes(reply.result))


def test_they_are_those_of_the_teams_own_tcc_transactions(store):
    rows = [
        Driven("t1", host="older", at=1.0, count=2, payload=b'"%s"' % (b"x" * 10_000)),
        Driven("t2", host="newer", at=2.0),
        Driven("t3", host="newer", at=3.0),
        Driven("t4", host="blue", team="blue"),
        Driven("t5", host="red", team="red"),
        Driven("t6", host="saga", mode="saga"),
        Driven("t7", host="erased", erased_at=1.0),
        Driven("t8", host="elsewhere"),
    ]
    store.save([one.write() for one in rows])

    assert listed(store) == ["http://newer/x", "http://older/x"]
    assert listed(store, "blue") == ["http://blue/x"]


def test_the_search_ends_after_the_latest_pages(store, monkeypatch):
    monkeypatch.setattr(witnesses, "PAGE_SIZE", 2)
    store.save([Driven(f"t{number}", host=f"h{number}", at=1.0 + number).write() for number in range(25)])

    assert listed(store) == [f"http://h{number}/x" for number in range(24, 4, -1)]
