"""The ceiling for any coordinator on our server and client: two tries and two confirms, with no validation or store."""

import asyncio
import sys

import msgspec
from granian.server.embed.asyncio import Server

from coordinator.background import new_event_loop
from coordinator.engine.transports import http
from coordinator.settings import Settings
from coordinator.web import server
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
    def __init__(self, client):
        self._client = client

    async def __call__(self, _scope, protocol):
        submission = _decode(await protocol.read())
        headers = _HEADERS | {TRANSACTION_HEADER: submission.id}
        for operation in ("try", "confirm"):
            await asyncio.gather(*(self._call(branch, operation, headers) for branch in submission.branches))
        protocol.write_bytes(200, [("content-type", "application/json")], b'{"state":"committed"}')

    async def _call(self, branch, operation, headers):
        request = self._client.post(f"{branch.url}/{operation}").headers(headers).body_bytes(bytes(branch.payload))
        response = await request.build().send()
        await response.bytes()
        assert response.status == 200


async def _serve(settings):
    # The coordinator's own private set-up, so that whatever tunes the one tunes the other.
    forwarder = Server(Forwarder(http._builder(settings).build()), **server._granian_options(settings))
    server._prepare_process()
    await forwarder.serve()


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(_serve(Settings(port=int(sys.argv[1]))))
