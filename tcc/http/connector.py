"""Opens connections: TLS, and a race between a name's addresses ("happy eyeballs", RFC 8305)."""

import asyncio
import ssl
import sys
from contextvars import ContextVar
from itertools import chain, zip_longest
from typing import Any

from tcc.http.connection import Connection, TlsConnection
from tcc.http.errors import Cause, HttpError, connect_error, describe, descriptor_shortage
from tcc.http.request import Origin

HEAD_START_SECONDS = 0.25
MAX_PREFERENCES = 16384
MAX_SESSIONS = 1024
SESSION_SECONDS = 60.0  # A resumed session shows no certificate, so a full handshake checks it again after this time.
_MOST_TELLING_FIRST = (Cause.SHORTAGE, Cause.UNTRUSTED, Cause.CANNOT_CONNECT)

_session_to_resume: ContextVar[ssl.SSLSession | None] = ContextVar("session_to_resume", default=None)


class _ResumingContext(ssl.SSLContext):
    """`create_connection` has no parameter for a session."""

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        options["session"] = _session_to_resume.get()
        return super().wrap_bio(*args, **options)


class Tls:
    """Whom to trust beside the public authorities, and which certificate to show."""

    def __init__(self, ca_file: str | None = None, cert_file: str | None = None, key_file: str | None = None) -> None:
        self._ca_file, self._cert_file, self._key_file = ca_file, cert_file, key_file
        self.may_resume = cert_file is None  # Some servers that check clients' certificates fail a resumption.
        # Loading is slow, so it waits for the first use. But a file that cannot be used must fail at once.
        self._context = self._load() if ca_file or cert_file else None

    def context(self) -> ssl.SSLContext:
        if self._context is None:
            if shortage := descriptor_shortage():
                raise shortage
            self._context = self._load()
        return self._context

    def _load(self) -> ssl.SSLContext:
        context = _ResumingContext(ssl.PROTOCOL_TLS_CLIENT)  # This protocol verifies the certificate and the name.
        context.load_default_certs()
        if sys.platform == "darwin":  # OpenSSL cannot read the keychain.
            import certifi

            context.load_verify_locations(certifi.where())
        # The same on every version of Python. Many private authorities would fail the strict checks.
        context.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
        context.hostname_checks_common_name = False
        context.set_alpn_protocols(["http/1.1"])
        try:
            if file := self._ca_file:
                context.load_verify_locations(file)
            if file := self._cert_file:
                context.load_cert_chain(file, self._key_file, password="")  # Never ask at the terminal.
        except OSError as error:
            wanted = "a certificate and its unencrypted key" if file == self._cert_file else "certificates"
            raise ValueError(f"cannot use {file}, which must hold {wanted} in PEM form: {describe(error)}") from None
        return context


class Connector:
    def __init__(self, tls: Tls, max_body_bytes: int) -> None:
        self._tls = tls
        self._max_body_bytes = max_body_bytes
        self._loop = asyncio.get_running_loop()
        self._preferred: dict[Origin, str] = {}  # The address that won the last race.
        self._sessions: dict[Origin, tuple[ssl.SSLSession, float]] = {}  # With the time until which each is offered.

    async def connect(self, origin: Origin, addresses: list[str], timeout: float) -> Connection:
        """Returns a connection to the address that answers first. Raises `HttpError`."""
        if len(addresses) == 1:
            return await self._open(origin, addresses[0])
        ordered = sorted(_alternate_families(addresses), key=lambda address: address != self._preferred.get(origin))
        # However short the timeout, every address gets its turn in the first half of it.
        connection = await self._race(origin, ordered, min(HEAD_START_SECONDS, timeout / 2 / len(ordered)))
        self._preferred.pop(origin, None)
        if len(self._preferred) >= MAX_PREFERENCES:
            del self._preferred[next(iter(self._preferred))]
        self._preferred[origin] = connection.address
        return connection

    def keep_session(self, origin: Origin, connection: Connection) -> None:
        """Called after a connection's first response, since TLS 1.3 sends its ticket after the handshake."""
        tls = connection.tls
        if tls is not None and self._tls.may_resume and not tls.session_reused and (session := tls.session):
            self._sessions.pop(origin, None)
            if len(self._sessions) >= MAX_SESSIONS:
                del self._sessions[next(iter(self._sessions))]
            self._sessions[origin] = session, self._loop.time() + SESSION_SECONDS

    async def _race(self, origin: Origin, waiting: list[str], head_start: float) -> Connection:
        """Starts the next attempt when one fails, or when the last one has had its head start."""
        attempts: list[asyncio.Task[Connection]] = []
        errors: list[HttpError] = []
        try:
            while waiting or attempts:
                if waiting:
                    attempts.append(self._loop.create_task(self._open(origin, waiting.pop(0))))
                timeout = head_start if waiting else None
                await asyncio.wait(attempts, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
                for attempt in [attempt for attempt in attempts if attempt.done()]:
                    attempts.remove(attempt)
                    try:
                        return attempt.result()
                    except HttpError as error:
                        errors.append(error)
            raise min(errors, key=lambda error: _MOST_TELLING_FIRST.index(error.cause))
        finally:
            for attempt in attempts:
                attempt.cancel()
                attempt.add_done_callback(_close_loser)

    async def _open(self, origin: Origin, address: str) -> Connection:
        connection = (TlsConnection if origin.is_tls else Connection)(address, self._max_body_bytes)
        session, until = self._sessions.get(origin, (None, 0.0))
        _session_to_resume.set(session if self._loop.time() < until else None)
        try:
            context, name = (self._tls.context(), origin.host.rstrip(".")) if origin.is_tls else (None, None)
            await self._loop.create_connection(
                lambda: connection, address, origin.port, ssl=context, server_hostname=name
            )
        except OSError as error:
            self._sessions.pop(origin, None)  # It may be the cause.
            raise connect_error(error, address, origin.port) from None
        return connection


def _close_loser(attempt: "asyncio.Task[Connection]") -> None:
    if not attempt.cancelled() and attempt.exception() is None:
        attempt.result().close()


def _alternate_families(addresses: list[str]) -> list[str]:
    """Mixes IPv6 and IPv4, so that a broken family delays the other by only one head start."""
    first = [address for address in addresses if (":" in address) == (":" in addresses[0])]
    other = [address for address in addresses if address not in first]
    return [address for address in chain.from_iterable(zip_longest(first, other)) if address]
