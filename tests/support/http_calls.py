"""Calls through the HTTP transport that give the response as it came, or the `Reply` that stands for no response."""

import asyncio
import contextlib
import itertools
import socket
import sys
import threading

import pytest

from coordinator.settings import Settings
from coordinator.transports import Request
from coordinator.transports.http import HttpTransport
from tcc.http.resolver import system_look_up
from tcc.loops import new_event_loop


@pytest.fixture(params=["asyncio", "uvloop"])
def any_loop(request, monkeypatch):
    """Runs the test once on each kind of event loop."""
    if request.param == "asyncio":
        monkeypatch.setattr(sys.modules[__name__], "new_event_loop", asyncio.new_event_loop)


def run_on_loop(coroutine):
    errors = []
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.get_loop().set_exception_handler(lambda _loop, context: errors.append(context))
        result = runner.run(coroutine)
    assert errors == []
    return result


def exchange(transport, request):
    return transport.exchange(request, lambda response, _now: response)


def call(url, method="POST", body=b"{}", headers=(), timeout=20):
    return Request(url, method, dict(headers), body, timeout, None, None, "try", 1)


def send(*requests, resolve=system_look_up, **settings):
    """One after another through one transport. For each, the response or the failure."""

    async def run():
        transport = HttpTransport(Settings(**settings), resolve)
        outcomes = [await exchange(transport, request) for request in requests]
        await transport.close()
        return outcomes

    return run_on_loop(run())


def resolving(*answers):
    """Gives these lists of addresses in turn, and the last from then on."""
    turns = itertools.chain(answers, itertools.repeat(answers[-1]))

    async def resolve(_name):
        return list(next(turns))

    return resolve


@contextlib.contextmanager
def raw_server(reply, hang_up=True):
    """Answers one call with these bytes. Gives its URL, and an event that is set when the caller has hung up."""
    hung_up = threading.Event()

    def serve():
        with listener.accept()[0] as connection, contextlib.suppress(ConnectionError):
            connection.settimeout(60)
            connection.recv(65536)
            connection.sendall(reply)
            if hang_up:
                with contextlib.suppress(OSError):  # The client may have hung up first.
                    connection.shutdown(socket.SHUT_WR)
            while connection.recv(65536):
                pass
        hung_up.set()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/", hung_up


def outcome_of(reply):
    with raw_server(reply) as (url, _):
        return send(call(url))[0]
