"""The HTTP transport against a real server on loopback."""

import asyncio
import contextlib
import gzip
import itertools
import socket
import ssl
import threading
import time
import zlib

import pytest

from coordinator.core.events import Reply
from coordinator.settings import Settings
from coordinator.transports import guard
from coordinator.transports.http import HttpTransport
from tcc.http import connector, resolver
from tcc.protocol import MAX_REPLY_BYTES
from tests.support.certificates import certify
from tests.support.http_calls import any_loop, call, exchange, outcome_of, raw_server, resolving, run_on_loop, send
from tests.support.ports import free_port
from tests.support.recorder import Answer, Recorder

pytestmark = pytest.mark.usefixtures(any_loop.__name__)


@pytest.fixture
def tls_context(tmp_path):
    """A server's, certified by ours.pem and not by other.pem."""
    certify(tmp_path, "server", certify(tmp_path, "ours"))
    certify(tmp_path, "other")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    return context


@pytest.fixture(params=["http", "https"])
def server(request, start, tls_context, tmp_path, monkeypatch):
    """A recorder for each of the two schemes, which have to behave alike."""
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ours.pem"))
    return start(Recorder(tls=tls_context if request.param == "https" else None))


def test_call_on_a_kept_connection_that_breaks_is_sent_once(server):
    server.script("/charge", Answer(drop=True), 409)

    _, failure, after = send(*(call(server.url + path) for path in ("/first", "/charge", "/after")))

    assert (failure.label, failure.sent) == ("broken connection", True)
    assert failure.text == "broken connection: closed with no reply"
    assert server.paths() == ["/first", "/charge", "/after"]
    assert after.status == 200


def test_call_counts_as_sent_when_its_server_dies_holding_it(server):
    server.script("/charge", lambda _call: server.stop() or 200)

    _, failure, later = send(*(call(server.url + path) for path in ("/first", "/charge", "/later")))

    assert (failure.label, failure.sent) == ("broken connection", True)
    assert (later.text, later.sent) == ("cannot connect: Connection refused", False)


def test_second_reply_to_one_call_is_not_taken_for_the_next_calls(server):
    def replies():
        yield b"{}"
        yield b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"
        has_sent.set()

    async def run():
        transport = HttpTransport(Settings())
        await exchange(transport, call(f"{server.url}/connect"))
        first = asyncio.ensure_future(exchange(transport, call(f"{server.url}/twice")))
        await asyncio.to_thread(server.wait_for, "/twice")
        release.set()
        assert has_sent.wait(30)  # Holds up the loop, so that it finds both replies at once.
        await first
        await asyncio.sleep(0.2)
        second = await exchange(transport, call(f"{server.url}/next"))
        await transport.close()
        return second

    release, has_sent = threading.Event(), threading.Event()
    server.script("/twice", Answer(200, replies(), {"Content-Length": 2, "Connection": "keep-alive"}, hold=release))
    server.script("/next", 409)

    assert run_on_loop(run()).status == 409


def test_failure_does_not_repeat_the_query():
    [failure] = send(call(f"http://127.0.0.1:{free_port()}/pay?key=sesame"))

    assert (failure.text, failure.sent) == ("cannot connect: Connection refused", False)


def test_nothing_of_one_call_stays_for_the_next(server):
    server.script("/0", Answer(202, b"first", {"Retry-After": "7", "tcc-children": "a.b,a.c", "Set-Cookie": "k=v"}))
    sends = [("POST", b'{"a":\x00}'), ("GET", b""), ("DELETE", b"[1]"), ("PUT", b""), ("DELETE", b""), ("POST", b"2")]
    requests = [call(f"{server.url}/{number}", *sent) for number, sent in enumerate(sends)]
    requests[0].headers = {"Authorization": "Bearer sesame", "X-Empty": ""}

    first, *others = send(*requests)

    assert [(seen.method, seen.body) for seen in server.calls()] == sends
    assert (first.status, first.body, first.retry_after, first.children) == (202, b"first", "7", "a.b,a.c")
    assert {(other.body, other.retry_after, other.children) for other in others} == {(b"{}", None, None)}
    assert [seen.headers["X-Empty"] for seen in server.calls()] == ["", *[None] * 5]
    assert [seen.headers["Authorization"] for seen in server.calls()] == ["Bearer sesame", *[None] * 5]
    assert not any("Cookie" in seen.headers for seen in server.calls())


