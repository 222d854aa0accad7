"""The HTTP server of `tcc serve`, with a handler that echoes each request."""

import asyncio
import json
import ssl

import pytest

from coordinator import open_files
from coordinator.api.routing import Response
from coordinator.settings import Settings
from coordinator.web import connection, listener
from tcc.protocol import MAX_REQUEST_BYTES
from tests.support.certificates import certify
from tests.support.http_calls import any_loop, run_on_loop
from tests.support.ports import free_port

pytestmark = pytest.mark.usefixtures(any_loop.__name__)

GET = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"
LARGE_BYTES = 16 * MAX_REQUEST_BYTES


class Site:
    def __init__(self, port):
        self.port = port
        self.seen = asyncio.Queue()
        self.release = asyncio.Event()
        self.writers = []

    async def handle(self, request):
        self.seen.put_nowait(request)
        if request.path == "/held":
            request.end_wait = self.release.set
            await self.release.wait()
        await request.connection.read(request)
        if request.path == "/large":
            return Response(200, bytes(LARGE_BYTES))
        facts = {"path": request.path, "query": request.query, "headers": request.headers}
        return Response(200, json.dumps(facts | {"body": request.body.decode()}).encode())

    async def send(self, data, **options):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, **options)
        self.writers.append(writer)
        writer.write(data)
        return reader, writer


def run(story, **settings):
    async def serve():
        site = Site(free_port())
        given = Settings(port=site.port, **settings)
        server = listener.Listener(given, listener.bind(given)[0], site.handle)
        try:
            return await asyncio.wait_for(story(site), 60)
        finally:
            for writer in site.writers:
                writer.transport.abort()
            await server.close()

    return run_on_loop(serve())


async def reply(reader):
    """The head in lower case, and the body."""
    head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
    return head, await reader.readexactly(int(head.partition("content-length:")[2].split()[0]))


async def echo(reader):
    return json.loads((await reply(reader))[1])


def post(path, body, more=""):
    return f"POST {path} HTTP/1.1\r\nHost: a\r\n{more}Content-Length: {len(body)}\r\n\r\n".encode() + body


@pytest.mark.parametrize(
    "request_bytes",
    [
        post("/a%2Fb?c=%20", b"hello"),
        post("http://a/a%2Fb?c=%20", b"hello"),
        post("/a%2Fb?c=%20", b"hello", "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: A\r\n"),
        b"POST /a%2Fb?c=%20 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\nLate: 1\r\n\r\n",
    ],
    ids=["plain", "absolute", "offers HTTP/2", "chunked"],
)
@pytest.mark.parametrize("piece", [1, 1000])
def test_a_request_is_read_however_it_arrives_and_leaves_nothing_for_the_next(request_bytes, piece):
    async def story(site):
        reader, writer = await site.send(b"")
        for start in range(0, len(request_bytes), piece):
            writer.write(request_bytes[start : start + piece])
            await asyncio.sleep(0)
        first = await echo(reader)
        writer.write(GET)
        return first, await echo(reader)

    first, second = run(story)

    assert (first["path"], first["query"], first["body"], "late" in first["headers"]) == ("/a/b", "c=%20", "hello", 0)
    assert second == {"path": "/", "query": "", "headers": {"host": "a"}, "body": ""}


def test_pipelined_requests_are_answered_in_order_up_to_a_limit():
    async def story(site):
        reader, _ = await site.send(b"".join(post("/", b"%d" % number) for number in range(40)))
        replies = [await reply(reader) for _ in range(connection.MAX_PIPELINED)]
        return replies, await reader.read(), site.seen.qsize()

    replies, rest, handled = run(story)

    assert [int(json.loads(body)["body"]) for _, body in replies] == list(range(handled))
    assert ("connection: close" in replies[-1][0], rest) == (True, b"")


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"nonsense\r\n\r\n", 400),
        (b"GET /\r\n\r\n", 400),
        (b"CONNECT a:1 HTTP/1.1\r\n\r\n", 400),
        (post("/", b"0\r\n\r\n", "Transfer-Encoding: chunked\r\n"), 400),
        (post("/", b"ab", "Content-Length: 1\r\n"), 400),
        (b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n", 400),
        (post("/", b"", "".join(f"H{number}: 1\r\n" for number in range(101))), 431),
        (b"GET / HTTP/1.1\r\nLong: ".ljust(connection.MAX_HEAD_BYTES + 1, b"a"), 431),
    ],
    ids=range(8),
)
def test_a_malformed_or_oversized_head_is_refused_and_ends_the_connection(request_bytes, status):
    async def story(site):
        reader, _ = await site.send(request_bytes)
        return await echo(reader), await reader.read()

    problem, rest = run(story)

    assert (problem["status"], rest) == (status, b"")


