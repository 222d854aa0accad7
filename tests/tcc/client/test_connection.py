"""What the clients put on the wire, and to whom."""

import contextlib
import multiprocessing
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import TracerProvider

from tcc import Branch, Client, RequestError, Step
from tcc.client import NoAnswer, Reply
from tests.support.certificates import certify
from tests.support.ports import free_port
from tests.support.recorder import Answer, Recorder


def echo(call):
    return Answer(200, call.body)


def test_url_and_token_come_from_the_environment(connect, recorder, monkeypatch):
    monkeypatch.setenv("TCC_URL", recorder.url + "/behind/a/proxy/")
    monkeypatch.setenv("TCC_TOKEN", "t0ken\n")
    client = connect(None, None)
    client.request("GET", "/healthz")
    (call,) = recorder.calls()
    assert (call.path, call.headers["Authorization"]) == ("/behind/a/proxy/healthz", "Bearer t0ken")


def test_no_redirects_cookies_or_proxies(connect, recorder, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    recorder.script("/moved", Answer(302, headers={"Location": "/login", "Set-Cookie": "a=b"}))
    client = connect(recorder.url, retry_for=0)
    with pytest.raises(RequestError, match="302"):
        client.request("POST", "/moved", {})
    client.request("GET", "/next")
    assert [(call.path, call.headers["Cookie"]) for call in recorder.calls()] == [("/moved", None), ("/next", None)]


def test_the_current_trace_is_passed_on(connect, recorder):
    with TracerProvider().get_tracer("test").start_as_current_span("order") as span:
        connect(recorder.url).request("GET", "/")
    assert f"{span.get_span_context().trace_id:032x}" in recorder.calls()[0].headers["traceparent"]


@pytest.mark.parametrize(
    "options",
    [
        {"url": "localhost:8470"},
        {"url": "http://host:port"},
        {"url": "http://user:s3cret@host"},
        {"token": "s3cret\r\nHost: other"},
        {"key_file": __file__},
    ],
)
def test_bad_settings_are_refused_at_once_without_showing_secrets(options):
    with pytest.raises(ValueError) as error:
        Client(**options)
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize("id", ["", "a/../b", "a?wait=1", "a\n", "x" * 129, 7])
def test_a_bad_id_is_refused_before_anything_is_sent(connect, recorder, id):
    client = connect(recorder.url)
    for call in (lambda: client.get(id), lambda: client.run([], id=id), lambda: client.transaction(id)):
        with pytest.raises(RequestError, match=r"^id: "):
            call()
    assert recorder.calls() == []


@pytest.mark.parametrize(
    ("payload", "error"), [("x" * 2**20, RequestError), (float("nan"), ValueError), (object(), ValueError)], ids=type
)
def test_a_payload_that_cannot_be_sent_is_refused(connect, recorder, payload, error):
    with pytest.raises(error):
        connect(recorder.url).run([Branch("a", recorder.url, payload)])
    assert recorder.calls() == []


def test_a_step_tells_no_compensation_from_the_default_one():
    assert Step("mail", "http://m").to_json() == {"name": "mail", "url": "http://m"}
    assert Step("mail", action="http://m", compensate=None, after=[]).to_json() == {
        "name": "mail",
        "action": "http://m",
        "compensate": None,
        "after": [],
    }


def test_a_branch_does_not_show_its_headers():
    branch = Branch("card", try_="http://pay/hold", headers={"Authorization": "s3cret"})
    assert branch.to_json()["try"] == "http://pay/hold"
    assert "s3cret" not in repr(branch)


def test_a_subclass_can_answer_without_http():
    class InProcess(Client):
        def exchange(self, method, path, body, timeout):
            return Reply(200, {}, b'{"id": "%s", "mode": "tcc", "state": "committed"}' % path.split("/")[-1].encode())

    assert InProcess("http://in-process").get("order").committed


def test_threads_and_forks_each_get_their_own_replies(connect, recorder):
    recorder.script("/echo", echo)
    client = connect(recorder.url, retry_for=0)

    def converse(name):
        sent = [[name, number] for number in range(20)]
        assert [client.request("POST", "/echo", message) for message in sent] == sent

    converse("before the fork")
    children = [multiprocessing.get_context("fork").Process(target=converse, args=(n,), daemon=True) for n in (-1, -2)]
    for child in children:
        child.start()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(converse, range(4)))
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0, 0]


