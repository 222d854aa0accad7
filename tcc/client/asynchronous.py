"""The asyncio client."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import closing
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, Self, Unpack

from tcc.client.base import CONNECT_SECONDS, BaseClient
from tcc.client.block import Block
from tcc.client.exchange import Answer, Enqueue, Flow, NoAnswer, Reply, Send, Sleep, T, Untrusted
from tcc.client.operations import Operations
from tcc.client.plans import Branch, BranchOptions, Options
from tcc.errors import RequestError
from tcc.http.connector import Tls
from tcc.http.errors import Cause, HttpError
from tcc.http.session import Session

P = ParamSpec("P")


def _awaitable(
    operation: Callable[Concatenate[Operations, P], Flow[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(operation, assigned=("__name__", "__doc__"))
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._drive(operation(self._operations(), *args, **kwargs))

    return method


class AsyncClient(BaseClient):
    """`Client` for asyncio: the same methods, awaited."""

    run = _awaitable(Operations.run)
    saga = _awaitable(Operations.saga)
    machine = _awaitable(Operations.machine)
    submit = _awaitable(Operations.submit)
    get = _awaitable(Operations.get)
    wait = _awaitable(Operations.wait)
    list = _awaitable(Operations.list)
    add_branch = _awaitable(Operations.add_branch)
    commit = _awaitable(Operations.commit)
    abort = _awaitable(Operations.abort)
    complete = _awaitable(Operations.complete)
    signal = _awaitable(Operations.signal)
    link = _awaitable(Operations.link)
    versions = _awaitable(Operations.versions)
    retry = _awaitable(Operations.retry)
    resolve = _awaitable(Operations.resolve)
    undo = _awaitable(Operations.undo)
    request = _awaitable(Operations.request)

    def transaction(self, id: str | None = None, **options: Unpack[Options]) -> "AsyncOpenTransaction":
        """For `async with`: a TCC transaction that commits when the block ends and aborts on an exception."""
        return AsyncOpenTransaction(self, id, options)

    async def exchange(self, method: str, path: str, body: bytes | None, timeout: float) -> Reply:
        """Send one request, or raise `NoAnswer`. A subclass may answer without HTTP. `path` includes the query."""
        try:
            response = await self._session.request(method, self.url + path, self._headers(), body or b"", timeout)
        except HttpError as error:
            kind = Untrusted if error.cause is Cause.UNTRUSTED else NoAnswer
            raise kind(f"no answer from {self.url}: {error}", sent=error.sent) from error
        return Reply(response.status, response.headers, response.body)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        """Close the connections."""
        await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @cached_property
    def _session(self) -> Session:
        return Session(Tls(self._ca_file, self._cert_file, self._key_file), CONNECT_SECONDS)

    async def _drive(self, flow: Flow[T]) -> T:
        answer: Answer | None = None
        while True:
            try:
                effect = flow.send(answer)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            answer = None
            if isinstance(effect, Send):
                try:
                    answer = await self.exchange(effect.method, effect.path, effect.body, effect.timeout)
                except (NoAnswer, RequestError) as failure:
                    answer = failure
            elif isinstance(effect, Sleep):
                await self.sleep(effect.seconds)
            else:
                await _enqueue(effect)


class AsyncOpenTransaction(Block[AsyncClient]):
    """What `async with client.transaction()` gives."""

    async def try_(
        self, name: str, url: str | None = None, payload: Any = None, **options: Unpack[BranchOptions]
    ) -> Any:
        """Add a branch and return the result of its try. Raises `Aborted` if it is refused."""
        with closing(self._try(Branch(name, url, payload, **options))) as flow:  # A cancellation frees the name.
            return await self._client._drive(flow)

    async def __aenter__(self) -> Self:
        await self._client._drive(self._enter())
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        await self._client._drive(self._exit(error))


async def _enqueue(submission: Enqueue) -> None:
    from tcc.events.outbox import enqueue_submission

    if hasattr(submission.session, "run_sync"):  # An AsyncSession or AsyncConnection.
        await submission.session.run_sync(enqueue_submission, submission.transaction_id, submission.body)
    else:
        enqueue_submission(*submission)
