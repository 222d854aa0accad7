"""A participant as a WSGI app of its own."""

import io

import pytest
import requests
from werkzeug.test import Client

from tcc.protocol import MAX_REQUEST_BYTES, sign
from tests.support.ledger import Ledger, headers_for
from tests.support.wsgi import serving


@pytest.fixture
def ledger(sqlite):
    ledger = Ledger(sqlite, secret="s" * 32)
    ledger.hooks["try"] = lambda session, branch: branch.payload
    return ledger


def signed(id, body):
    headers = headers_for("try", id)
    return headers | {"TCC-Signature": sign("s" * 32, headers, body)}


def test_a_server_passes_on_plain_and_chunked_bodies(ledger):
    with serving(ledger.participant.wsgi()) as url:
        plain = requests.post(f"{url}/try", b"[1.10]", headers=signed("a", b"[1.10]"), timeout=30)
        chunked = requests.post(f"{url}/try", iter([b"[2,", b"3]"]), headers=signed("b", b"[2,3]"), timeout=30)
    assert (plain.text, chunked.text) == ("[1.10]", "[2,3]")
    assert plain.headers["TCC-Receipt"] == headers_for("try", "a")["Idempotency-Key"]


@pytest.mark.parametrize(
    ("environ", "status"),
    [
        ({"REQUEST_METHOD": "GET"}, 405),
        ({"PATH_INFO": "/nothing"}, 404),
        ({"HTTP_TCC_SIGNATURE": "v1=0"}, 401),
        ({"CONTENT_LENGTH": "4"}, 400),
        ({"CONTENT_LENGTH": "-1"}, 400),
        ({"CONTENT_LENGTH": "", "HTTP_TRANSFER_ENCODING": "chunked"}, 411),
        ({"CONTENT_LENGTH": str(10**12), "wsgi.input": io.BytesIO(bytes(MAX_REQUEST_BYTES + 2))}, 413),
    ],
)
def test_a_bad_request_runs_nothing(ledger, environ, status):
    app = ledger.participant.wsgi()
    client = Client(lambda given, start_response: app(given | environ, start_response))
    assert (client.post("/try", data=b"123", headers=signed("a", b"123")).status_code, ledger.effects("a")) == (
        status,
        [],
    )


def test_without_a_secret_only_this_machine_is_served(sqlite):
    client = Client(Ledger(sqlite).participant.wsgi())
    post = lambda peer: client.post("/try", headers=headers_for("try", "a"), environ_base={"REMOTE_ADDR": peer})  # noqa: E731
    assert [post(peer).status_code for peer in ("192.0.2.1", "127.0.0.1")] == [403, 200]
