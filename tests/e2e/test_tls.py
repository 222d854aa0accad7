"""TLS with a private CA, client certificates and signed calls."""

import ssl

import pytest
import requests
from sqlalchemy import create_engine

from tcc import Branch, Client, events, protocol
from tests.support.api import post, tcc
from tests.support.certificates import certify
from tests.support.ports import free_port
from tests.support.processes import TCC, Process, run_tcc
from tests.support.recorder import Recorder


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    authority = certify(directory, "ca")
    for name in ("server", "client"):
        certify(directory, name, authority)
        with open(directory / f"{name}.pem", "a") as certificate:
            certificate.write((directory / f"{name}.key").read_text())
    return directory


@pytest.fixture
def strict_participant(certificates):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates / "ca.pem")
    context.load_cert_chain(certificates / "server.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    with Recorder(tls=context) as recorder:
        yield recorder


def test_tls_on_both_sides_with_signed_calls(start, certificates, strict_participant, tmp_path):
    port, server, ca = free_port(), certificates / "server.pem", certificates / "ca.pem"
    options = ["--tls-cert", server, "--tls-key", server, "--ca-file", ca, "--client-cert", certificates / "client.pem"]
    start(Process([*TCC, "serve", "--port", port, *options], port=port, cwd=tmp_path, env={"TCC_SECRET": "shh"}))
    client = Client(f"https://localhost:{port}", ca_file=str(ca))

    assert client.run([Branch("a", f"https://localhost:{strict_participant.port}/a", {"n": 1})]).committed

    assert strict_participant.paths() == ["/a/try", "/a/confirm"]
    for call in strict_participant.calls():
        assert call.headers["TCC-Signature"] == protocol.sign("shh", dict(call.headers), call.body)
    with pytest.raises(requests.exceptions.SSLError):
        requests.get(f"https://localhost:{port}/healthz")


@pytest.fixture
def tls_port(start, certificates, tmp_path):
    """That of a coordinator whose certificate comes from the private authority."""
    port, server = free_port(), certificates / "server.pem"
    start(Process([*TCC, "serve", "--port", port, "--tls-cert", server, "--tls-key", server], port=port, cwd=tmp_path))
    return port


def test_the_relay_trusts_a_private_authority(start, certificates, tls_port, recorder, tmp_path):
    database = f"sqlite:///{tmp_path}/shop.db"
    events.create_tables(engine := create_engine(database))
    with engine.begin() as session:
        Client().submit([Branch("a", f"{recorder.url}/a")], id="relayed", session=session)
    engine.dispose()
    options = ["--database", database, "--url", f"https://localhost:{tls_port}", "--ca-file", certificates / "ca.pem"]

    start(Process([*TCC, "relay", *options], cwd=tmp_path)).wait_for_output("Relaying")

    assert recorder.wait_for("/a/confirm")[0].transaction_id == "relayed"


def test_plain_http_to_a_tls_port_is_explained(tls_port):
    ended = run_tcc("list", "--url", f"http://localhost:{tls_port}")

    assert (ended.returncode, "https://" in ended.stderr) == (4, True), ended.stderr


def test_participant_with_an_unknown_certificate_is_not_called(shared_coordinator, strict_participant):
    request = tcc(strict_participant, "a", retry={"attempts": 1, "interval": 600})

    assert "certificate" in post(shared_coordinator, "", request).json()["reason"]["message"]
    assert strict_participant.calls() == []


@pytest.mark.parametrize("trusted_by", ["ca_file", "public roots"])
def test_alerts_trust_the_private_authority_and_the_public_ones(
    start, start_coordinator, certificates, recorder, tmp_path, trusted_by
):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificates / "server.pem")
    alerts = start(Recorder(tls=context))
    certify(tmp_path, "other")
    authorities = [certificates / "ca.pem", tmp_path / "other.pem"]
    private, public = authorities if trusted_by == "ca_file" else reversed(authorities)
    coordinator = start_coordinator(alert_url=f"{alerts.url}/", ca_file=private, env={"REQUESTS_CA_BUNDLE": public})
    recorder.script("/a/confirm", 404)

    post(coordinator, "", tcc(recorder, "a"))

    assert alerts.wait_for("/", timeout=30)[0].json["event"] == "stuck"
