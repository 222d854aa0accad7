"""The `Participant` class. Its logic is blocking code, which `Backend.run` runs for async callers."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from tcc import arguments, protocol, schemas
from tcc.barrier import RETENTION, Backend, Hold, purge
from tcc.barrier.rules import PHASES
from tcc.callables import require_schemas, takes_arguments
from tcc.errors import RequestError
from tcc.generics import Loaded, OptionalResult, Payload, Result
from tcc.participant import access, questions, wire
from tcc.participant.access import Peer
from tcc.participant.asgi import ASGIApp
from tcc.participant.branch import BranchCall
from tcc.participant.handler import Handler
from tcc.participant.runner import Runner
from tcc.participant.wire import CallReply
from tcc.participant.wsgi import WSGIApp
from tcc.questions import HOLDS, MAX_PAGE_ROWS, QUESTIONS
from tcc.schemas import Schema

if TYPE_CHECKING:
    from flask import Blueprint

F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S")  # A handler's session.
P = TypeVar("P")
R = TypeVar("R")
T = TypeVar("T")
# What a decorator takes and gives back: a function of a session and a `BranchCall[Payload, Result]` that returns T.
Function = Callable[[S, BranchCall[P, R]], T]

# By the package that a database's client comes from.
_CLIENT_BACKENDS = {"redis": ("tcc.barrier.redis", "RedisBackend"), "pymongo": ("tcc.barrier.mongodb", "MongoBackend")}


class Participant(OptionalResult, Generic[Payload, Result]):
    """Handlers `(session, branch)` that each take effect once, in one local transaction with the barrier's row.

    `database` is an Engine, a sessionmaker or Flask-SQLAlchemy's `db`; for async handlers, an AsyncEngine or an
    async_sessionmaker; or a `tcc.barrier.Backend`. `schema` loads `branch.payload`, and `result_schema` loads
    `branch.result`. `secret` (default: `TCC_SECRET`) verifies signatures; while it changes, give `[new, old]`.
    `metadata` is a SQLAlchemy MetaData for the barrier's tables. `external_effects` is for a try that also
    acts outside the database. `coordinator` is the client that adds child branches (default: from the environment).

    Each of these gives up a protection: `allow_anyone` serves unsigned calls from any machine, `serializable=False`
    keeps the engine's isolation level, and `same_payload=False` lets a confirm or cancel differ from its try.
    """

    def __init__(
        self,
        name: str,
        database: Any,
        *,
        schema: Schema[Payload] | None = None,
        result_schema: Schema[Result] | None = None,
        secret: str | Sequence[str] | None = None,
        metadata: Any = None,
        external_effects: bool = False,
        coordinator: Any = None,
        allow_anyone: bool = False,
        serializable: bool = True,
        same_payload: bool = True,
    ) -> None:
        self.name = protocol.check_name("a participant's name", name)
        secrets = access.accepted_secrets(secret)
        self.secret, self._further_secrets = next(iter(secrets), None), secrets[1:]
        arguments.require_flags(allow_anyone=allow_anyone, same_payload=same_payload)
        arguments.require_flags(serializable=serializable, external_effects=external_effects)
        arguments.require_method("metadata", metadata, "create_all", "a SQLAlchemy MetaData, such as Base.metadata")
        arguments.require_method("coordinator", coordinator, "add_branch", "a client, such as tcc.Client(url)")
        self._loaders = schemas.loaders(schema, result_schema)
        self.backend = _backend(database, metadata, serializable, external_effects)
        self._allow_anyone = allow_anyone
        self._same_payload = same_payload
        self._runner = Runner(self.backend, self._client)
        self.coordinator = coordinator
        self._handlers: dict[str, Handler] = {}

    @property
    def is_async(self) -> bool:
        return self.backend.is_async

    @property
    def secrets(self) -> list[str]:
        """Every secret that a call may be signed with."""
        return [secret for secret in (self.secret, *self._further_secrets) if secret]

    @property
    def methods(self) -> Mapping[str, str]:
        """The names that `handle` serves, each with the `TCC-Operation` it expects."""
        return {name: handler.operation for name, handler in self._handlers.items()}

    def try_(self, function: Function[S, Payload, Any, Result | Awaitable[Result]]) -> Function[S, Payload, Any, Any]:
        """Reserve. What it returns is the branch's result."""
        return self._register(protocol.TRY, protocol.TRY, self._loaders, function)

    def confirm(self, function: Function[S, Payload, Result, T]) -> Function[S, Payload, Result, T]:
        """Use what the try reserved."""
        return self._register(protocol.CONFIRM, protocol.CONFIRM, self._loaders, function)

    def cancel(self, function: Function[S, Payload, Result | None, T]) -> Function[S, Payload, Result | None, T]:
        """Release what the try reserved."""
        return self._register(protocol.CANCEL, protocol.CANCEL, self._loaders, function)

    def action(self, function: Function[S, Payload, Any, Result | Awaitable[Result]]) -> Function[S, Payload, Any, Any]:
        """Do a saga's step. What it returns is the step's result."""
        return self._register(protocol.ACTION, protocol.ACTION, self._loaders, function)

    def compensate(self, function: Function[S, Payload, Result | None, T]) -> Function[S, Payload, Result | None, T]:
        """Undo the action."""
        return self._register(protocol.COMPENSATE, protocol.COMPENSATE, self._loaders, function)

    @overload
    def method(
        self, name: str, *, result_schema: Schema[Any] | None = None
    ) -> Callable[[Function[Any, Payload, Any, object]], "Method"]: ...

    @overload
    def method(
        self, name: str, *, schema: Schema[Loaded] | None, result_schema: Schema[Any] | None = None
    ) -> Callable[[Function[Any, Loaded, Any, object]], "Method"]: ...

    def method(self, name: str, *, schema: Any = None, result_schema: Any = None) -> Callable[[Any], "Method"]:
        """An action under a name of its own, as state machines call them."""
        _check_method_name(name)
        own = schemas.loaders(schema, result_schema)
        loaders = own._replace(payload=own.payload or self._loaders.payload)
        return lambda function: Method(self, self._register(name, protocol.ACTION, loaders, function), own.result)

    def handle(self, operation: str, headers: Mapping[str, str], body: bytes, *, peer: str | None = None) -> CallReply:
        """Answer one call to an operation or a named method with (status, headers, body), whatever its handler does.

        `peer` is the IP address of an HTTP caller. Without a secret, only loopback addresses are served.
        """
        self._require_blocking("handle")
        return self._answer(operation, headers, body, None if peer is None else Peer(peer))

    async def handle_async(
        self, operation: str, headers: Mapping[str, str], body: bytes, *, peer: str | None = None
    ) -> CallReply:
        """`handle` for an event loop. Handlers that are not async run in a thread."""
        return await self._answer_async(operation, headers, body, None if peer is None else Peer(peer))

    def blueprint(self) -> "Blueprint":
        """The routes for Flask: `app.register_blueprint(participant.blueprint(), url_prefix="/stock")`."""
        from tcc.participant.blueprint import make_blueprint

        if self.is_async:
            raise TypeError(f"participant {self.name} is async: serve it with asgi()")
        return make_blueprint(self.name, self._answer, self.backend)

    def wsgi(self) -> WSGIApp:
        """The routes as a WSGI app. It is faster than the blueprint, but handlers have no Flask context or hooks."""
        if self.is_async:
            raise TypeError(f"participant {self.name} is async: serve it with asgi()")
        return WSGIApp(self._answer)

    def asgi(self) -> ASGIApp:
        """The routes for FastAPI or Starlette: `app.mount("/stock", participant.asgi())`."""
        return ASGIApp(self._answer_async)

    def create_tables(self) -> None:
        """Create the barrier's tables if they are missing."""
        self._require_blocking("create_tables")
        self.backend.create_tables()

    async def create_tables_async(self) -> None:
        await self.backend.run(self.backend.create_tables)

    def purge(self, older_than: timedelta = RETENTION) -> int:
        """Delete and count the rows of finished branches that started longer ago. Their calls are then refused."""
        self._require_blocking("purge")
        return purge(self.backend, self.name, older_than)

    async def purge_async(self, older_than: timedelta = RETENTION) -> int:
        return await self.backend.run(partial(purge, self.backend, self.name, older_than))

    def holds(self) -> Iterator[Hold]:
        """The branches that wait for a confirm or cancel, or whose try has not finished, oldest first."""
        self._require_blocking("holds")
        page = self.backend.holds(self.name, MAX_PAGE_ROWS)
        while page:
            yield from page
            page = self.backend.holds(self.name, MAX_PAGE_ROWS, page[-1])

    async def holds_async(self) -> AsyncIterator[Hold]:
        last = None
        while page := await self.backend.run(partial(self.backend.holds, self.name, MAX_PAGE_ROWS, last)):
            for last in page:
                yield last

    def _require_blocking(self, method: str) -> None:
        if self.is_async:
            use = "async for hold in" if method == "holds" else "await"
            raise TypeError(f"participant {self.name} is async: use `{use} participant.{method}_async(...)`")

    def _register(self, name: str, operation: str, loaders: schemas.Loaders, function: F) -> F:
        arguments.require(f"the {name} handler of participant {self.name}", function, Callable, "a function")
        if name in self._handlers:
            raise ValueError(f"participant {self.name} already has a handler for {name}")
        if inspect.iscoroutinefunction(function) != self.is_async:
            needed = "`async def`, as its database is async" if self.is_async else "`def`, or an AsyncEngine"
            raise TypeError(f"the {name} handler of participant {self.name} needs {needed}")
        if not takes_arguments(function, 2):
            raise TypeError(f"the {name} handler of participant {self.name} must take (session, branch)")
        has_result = name not in (protocol.CONFIRM, protocol.CANCEL, protocol.COMPENSATE)
        require_schemas(function, BranchCall, *loaders)
        wait = self.backend.wait if self.is_async else None
        self._handlers[name] = Handler(function, operation, loaders.payload, has_result, wait, loaders.result)
        return function

    async def _answer_async(self, name: str, headers: Mapping[str, str], body: bytes, peer: Peer | None) -> CallReply:
        return await self.backend.run(partial(self._answer, name, headers, body, peer), name in QUESTIONS)

    def _answer(self, name: str, headers: Mapping[str, str], body: bytes, peer: Peer | None) -> CallReply:
        headers = {header.lower(): value for header, value in headers.items()}
        try:
            self._admit(headers, body, peer)
            if name in QUESTIONS:
                return wire.with_receipt(self._answer_question(name, headers, body, peer), headers)
            handler = self._handler(name)
            # A named compensation has a payload of its own.
            same_payload = self._same_payload and name in PHASES
            request = wire.read_request(self.name, handler.operation, headers, body, same_payload=same_payload)
        except RequestError as problem:
            return wire.with_receipt(wire.rejected(problem), headers)
        return wire.with_receipt(self._runner.answer(name, handler, request), headers)

    def _answer_question(self, name: str, headers: Mapping[str, str], body: bytes, peer: Peer | None) -> CallReply:
        if name == HOLDS and not self.secret:  # Even with `allow_anyone`: who has the list can end every hold.
            access.require_local(headers, peer)
        return self._runner.answer_question(self.name, questions.read_question(name, headers, body))

    def _admit(self, headers: Mapping[str, str], body: bytes, peer: Peer | None) -> None:
        if len(body) > protocol.MAX_REQUEST_BYTES:
            raise wire.too_large()
        if self.secret:
            access.require_signature(self.secrets, headers, body)
        elif not self._allow_anyone:
            access.require_local(headers, peer)

    def _handler(self, name: str) -> Handler:
        if name not in self._handlers:
            remedy = "check the URL, or register one, even if it does nothing"
            raise RequestError(
                404, "no_handler", f"participant {self.name} has no handler for {name[:128]!r}; {remedy}"
            )
        return self._handlers[name]

    def _client(self) -> Any:
        if self.coordinator is None:
            import tcc

            self.coordinator = tcc.AsyncClient() if self.is_async else tcc.Client()
        return self.coordinator