def test_url_is_escaped_once(server):
    send(call(f"{server.url}/é/a%2Fb/[1]?q=ü&r=%20+"))

    assert [(seen.path, seen.query) for seen in server.calls()] == [("/%C3%A9/a%2Fb/[1]", "q=%C3%BC&r=%20+")]


def test_redirects_and_proxy_variables_are_ignored(server, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    server.script("/moved", Answer(307, headers={"Location": "/elsewhere"}))

    [moved] = send(call(f"{server.url}/moved"))

    assert (moved.status, server.paths()) == (307, ["/moved"])


def test_large_request_and_replies_around_the_limit(server):
    large = b"1" * 1024 * 1024
    server.script("/full", Answer(200, b"2" * MAX_REPLY_BYTES))
    server.script("/over", Answer(409, itertools.repeat(b"3" * 65536, 1000)))

    full, over, after = send(*(call(server.url + path, body=large) for path in ("/full", "/over", "/after")))

    assert (full.status, full.body) == (200, b"2" * MAX_REPLY_BYTES)
    assert (over.status, over.body) == (409, b"3" * (MAX_REPLY_BYTES + 1))
    assert (after.body, [seen.body == large for seen in server.calls()]) == (b"{}", [True] * 3)


def test_reply_that_is_cut_short_is_no_answer(server):
    server.script("/cut", Answer(200, b'{"held":', {"Content-Length": 100, "Connection": "close"}))

    [failure] = send(call(f"{server.url}/cut"))

    assert (failure.label, failure.sent) == ("broken connection", True)


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 200 OK\r\nTCC-Children: a.b,a.c\r\nContent-Length: 2\r\n\r\n{}",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 409 No\r\nContent-Length: 0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\nA: b\r\n\r\n",
        b"HTTP/1.0 204\nA: b\n\n",
    ],
)
def test_only_the_whole_of_a_reply_is_an_answer(reply):
    *cut, whole = [outcome_of(reply[:length]) for length in range(len(reply) + 1)]

    assert [outcome for outcome in cut if not (isinstance(outcome, Reply) and outcome.sent)] == []
    assert whole.status in (200, 204, 409)


@pytest.mark.parametrize("head", [b"2000 OK", b"200 OK\r\nA: " + b"b" * 200_000], ids=["status", "long line"])
def test_malformed_reply_is_no_answer_and_says_why(head):
    failure = outcome_of(b"HTTP/1.1 %b\r\nContent-Length: 0\r\n\r\n" % head)

    kind, _, detail = failure.text.partition(": ")
    assert (kind, bool(detail), failure.sent) == ("broken connection", True, True)


@pytest.mark.parametrize(("own", "children"), [(b"", None), (b"TCC-Children: a.b\r\n", "a.b")])
def test_headers_of_interim_replies_and_trailers_do_not_count(own, children):
    stray = b"Retry-After: 9\r\nTCC-Children: a.stray\r\n\r\n"
    final = b"HTTP/1.1 200 OK\r\n%bTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n" % own

    response = outcome_of(b"HTTP/1.1 103 Early Hints\r\n" + stray + final + stray)

    assert (response.status, response.body, response.retry_after, response.children) == (200, b"{}", None, children)


def test_timeout_bounds_the_whole_call(server):
    server.script("/drip", Answer(200, (time.sleep(0.05) or b" " for _ in range(600))))
    server.hold("/silent")
    server.script("/slow", Answer(delay=0.7))

    *failures, slow = send(
        *(call(server.url + path, timeout=0.5) for path in ("/drip", "/silent")), call(f"{server.url}/slow")
    )

    assert [(failure.text, failure.sent) for failure in failures] == [("timeout: no reply within 0.5 s", True)] * 2
    assert slow.status == 200


