"""The blocking client, on requests."""

import os
import ssl
import time
from collections.abc import Callable
from contextlib import closing
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, Self, Unpack

import requests
from urllib3.exceptions import MaxRetryError

from tcc.client.adapter import DeadlineAdapter, innermost, root_cause
from tcc.client.base import CONNECT_SECONDS, BaseClient
from tcc.client.block import Block
from tcc.client.exchange import Answer, Flow, NoAnswer, Reply, Send, Sleep, T, Untrusted
from tcc.client.operations import Operations
from tcc.client.plans import Branch, BranchOptions, Options
from tcc.errors import RequestError

P = ParamSpec("P")

IDLE_CONNECTIONS = 256


def _blocking(operation: Callable[Concatenate[Operations, P], Flow[T]]) -> Callable[Concatenate["Client", P], T]:
    @wraps(operation, assigned=("__name__", "__doc__"))
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.drive(operation(self._operations(), *args, **kwargs))

    return method


class Client(BaseClient):
    """A coordinator's client. Make one and share it: it is safe across threads and forks."""

    run = _blocking(Operations.run)
    saga = _blocking(Operations.saga)
    machine = _blocking(Operations.machine)
    submit = _blocking(Operations.submit)
    get = _blocking(Operations.get)
    wait = _blocking(Operations.wait)
    list = _blocking(Operations.list)
    add_branch = _blocking(Operations.add_branch)
    commit = _blocking(Operations.commit)
    abort = _blocking(Operations.abort)
    complete = _blocking(Operations.complete)
    signal = _blocking(Operations.signal)
    link = _blocking(Operations.link)
    versions = _blocking(Operations.versions)
    retry = _blocking(Operations.retry)
    resolve = _blocking(Operations.resolve)
    undo = _blocking(Operations.undo)
    request = _blocking(Operations.request)

    def transaction(self, id: str | None = None, **options: Unpack[Options]) -> "OpenTransaction":
        """For `with`: a TCC transaction that commits when the block ends and aborts on an exception."""
        return OpenTransaction(self, id, options)

    def drive(self, flow: Flow[T]) -> T:
        """Carry out one call of a client's method, with all its requests and waits. A subclass may wrap it."""
        answer: Answer | None = None
        while True:
            try:
                effect = flow.send(answer)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            answer = None
            if isinstance(effect, Send):
                try:
                    answer = self._send(effect)
                except (NoAnswer, RequestError) as failure:
                    answer = failure
            elif isinstance(effect, Sleep):
                self.sleep(effect.seconds)
            else:
                from tcc.events.outbox import enqueue_submission

                enqueue_submission(*effect)

    def exchange(self, method: str, path: str, body: bytes | None, timeout: float) -> Reply:
        """Send one request, or raise `NoAnswer`. A subclass may answer without HTTP. `path` includes the query."""
        # Straight to the adapter: a Session would add cookies, redirects, .netrc and a proxy lookup on every call.
        request = requests.PreparedRequest()
        request.method, request.url, request.body = method, self.url + path, body
        request.prepare_headers(self._headers())
        request.prepare_content_length(body)
        try:
            response = self._adapter().send(
                request,
                timeout=(CONNECT_SECONDS, timeout),
                cert=(self._cert_file, self._key_file or self._cert_file) if self._cert_file else None,
            )
            return Reply(response.status_code, response.headers, response.content)
        except requests.RequestException as error:
            raise self._no_answer(error) from error

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def close(self) -> None:
        """Close the idle connections."""
        self._adapter().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, request: Send) -> Reply | bytes:
        return self.exchange(request.method, request.path, request.body, request.timeout)

    @cached_property
    def _adapters(self) -> dict[int, DeadlineAdapter]:
        return {}

    def _adapter(self) -> DeadlineAdapter:
        # One per process: parent and child would read each other's replies from a shared socket.
        process = os.getpid()
        return self._adapters.get(process) or self._adapters.setdefault(
            process, DeadlineAdapter(self._ca_file, IDLE_CONNECTIONS)
        )

    def _no_answer(self, error: requests.RequestException) -> NoAnswer:
        cause = f"no answer from {self.url}: {root_cause(error)}"
        is_tls_error = isinstance(error, requests.exceptions.SSLError)
        if is_tls_error and isinstance(innermost(error), ssl.SSLCertVerificationError):
            return Untrusted(cause, sent=False)
        # requests wraps MaxRetryError around failures to connect, and around TLS errors at any point.
        wrapped = error.args[0] if error.args else None
        unsent = isinstance(wrapped, MaxRetryError) and not is_tls_error
        return NoAnswer(cause, sent=not unsent)


class OpenTransaction(Block[Client]):
    """What `with client.transaction()` gives."""

    def try_(self, name: str, url: str | None = None, payload: Any = None, **options: Unpack[BranchOptions]) -> Any:
        """Add a branch and return the result of its try. Raises `Aborted` if it is refused."""
        with closing(self._try(Branch(name, url, payload, **options))) as flow:  # An interrupt frees the name.
            return self._client.drive(flow)

    def __enter__(self) -> Self:
        self._client.drive(self._enter())
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._client.drive(self._exit(error))
