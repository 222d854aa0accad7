"""The ceiling for any coordinator on our server and client: two tries and two confirms, with no validation or store."""

import asyncio
import sys

import msgspec
from granian.server.embed.asyncio import Server

from coordinator.core.model import DEFAULT_CALL_TIMEOUT
from coordinator.settings import Settings
from coordinator.transports import Request
from coordinator.transports.http import HttpTransport
from coordinator.web import server
from tcc.loops import new_event_loop
from tcc.protocol import TRANSACTION_HEADER, call_headers, format_time


class _Branch(msgspec.Struct):
    url: str
    payload: msgspec.Raw


class _Submission(msgspec.Struct):
    id: str
    branches: list[_Branch]


_decode = msgspec.json.Decoder(_Submission).decode
_HEADERS = call_headers("", "0" * 24, "stock", "try", format_time(0))


class Forwarder:
    def __init__(self, settings):
        self._send = HttpTransport(settings).exchange

    async def __call__(self, _scope, protocol):
        submission = _decode(await protocol.read())
        headers = _HEADERS | {TRANSACTION_HEADER: submission.id}
        for operation in ("try", "confirm"):
            for sending in [self._call(branch, operation, headers) for branch in submission.branches]:
                assert (await sending).status == 200
        protocol.write_bytes(200, [("content-type", "application/json")], b'{"state":"committed"}')

    def _call(self, branch, operation, headers):
        url, body = f"{branch.url}/{operation}", bytes(branch.payload)
        request = Request(url, "POST", headers, body, DEFAULT_CALL_TIMEOUT, None, None, operation, 1)
        return self._send(request, lambda response, _now: response)


async def _serve(settings):
    # The coordinator's own private set-up, so that whatever tunes the one tunes the other.
    forwarder = Server(Forwarder(settings), **server._granian_options(settings))
    server._prepare_process()
    await forwarder.serve()


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(_serve(Settings(port=int(sys.argv[1]))))
