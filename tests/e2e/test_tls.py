"""TLS with a private CA, client certificates and signed calls."""

import datetime
import ssl

import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tcc import Branch, Client, protocol
from tests.support.api import post, tcc
from tests.support.processes import TCC, Process, free_port
from tests.support.recorder import Recorder


def issue(directory, name, issuer=None):
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer, signer_name = issuer or (key, subject)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(
            signer_name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(signer, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (directory / f"{name}.pem").write_bytes(certificate.public_bytes(pem) + (private if issuer else b""))
    return key, subject


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    authority = issue(directory, "ca")
    for name in ("server", "client"):
        issue(directory, name, authority)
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


def test_participant_with_an_unknown_certificate_is_not_called(shared_coordinator, strict_participant):
    request = tcc(strict_participant, "a", retry={"attempts": 1, "interval": 600})

    assert "certificate" in post(shared_coordinator, "", request).json()["reason"]["message"]
    assert strict_participant.calls() == []
