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


class Connection(asyncio.Protocol):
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
        self._tls: ssl.SSLObject | None = transport.get_extra_info("ssl_object")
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
            return self._tls is None or not self._tls.read(1)
        except ssl.SSLError as error:
            return isinstance(error, ssl.SSLZeroReturnError)

    def _finish(self, result: Response | HttpError) -> None:
        on_result, self._on_result = self._on_result, None
        # A server that answers before it has read the whole request may take the rest for another request.
        if isinstance(result, HttpError) or not self._parser.is_reusable or self._transport.get_write_buffer_size():
            self.close()
        if on_result is not None:
            on_result(result)