@pytest.mark.parametrize("is_busy", [False, True])
def test_idle_connection_is_closed_though_no_call_follows(recorder, is_busy):
    release = recorder.hold("/slow")

    async def run(url, hung_up):
        transport = HttpTransport(Settings())
        slow = [exchange(transport, call(f"{recorder.url}/slow", timeout=60))] if is_busy else []
        response = await exchange(transport, call(url))
        is_closed = await asyncio.to_thread(hung_up.wait, 30)
        release.set()
        responses = [response, *await asyncio.gather(*slow)]
        await transport.close()
        return is_closed, {response.status for response in responses}

    with raw_server(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", hang_up=False) as server:
        assert run_on_loop(run(*server)) == (True, {200})


def test_name_is_tried_at_each_of_its_addresses(recorder):
    [response] = send(call(f"http://stock.test:{recorder.port}/"), resolve=resolving(["::1", "127.0.0.1"]))

    assert (response.status, recorder.calls()[0].headers["Host"]) == (200, f"stock.test:{recorder.port}")


def test_calls_follow_a_name_that_has_moved(recorder, monkeypatch):
    monkeypatch.setattr(resolver, "FRESH_SECONDS", -1)
    by_name = call(f"http://stock.test:{recorder.port}/")

    before, moved, direct = send(by_name, by_name, call(recorder.url), resolve=resolving(["127.0.0.1"], ["::1"]))

    assert (before.status, moved.sent, direct.status, len(recorder.calls())) == (200, False, 200, 2)


def test_name_that_is_not_found_is_asked_for_again(recorder):
    faults = [OSError("not found")]

    async def resolve(_name):
        if faults:
            raise faults.pop()
        return ["127.0.0.1"]

    failure, *responses = send(*[call(f"http://stock.test:{recorder.port}/")] * 3, resolve=resolve)

    assert (failure.text, failure.sent) == ("unknown host: not found", False)
    assert [response.status for response in responses] == [200, 200]


def test_name_with_a_forbidden_address_is_never_called(recorder, monkeypatch):
    monkeypatch.setattr(guard, "is_forbidden", lambda address: address == "127.0.0.1")

    failures = send(*[call(f"http://stock.test:{recorder.port}/")] * 2, resolve=resolving(["127.0.0.1"]))

    assert [(failure.sent, failure.permanent) for failure in failures] == [(False, True)] * 2
    assert recorder.calls() == []


def test_slow_name_server_counts_towards_the_timeout():
    [failure] = send(call("http://stock.test/", timeout=0.1), resolve=lambda _name: asyncio.Event().wait())

    assert (failure.text, failure.sent) == ("timeout: no reply within 0.1 s", False)


@pytest.mark.parametrize(("private", "public"), [("ours", "other"), ("other", "ours"), ("ours", "ours")])
def test_tls_trusts_the_private_authority_and_the_public_ones_but_no_other_name(
    start, tls_context, tmp_path, monkeypatch, private, public
):
    tls_server = start(Recorder(tls=tls_context))
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / f"{public}.pem"))
    typed = tmp_path / "typed.pem"
    typed.write_bytes("\ufeffCafé\n".encode() + (tmp_path / f"{private}.pem").read_bytes().replace(b"\n", b"\r\n"))

    right, wrong = send(
        *(call(f"https://{name}:{tls_server.port}/") for name in ("localhost", "stock.test")),
        resolve=resolving(["127.0.0.1"]),
        ca_file=str(typed),
    )

    assert (right.status, wrong.sent, len(tls_server.calls())) == (200, False, 1)
    assert "stock.test" in wrong.text


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize(("seconds", "resumed"), [(60, 2), (-1, 0)])
def test_new_tls_connections_resume_a_recent_session_of_the_same_name_only(
    start, tls_context, tmp_path, monkeypatch, version, seconds, resumed
):
    monkeypatch.setattr(connector, "SESSION_SECONDS", seconds)
    tls_context.maximum_version = version
    tls_server = start(Recorder(tls=tls_context))
    tls_server.default = Answer(headers={"Connection": "close"})

    *right, wrong = send(
        *(call(f"https://{name}:{tls_server.port}/") for name in (*["localhost"] * 3, "stock.test")),
        resolve=resolving(["127.0.0.1"]),
        ca_file=str(tmp_path / "ours.pem"),
    )

    assert ([one.status for one in right], wrong.sent) == ([200] * 3, False)
    assert tls_context.session_stats()["hits"] == resumed


def deflate(data, bits):
    packer = zlib.compressobj(wbits=bits)
    return packer.compress(data) + packer.flush()