@pytest.mark.parametrize("request_bytes", [b"GET / HTTP/1.0\r\n\r\n", post("/", b"", "Connection: close\r\n") + GET])
def test_a_connection_that_is_not_to_be_kept_is_closed_after_one_reply(request_bytes):
    async def story(site):
        return await (await site.send(request_bytes))[0].read()

    assert run(story).count(b"HTTP/1.1 200 OK") == 1


def test_the_reply_to_head_has_no_body():
    async def story(site):
        reader, _ = await site.send(b"HEAD / HTTP/1.1\r\n\r\n" + GET)
        await reader.readuntil(b"\r\n\r\n")
        return (await reply(reader))[0]

    assert run(story).startswith("http/1.1 200 ok")


def test_a_body_is_asked_for_and_cut_off_one_byte_past_the_limit():
    async def story(site):
        head, _, body = post("/", b"a" * 3 * MAX_REQUEST_BYTES, "Expect: 100-continue\r\n").partition(b"\r\n\r\n")
        reader, writer = await site.send(head + b"\r\n\r\n")
        assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        writer.write(body)
        return await echo(reader)

    assert len(run(story)["body"]) == MAX_REQUEST_BYTES + 1


def test_a_body_is_not_taken_in_before_the_handler_reads_it():
    async def story(site):
        reader, _ = await site.send(post("/held", b"a" * MAX_REQUEST_BYTES))
        request = await site.seen.get()
        await echo((await site.send(GET))[0])
        early = len(request.body)
        site.release.set()
        return early, len((await echo(reader))["body"])

    early, whole = run(story)

    assert early <= 256 * 1024 < whole == MAX_REQUEST_BYTES


def test_a_hang_up_ends_the_wait():
    async def story(site):
        _, writer = await site.send(post("/held", b""))
        request = await site.seen.get()
        writer.close()
        await site.release.wait()
        return request.has_hung_up

    assert run(story)


def test_a_large_reply_is_counted_until_it_has_been_read():
    async def story(site):
        reader, writer = await site.send(post("/large", b""))
        shared = (await site.seen.get()).connection.shared
        during, size = shared.unsent_bytes, len((await reply(reader))[1])
        writer.write(GET)
        await echo(reader)
        return during, size, shared.unsent_bytes

    assert run(story) == (LARGE_BYTES, LARGE_BYTES, 0)


@pytest.mark.parametrize("request_bytes", [b"", b"GET / HTT", post("/", b"abc")[:-1], GET, post("/large", b"")])
def test_a_silent_caller_is_cut_off_but_not_one_who_waits_for_us(monkeypatch, request_bytes):
    monkeypatch.setattr(listener, "SWEEP_SECONDS", 0.01)

    async def story(site):
        waiting, _ = await site.send(post("/held", b""))
        shared = (await site.seen.get()).connection.shared
        for name in ("IDLE_SECONDS", "BODY_SECONDS"):
            monkeypatch.setattr(connection, name, 0.02)
        await site.send(request_bytes)
        while len(shared.open) < 2:
            await asyncio.sleep(0)
        while len(shared.open) > 1:
            await asyncio.sleep(0.01)
        site.release.set()
        return await echo(waiting)

    assert run(story)["path"] == "/held"


def test_callers_beyond_the_descriptors_wait_to_be_accepted_and_few_connections_are_kept(monkeypatch):
    monkeypatch.setattr(open_files, "limit", lambda: 16)

    async def story(site):
        readers = [(await site.send(post("/held", b"")))[0] for _ in range(12)]
        for _ in range(7):
            shared = (await site.seen.get()).connection.shared
        await asyncio.sleep(0.05)
        accepted = len(shared.open)
        site.release.set()
        return accepted, sum(["connection: close" not in (await reply(reader))[0] for reader in readers])

    assert run(story) == (7, 2)


def test_large_bodies_pass_both_ways_over_tls(tmp_path):
    certify(tmp_path, "server", certify(tmp_path, "ca"))

    async def story(site):
        context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        return await echo((await site.send(post("/", b"a" * MAX_REQUEST_BYTES), ssl=context))[0])

    echoed = run(story, tls_cert=str(tmp_path / "server.pem"), tls_key=str(tmp_path / "server.key"))

    assert echoed["body"] == "a" * MAX_REQUEST_BYTES
