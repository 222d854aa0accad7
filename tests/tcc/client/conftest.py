"""Every test here runs once with each client."""

import asyncio
import inspect

import pytest

from tcc import AsyncClient, Client


class Awaited:
    """An `AsyncClient`, or its open transaction, behind the blocking interface."""

    def __init__(self, wrapped):
        self._wrapped = wrapped

    def __getattr__(self, name):
        attribute = getattr(self._wrapped, name)
        if inspect.iscoroutinefunction(attribute):
            return lambda *arguments, **options: asyncio.run(attribute(*arguments, **options))
        return attribute

    def transaction(self, *arguments, **options):
        return _AwaitedBlock(self._wrapped.transaction(*arguments, **options))


class _AwaitedBlock(Awaited):
    @property
    def transaction(self):
        return self._wrapped.transaction

    def __enter__(self):
        asyncio.run(self._wrapped.__aenter__())
        return self

    def __exit__(self, *error):
        return asyncio.run(self._wrapped.__aexit__(*error))


def _skip_sleeps(client):
    """Sleeping moves the client's clock, and takes no time."""
    client.slept = []
    client.now = lambda: sum(client.slept)

    async def sleep(seconds):
        client.slept.append(seconds)

    client.sleep = sleep if isinstance(client, AsyncClient) else client.slept.append


@pytest.fixture(params=[Client, AsyncClient])
def connect(request):
    def connect(url, token="", fake_clock=False, **options):
        client = request.param(url, token, **options)
        if fake_clock:
            _skip_sleeps(client)
        client = Awaited(client) if request.param is AsyncClient else client
        request.addfinalizer(client.close)
        return client

    return connect