@dataclass(frozen=True)
class Method:
    """A named action. It can still be called as the function it was."""

    participant: Participant
    function: Callable[..., Any]
    _load_result: schemas.Loader | None = None

    def __call__(self, *given: Any, **options: Any) -> Any:
        return self.function(*given, **options)

    def compensate(
        self, name: str, *, schema: Schema[Loaded] | None = None
    ) -> Callable[[Function[S, Loaded, Any, T]], Function[S, Loaded, Any, T]]:
        """The method that undoes this one. It shares the barrier's row, but has a payload and a schema of its own."""
        _check_method_name(name)
        loaders = schemas.loaders(schema)._replace(result=self._load_result)
        return lambda function: self.participant._register(name, protocol.COMPENSATE, loaders, function)


def _backend(database: Any, metadata: Any, serializable: bool, external_effects: bool) -> Backend:
    library = type(database).__module__.partition(".")[0]
    if library in _CLIENT_BACKENDS:
        if metadata is not None or (library == "redis" and not serializable):
            option = "serializable" if metadata is None else "metadata"
            raise TypeError(f"a participant on {library} has no option {option}")
        module, name = _CLIENT_BACKENDS[library]
        options = {"external_effects": external_effects} | ({} if serializable else {"serializable": False})
        backend: Backend = getattr(import_module(module), name)(database, **options)
        return backend
    if isinstance(database, str):
        raise TypeError("database must be an engine, client or backend, not a URL: try create_engine(url)")
    if not isinstance(database, Backend):
        from tcc.barrier.sqlalchemy import SQLAlchemyBackend

        return SQLAlchemyBackend(database, metadata, serializable, external_effects)
    if metadata is not None or not serializable or external_effects:
        raise TypeError("give metadata, serializable and external_effects to the backend, not to the participant")
    return database


def _check_method_name(name: str) -> None:
    if not isinstance(name, str) or not protocol.is_name(name) or name in PHASES:
        raise ValueError(f"a method's name must be {protocol.NAME_RULE}, and none of {', '.join(PHASES)}; got {name!r}")
