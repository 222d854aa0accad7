"""Calls over HTTP in a process that was forked after its parent had made calls. pyreqwest refuses to run there."""

import asyncio
import time
from http.cookiejar import DefaultCookiePolicy

import requests
from urllib3.exceptions import HTTPError

from coordinator.engine.batching import Threads
from coordinator.engine.transports import CallFailed, Request, Response
from coordinator.engine.transports.http import HttpTransport
from coordinator.settings import Settings
from tcc.protocol import CHILDREN_HEADER, MAX_REPLY_BYTES


class ForkedHttpTransport(HttpTransport):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._threads = Threads(settings.host_limit * 4, "tcc-call")
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.verify = settings.ca_file or True
        self._session.cert = settings.client_cert
        self._session.headers["Accept-Encoding"] = "identity"
        self._session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))

    async def close(self) -> None:
        self._threads.close()
        self._session.close()

    async def _exchange(self, pin: tuple[str, str] | None, request: Request) -> Response:
        return await asyncio.wait_for(self._threads(self._exchange_blocking, request), request.timeout)

    def _exchange_blocking(self, request: Request) -> Response:
        deadline = time.monotonic() + request.timeout
        try:
            with self._session.request(
                request.method,
                request.full_url,
                data=request.body,
                headers=request.headers,
                timeout=request.timeout,
                allow_redirects=False,
                stream=True,
            ) as response:
                body = b""
                while len(body) <= MAX_REPLY_BYTES and (chunk := response.raw.read1(MAX_REPLY_BYTES + 1 - len(body))):
                    if time.monotonic() > deadline:
                        raise TimeoutError
                    body += chunk
                headers = response.headers
                return Response(response.status_code, body, headers.get("retry-after"), headers.get(CHILDREN_HEADER))
        except (requests.RequestException, HTTPError) as error:
            raise CallFailed(f"broken connection: {type(error).__name__}") from None