def test_a_private_authority_and_a_client_certificate(connect, start, tmp_path):
    authority = certify(tmp_path, "ca")
    for name in ("server", "client"):
        certify(tmp_path, name, authority)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    tls.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    server = start(Recorder(tls))
    trust = {"ca_file": tmp_path / "ca.pem"}
    identity = {"cert_file": tmp_path / "client.pem", "key_file": tmp_path / "client.key"}
    for incomplete in (trust, identity):
        with pytest.raises(NoAnswer):
            connect(server.url, retry_for=0, **incomplete).request("GET", "/")
    assert connect(server.url, retry_for=0, **trust, **identity).request("GET", "/") == {}
    assert len(server.calls()) == 1


@pytest.fixture
def private_server(start, tmp_path):
    certify(tmp_path, "server", certify(tmp_path, "ca"))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    return start(Recorder(tls))


def test_every_authority_in_the_environments_file_is_trusted(connect, private_server, tmp_path, monkeypatch):
    certify(tmp_path, "other")
    bundle = f"# Ours\n{(tmp_path / 'other.pem').read_text()}\n{(tmp_path / 'ca.pem').read_text()}"
    (tmp_path / "bundle.pem").write_text(bundle, newline="\r\n")
    monkeypatch.setenv("TCC_CA_FILE", str(tmp_path / "bundle.pem"))

    assert connect(private_server.url, retry_for=0).request("GET", "/") == {}


def test_an_untrusted_certificate_is_reported_and_not_tried_again(connect, private_server):
    client = connect(private_server.url, fake_clock=True)

    with pytest.raises(NoAnswer, match="certificate") as silence:
        client.request("POST", "/", b"{}")

    assert (silence.value.sent, client.slept, private_server.calls()) == (False, [], [])


@pytest.mark.parametrize(("name", "problem"), [("absent.pem", "No such file"), ("junk.pem", "no certificates")])
def test_an_unusable_ca_file_is_named_at_once(connect, tmp_path, name, problem):
    (tmp_path / "junk.pem").write_text("junk")

    with pytest.raises(ValueError, match=f"{name}: .*{problem}"):
        connect("https://127.0.0.1", ca_file=tmp_path / name)


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n"])
def test_scenario_21_a_reply_that_trickles_is_cut_off(connect, start):
    def trickle():
        with server.accept()[0] as connection, contextlib.suppress(OSError):
            connection.sendall(start)
            for _ in range(600):
                connection.sendall(b"x")
                time.sleep(0.02)
            return "sent it all"

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        sender = pool.submit(trickle)
        with pytest.raises(NoAnswer) as silence:
            connect(f"http://127.0.0.1:{server.getsockname()[1]}").exchange("GET", "/", None, 0.5)
    assert (silence.value.sent, sender.result()) == (True, None)


AFTER_A_FORK = """
import asyncio, os, sys
from tcc import AsyncClient
asyncio.run(AsyncClient(sys.argv[1]).request("GET", "/parent"))
if os.fork():
    sys.exit(os.wait()[1] != 0)
asyncio.run(AsyncClient(sys.argv[1]).request("GET", "/child"))
os._exit(0)
"""


def test_the_async_client_works_in_a_fork_of_a_process_that_used_one(recorder):
    subprocess.run([sys.executable, "-c", AFTER_A_FORK, recorder.url], check=True, timeout=60)
    assert recorder.paths()[-1] == "/child"
