"""What the asyncio client and the coordinator both have to know about pyreqwest."""

from collections.abc import Callable
from pathlib import Path

from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import DetailedPyreqwestError, PyreqwestError

from tcc.errors import TCCError


def open_pool(builder: Callable[[], ClientBuilder]) -> Client:
    """pyreqwest refuses a runtime that was started before a fork. It has a second one, which serves the child."""
    try:
        return builder().build()
    except RuntimeError:
        try:
            return builder().runtime_multithreaded(True).build()
        except RuntimeError:
            raise TCCError("these calls cannot be made after a second fork; start this process with spawn") from None


def trusting(builder: ClientBuilder, ca_file: str) -> ClientBuilder:
    """pyreqwest takes one certificate at a time."""
    marker = b"-----BEGIN CERTIFICATE-----"
    for certificate in Path(ca_file).read_bytes().split(marker)[1:]:
        builder = builder.add_root_certificate_pem(marker + certificate)
    return builder


def root_cause(error: PyreqwestError) -> str:
    """The outer causes repeat the URL, whose query may hold a key."""
    return (_causes(error) or [type(error).__name__])[-1]


def never_connected(error: PyreqwestError) -> bool:
    """`ConnectError` proves nothing: pyreqwest also raises it when a connection closes after the request."""
    return "client error (Connect)" in _causes(error)


def is_untrusted(error: PyreqwestError) -> bool:
    return never_connected(error) and root_cause(error).startswith("invalid peer certificate")


def _causes(error: PyreqwestError) -> list[str]:
    causes = error.details.get("causes") if isinstance(error, DetailedPyreqwestError) and error.details else None
    return [cause["message"] for cause in causes or ()]
