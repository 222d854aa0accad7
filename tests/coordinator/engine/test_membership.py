"""A coordinator that another one takes for dead must not conclude that the store has lost its writes."""

import asyncio
from contextlib import suppress

import pytest

from coordinator.engine.clock import Clock
from coordinator.engine.engine import Engine
from coordinator.settings import Settings
from coordinator.store import nodes
from coordinator.store.interface import AsyncStore, StoreUnavailable
from coordinator.store.sql.schema import migrate
from coordinator.store.sql.store import SqlStore
from tests.support.databases import MySQLFamilyServer, PostgresServer


@pytest.fixture(scope="module", params=[PostgresServer, MySQLFamilyServer])
def server(request):
    with request.param(durable=True) as running:
        yield running


class Coordinator:
    """An engine with no scheduler, so that the test decides the order of its jobs."""

    def __init__(self, url, name):
        self.store = SqlStore(url)
        self.async_store = AsyncStore(self.store)
        self.engine = Engine(Settings(), self.store, self.async_store, name, Clock(), {})
        self.beat, self.take_over = self.engine.recovery.heartbeat, self.engine.recovery.take_over

    def lose_presence(self):
        self.engine._membership._presence._disconnect()

    def reconnect(self):
        with suppress(StoreUnavailable):  # A failure drops the pool's dead connections.
            self.store.now()

    async def close(self):
        await self.engine.drain(1)
        await self.async_store.close()
        self.store.close()


def play(server, story):
    async def main():
        watcher, other = Coordinator(url, "watcher"), Coordinator(url, "other")
        try:
            return await story(watcher, other)
        finally:
            await watcher.close()
            await other.close()

    migrate(store := SqlStore(url := server.new_database()))
    store.close()
    return asyncio.run(main())


@pytest.fixture(autouse=True)
def quick_suspicion(monkeypatch):
    monkeypatch.setattr("coordinator.engine.membership.CLOSED_LEASE_SECONDS", 0.0)
    monkeypatch.setattr(nodes, "LEASE_SECONDS", 60.0)


def listed(coordinator):
    return sorted(nodes.silences(coordinator.store, 0))


def test_a_restart_of_the_database_is_nobodys_death(server):
    async def story(watcher, other):
        for one in (other, watcher, other, watcher):
            await one.beat()
        server.stop()
        server.start()
        watcher.reconnect()
        await watcher.take_over()
        return listed(watcher)

    assert play(server, story) == ["other", "watcher"]


@pytest.mark.parametrize("is_young", [True, False])
def test_a_node_that_was_removed_sees_no_loss(server, is_young):
    async def story(watcher, other):
        for one in (watcher, other) if is_young else (other, watcher, other):
            await one.beat()
        other.lose_presence()
        await asyncio.sleep(0.2)
        await watcher.take_over()
        await other.beat()
        return other.engine.continuity.lost_at

    assert play(server, story) == 0


def test_a_heartbeat_that_crosses_its_nodes_removal_is_no_loss(server, monkeypatch):
    async def story(watcher, other):
        def beat_and_remove(store, node):
            other.engine._membership.renew()
            remove(store, node)

        remove = nodes.remove
        await other.beat()
        await watcher.beat()
        other.lose_presence()
        await asyncio.sleep(0.2)
        with monkeypatch.context() as patch:
            patch.setattr(nodes, "remove", beat_and_remove)
            await watcher.take_over()
        assert listed(watcher) == ["watcher"]
        await other.beat()
        return other.engine.continuity.lost_at

    assert play(server, story) == 0
