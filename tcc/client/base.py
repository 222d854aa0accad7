"""What both clients know about their coordinator."""

import logging
import os
import ssl
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

from tcc import arguments
from tcc.client.operations import Operations
from tcc.environment import read_secret
from tcc.protocol import DEFAULT_PORT

CONNECT_SECONDS = 5.0

log = logging.getLogger("tcc.client")


class BaseClient:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        retry_for: float = 30.0,
        ca_file: str | Path | None = None,
        cert_file: str | Path | None = None,
        key_file: str | Path | None = None,
    ) -> None:
        """The defaults are `TCC_URL`, `TCC_TOKEN` and `TCC_CA_FILE`. Retries go on for `retry_for` seconds."""
        arguments.require_text(url=url, token=token)
        arguments.require_seconds("retry_for", retry_for)
        arguments.require_paths(ca_file=ca_file, cert_file=cert_file, key_file=key_file)
        self.url = _base_url(url or os.environ.get("TCC_URL") or f"http://127.0.0.1:{DEFAULT_PORT}")
        self.retry_for = float(retry_for)
        self._fixed_headers = {"Content-Type": "application/json", "User-Agent": "tcc-toolkit"}
        token = (_token_for(self.url) if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("the token may hold only printable ASCII characters")
        if token:
            self._fixed_headers["Authorization"] = f"Bearer {token}"
        if key_file and not cert_file:
            raise ValueError("key_file needs cert_file")
        self._cert_file, self._key_file = (
            str(Path(file).resolve(strict=True)) if file else None for file in (cert_file, key_file)
        )
        ca_file = ca_file or os.environ.get("TCC_CA_FILE")
        self._ca_file = checked_ca_file(ca_file) if ca_file else None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    def now(self) -> float:
        """The clock of retries and waits. A subclass that replaces it replaces `sleep` too."""
        return time.monotonic()

    def _operations(self) -> Operations:
        return Operations(self.now, self.retry_for)

    def _headers(self) -> dict[str, str]:
        headers = self._fixed_headers.copy()
        if "opentelemetry.trace" in sys.modules:  # Only a program that traces pays for it.
            from opentelemetry.propagate import inject

            inject(headers)
        return headers


def checked_ca_file(file: str | Path) -> str:
    path = str(Path(file).resolve())
    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        problem = "it holds no certificates in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
        raise ValueError(f"cannot use the CA file {file}: {problem}") from None
    return path


def _token_for(url: str) -> str:
    """`TCC_TOKEN`, unless `TCC_URL` says that it belongs to another server."""
    token, home = read_secret("TCC_TOKEN") or "", os.environ.get("TCC_URL", "").strip()
    if token and home and _origin(home) != _origin(url):
        log.warning("TCC_TOKEN is not sent to %s, since TCC_URL names another server; give this one its token", url)
        return ""
    return token


def _origin(url: str) -> list[str]:
    return url.lower().split("/")[:3]


def _base_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if "@" in url:
        raise ValueError("the coordinator's URL must not hold credentials; pass a token")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.query or parts.fragment:
        raise ValueError(f"the coordinator's URL must look like http://host:{DEFAULT_PORT}, not {url!r}")
    return parts.geturl().rstrip("/")
