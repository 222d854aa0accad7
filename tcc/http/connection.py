"""One connection, which serves one request at a time."""

import asyncio
import select
import ssl
import sys
from collections.abc import Callable
from typing import cast

from tcc.http.errors import Cause, HttpError, describe
from tcc.http.response import BadResponse, Response, ResponseParser

OnResult = Callable[[Response | HttpError], None]

_TLS_RECORD_BYTES = 16 * 1024


class Connection(asyncio.BaseProtocol):
    """Has the methods of `asyncio.Protocol`. With that base, uvloop would not use the buffer of `TlsConnection`."""

    def __init__(self, address: str, max_body_bytes: int) -> None:
        self.address = address
        self.idle_since = 0.0
        self.is_open = False
        self._parser = ResponseParser(max_body_bytes)
        self._on_result: OnResult | None = None
        self._early_data: bytes | None = b""  # Some servers answer as soon as they accept. None after the first send.

    def is_quiet(self) -> bool:
        """Whether the server has neither closed nor sent more. Asks the kernel, since the loop may be behind."""
        if not self.is_open or self._transport.is_closing():
            return False
        if sys.platform == "win32":
            return not select.select([self._descriptor], [], [], 0)[0]
        return not self._poll.poll(0)

    def send(self, request: bytes, on_result: OnResult) -> None:
        """Writes the request. `on_result` is called once, unless `close` comes first."""
        self._on_result = on_result
        self._parser.expect(has_body=not request.startswith(b"HEAD "))
        self._transport.write(request)
        early_data, self._early_data = self._early_data, None
        if early_data:
            self.data_received(early_data)

    def close(self) -> None:
        self._on_result = None
        if self.is_open:
            self.is_open = False
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._descriptor = transport.get_extra_info("socket").fileno()
        if sys.platform != "win32":
            self._poll = select.poll()
            self._poll.register(self._descriptor, select.POLLIN)
        self.tls: ssl.SSLObject | None = transport.get_extra_info("ssl_object")
        self.is_open = True

    def data_received(self, data: bytes) -> None:
        if self._on_result is None:
            if self._early_data is None:
                self.close()  # Nobody asked for this, and it must not pass for the next response.
            else:
                self._early_data += data
            return
        try:
            if response := self._parser.feed(data):
                self._finish(response)
        except BadResponse as error:
            self._finish(HttpError(Cause.BROKEN, str(error), sent=True))

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, error: Exception | None) -> None:
        if self._on_result is None:
            self.close()
        elif error is not None:
            self._finish(HttpError(Cause.BROKEN, describe(error), sent=True))
        else:
            try:
                self._finish(self._parser.feed_eof(self._has_ended_cleanly()))
            except BadResponse as bad:
                self._finish(HttpError(Cause.BROKEN, str(bad), sent=True))

    def _has_ended_cleanly(self) -> bool:
        """Whether the server said that it was closing. Without TLS there is no such message."""
        try:
            return self.tls is None or not self.tls.read(1)
        except ssl.SSLError as error:
            return isinstance(error, ssl.SSLZeroReturnError)

    def _finish(self, result: Response | HttpError) -> None:
        on_result, self._on_result = self._on_result, None
        # A server that answers before it has read the whole request may take the rest for another request.
        if isinstance(result, HttpError) or not self._parser.is_reusable or self._transport.get_write_buffer_size():
            self.close()
        if on_result is not None:
            on_result(result)


class TlsConnection(Connection, asyncio.BufferedProtocol):
    """Gives the loop a buffer. The loop would allocate 256 KB for each read, which takes three system calls."""

    def get_buffer(self, sizehint: int) -> memoryview:
        # It has room for all that has arrived, so that no stray data stays behind and passes for the next response.
        self._buffer = memoryview(bytearray(max(sizehint, 0) + 2 * _TLS_RECORD_BYTES))
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        data = self._buffer[:nbytes].tobytes()
        del self._buffer
        self.data_received(data)
