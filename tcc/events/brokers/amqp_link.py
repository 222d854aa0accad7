"""A connection to RabbitMQ through pika, with `await` in place of its callbacks. Use it only on its event loop."""

import asyncio
import base64
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pika import ConnectionParameters, PlainCredentials, SSLOptions
from pika.adapters.asyncio_connection import AsyncioConnection
from pika.credentials import ExternalCredentials

from tcc.events.brokers import BrokerURLError

_CONNECT_SECONDS = 10
_CLOSE_SECONDS = 2
_HEARTBEAT_SECONDS = 10  # A lost consumer's queue goes to another consumer after one to two of these intervals.
_MAX_BODY_BYTES = 512 * 1024 * 1024  # RabbitMQ's own limit. A message over the client's would block its queue.


def read_url(url: str) -> ConnectionParameters:
    """Raises `BrokerURLError`."""
    try:
        parts = urlsplit(url)
        query, is_tls = dict(parse_qsl(parts.query)), parts.scheme == "amqps"
        if not parts.hostname:
            raise ValueError
        parameters = ConnectionParameters(
            parts.hostname,
            parts.port or (5671 if is_tls else 5672),
            unquote(parts.path[1:]) or "/",
            PlainCredentials(unquote(parts.username or "guest"), unquote(parts.password or "guest")),
            heartbeat=int(query.get("heartbeat", _HEARTBEAT_SECONDS)),
            stack_timeout=_CONNECT_SECONDS,
            client_properties={"connection_name": query.get("name", "tcc")},
        )
    except (ValueError, TypeError):
        raise BrokerURLError("the broker's URL is malformed; escape special characters in its password") from None
    parameters.max_inbound_message_body_size = _MAX_BODY_BYTES
    if query.get("auth", "").lower() == "external":
        parameters.credentials = ExternalCredentials()
    if is_tls:
        parameters.ssl_options = SSLOptions(_tls_context(query))
    return parameters


def _tls_context(query: dict[str, str]) -> ssl.SSLContext:
    try:
        trusted = base64.b64decode(query["cadata"]) if "cadata" in query else None
        context = ssl.create_default_context(cafile=query.get("cafile"), capath=query.get("capath"), cadata=trusted)
        if "certfile" in query:
            context.load_cert_chain(query["certfile"], query.get("keyfile"))
    except (OSError, ValueError) as error:
        raise BrokerURLError(f"a certificate or key in the broker's URL cannot be used: {error}") from None
    if query.get("no_verify_ssl", "0") != "0":
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


class _Connection(AsyncioConnection):
    """pika would send each frame, three to a message, with a system call of its own."""

    _unsent: list[bytes] | None = None

    def _adapter_emit_data(self, data: bytes) -> None:
        if self._unsent is None:
            self._unsent = []
            asyncio.get_running_loop().call_soon(self._send_together)
        self._unsent.append(data)

    def _send_together(self) -> None:
        frames, self._unsent = self._unsent or (), None
        if self._transport is not None:
            super()._adapter_emit_data(b"".join(frames))


class Link:
    """One connection with one channel at a time."""

    channel: Any = None
    _connection: AsyncioConnection

    def __init__(self) -> None:
        self._waiting: set[asyncio.Future[Any]] = set()
        self._closed = asyncio.Event()

    async def open(self, parameters: ConnectionParameters) -> None:
        opened = self.expect()
        self._connection = _Connection(parameters, lambda _: _resolve(opened, None), self._on_closed, self._on_closed)
        await opened
        await self.open_channel()

    async def open_channel(self) -> None:
        """The broker closes a channel after any error."""
        opened = self.expect()
        self.channel = self._connection.channel(on_open_callback=lambda _: _resolve(opened, None))
        self.channel.add_on_close_callback(self._fail)
        await opened

    async def ask(self, method: Callable[..., object], *arguments: Any, **options: Any) -> None:
        """Call a method of the channel, and wait for the broker's answer."""
        answered = self.expect()
        method(*arguments, callback=lambda _: _resolve(answered, None), **options)
        await answered

    def expect(self) -> asyncio.Future[Any]:
        """A future that fails if the channel or the connection closes first."""
        future = asyncio.get_running_loop().create_future()
        self._waiting.add(future)
        future.add_done_callback(self._forget)
        return future

    async def close(self) -> None:
        """pika closes the channel first, so the broker applies the acknowledgements that are still in flight."""
        with suppress(Exception):
            self._connection.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._closed.wait(), _CLOSE_SECONDS)
        if not self._closed.is_set():  # A broker that has stopped reading would keep the socket open.
            with suppress(Exception):
                self._connection._terminate_stream(TimeoutError())

    def _forget(self, future: asyncio.Future[Any]) -> None:
        self._waiting.discard(future)
        if not future.cancelled():
            future.exception()  # Or asyncio would log the error of one that nobody awaits any more.

    def _on_closed(self, connection: object, error: BaseException) -> None:
        self._closed.set()
        self._fail(connection, error)

    def _fail(self, _: object, error: BaseException) -> None:
        for future in self._waiting:
            if not future.done():
                future.set_exception(error)


def _resolve(future: asyncio.Future[Any], result: object) -> None:
    if not future.done():
        future.set_result(result)