@pytest.mark.parametrize(
    ("coding", "body"),
    [
        ("gzip", gzip.compress(b"FAILURE", mtime=0)),
        ("X-GZIP", gzip.compress(b"FAIL", mtime=0) + gzip.compress(b"URE", mtime=0)),
        ("deflate", deflate(b"FAILURE", 15)),
        ("deflate", deflate(b"FAILURE", -15)),
        ("identity", b"FAILURE"),
        ("utf-8", b"FAILURE"),
    ],
    ids=["gzip", "two members", "deflate", "raw deflate", "identity", "no coding"],
)
def test_reply_is_decompressed_though_no_compression_is_asked_for(server, coding, body):
    server.script("/", Answer(200, body, {"Content-Encoding": coding}), 200)

    response, after = send(call(server.url), call(server.url))

    assert (response.body, after.body) == (b"FAILURE", b"{}")
    assert server.calls()[0].headers.get_all("Accept-Encoding") == ["identity"]


def test_decompression_stops_at_the_limit(server):
    server.script("/", Answer(200, gzip.compress(b" " * 20_000_000, 1), {"Content-Encoding": "gzip"}), 409)

    response, after = send(call(server.url), call(server.url))

    assert (len(response.body), after.status) == (MAX_REPLY_BYTES + 1, 409)


@pytest.mark.parametrize(
    ("coding", "body"),
    [("gzip", gzip.compress(b"FAILURE")[:14]), ("gzip", b"FAILURE"), ("br", b"\x0b\x03"), ("gzip, gzip", b"\x1f\x8b")],
    ids=["cut short", "not gzip", "brotli", "twice"],
)
def test_reply_that_cannot_be_decompressed_is_no_answer(recorder, coding, body):
    recorder.script("/", Answer(200, body, {"Content-Encoding": coding}))

    [failure] = send(call(recorder.url))

    assert (failure.label, failure.sent) == ("broken connection", True)


def test_own_header_replaces_a_default_one(recorder):
    send(call(recorder.url, headers={"user-agent": "shop", "ACCEPT": "application/json"}))

    seen = recorder.calls()[0].headers
    assert (seen.get_all("User-Agent"), seen.get_all("Accept")) == (["shop"], ["application/json"])


def test_empty_header_does_not_swallow_the_next():
    response = outcome_of(b"HTTP/1.1 200 OK\r\nA:\r\nTCC-Receipt: k \r\nContent-Length: 0\r\n\r\n")

    assert response.receipt == "k"


@pytest.mark.parametrize("is_closed", [False, True], ids=["late reply", "closed"])
def test_kept_connection_is_checked_though_the_loop_has_not_looked(server, is_closed):
    def replies():
        yield b"{}"
        assert may_go_on.wait(30)
        if is_closed:
            server.stop()
        else:
            yield b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"
        has_gone_on.set()

    async def run():
        transport = HttpTransport(Settings())
        await exchange(transport, call(f"{server.url}/first"))
        may_go_on.set()
        assert has_gone_on.wait(30)  # Holds up the loop.
        second = await exchange(transport, call(f"{server.url}/next"))
        await transport.close()
        return second

    may_go_on, has_gone_on = threading.Event(), threading.Event()
    server.script("/first", Answer(200, replies(), {"Content-Length": 2, "Connection": "keep-alive"}))
    server.script("/next", 409)

    second = run_on_loop(run())

    assert (second.sent is False) if is_closed else (second.status == 409)


def test_reply_that_comes_after_the_timeout_is_not_taken_for_the_next_calls(server):
    release = server.hold("/late")
    server.script("/next", lambda _call: release.set() or Answer(409, delay=0.2))

    late, after = send(call(f"{server.url}/late", timeout=0.5), call(f"{server.url}/next"))

    assert (late.label, after.status) == ("timeout", 409)


def test_calls_share_a_connection_and_need_no_task(server):
    async def run():
        transport = HttpTransport(Settings())
        await exchange(transport, call(server.url))
        sending, tasks = exchange(transport, call(server.url)), asyncio.all_tasks()
        await sending
        connections = len(server._server.connections)
        await transport.close()
        return len(tasks), connections

    assert run_on_loop(run()) == (1, 1)


@pytest.mark.parametrize("closes_tls", [True, False])
def test_reply_with_no_length_counts_only_if_tls_is_closed(tls_context, tmp_path, closes_tls):
    def serve():
        with tls_context.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n{}")
            if closes_tls:
                with contextlib.suppress(OSError):
                    connection.unwrap()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        [outcome] = send(call(f"https://127.0.0.1:{listener.getsockname()[1]}/"), ca_file=str(tmp_path / "ours.pem"))

    assert outcome.body == b"{}" if closes_tls else (outcome.label, outcome.sent) == ("broken connection", True)
