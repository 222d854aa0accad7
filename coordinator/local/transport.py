"""Calls to `local:` addresses: a saga's functions, a `Participant`, or the methods of a machine's service."""

import asyncio
import logging
import re
import socket
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from coordinator.batching import Threads
from coordinator.core.events import ErrorKind, Reply, no_answer
from coordinator.core.model import ABSENT, BAD_CONTEXT, Progress
from coordinator.local import versions
from coordinator.local.context import Context, to_store
from coordinator.local.registry import Registry, method_of, read_address
from coordinator.local.saga import Definition, Function, Saga
from coordinator.local.workers import KeyedLock, Loops
from coordinator.modes.saga.loops import MAX_ELEMENTS
from coordinator.transports import NOT_REGISTERED, Request, Transport, UrlError, answers, wire
from tcc import exact_json, protocol, refusals
from tcc.database import no_lost_writes
from tcc.errors import OutcomeUnknown, Pending, Refused, RequestError
from tcc.participant import Participant
from tcc.protocol import ACTION, COMPENSATE, Outcome
from tcc.questions import QUESTIONS
from tcc.redact import safe_traceback

log = logging.getLogger("tcc.local")

Surroundings = Callable[[Request], AbstractContextManager[Any]]  # What is entered around each call.

RUNS_REMEMBERED = 10_000
MISSING_STEP_SECONDS = 4.0
_ADDRESS = re.compile(r"local:[^\s|]{1,300}")


class LocalTransport(Transport):
    """Runs calls on threads. A function cannot be stopped and has no barrier, so its call outlasts the timeout."""

    def __init__(
        self,
        registry: Registry,
        loops: Loops,
        surroundings: Surroundings,
        on_error: Callable[[Request, BaseException], None],
    ) -> None:
        loops.leave_inherited()
        self._loops = loops
        self._registry = registry
        self._surroundings = surroundings
        self._on_error = on_error
        self._threads = Threads(sys.maxsize, "tcc-step")  # The engine's limit for each host bounds them.
        self._compared: set[str] = set()  # The runs whose steps are known to agree with their saga's.
        self._missed_at: dict[str, float] = {}  # By address.

    def check(self, url: str) -> UrlError | None:
        return None if _ADDRESS.fullmatch(url) and self._registry.serves(url) else NOT_REGISTERED

    def serves(self, url: str) -> bool:
        """A step that is gone from its saga is first left to other processes. Then its runs are told what changed."""
        if self._registry.serves(url):
            return True
        now = asyncio.get_running_loop().time()
        return self._registry.has_saga_of(url) and now > self._missed_at.setdefault(url, now) + MISSING_STEP_SECONDS

    async def send(self, request: Request) -> Reply:
        if found := self._registry.participant_at(request):
            return await self._call_participant(request, *found)
        work = self.prepare(request)
        return work if isinstance(work, Reply) else await self._run_in_order(request, work)

    def prepare(self, request: Request) -> Callable[[], Reply] | Reply:
        """Returns the blocking work that calls a function or a method, or the reply if there is nothing to call."""
        if request.operation in QUESTIONS:
            return answers.lacks_question()
        name, member, arguments = read_address(request.url)
        target = self._registry.find(name)
        is_step = request.branch.plan.is_function
        if isinstance(target, Saga) and is_step:
            known = target.steps.get(member)
            lacks_undo = request.operation == COMPENSATE and known and known.function and not known.undo
            if not lacks_undo and (refusal := self._compare(target, request)):
                return refusal
            definition = target.steps[member]
            if request.operation == ACTION and definition.function:
                return partial(self._act, request, definition, definition.function, Context(request))
            if definition.undo:
                return partial(self._undo, request, definition.undo, Context(request))
        elif not isinstance(target, Saga) and not is_step and (method := method_of(target, member)):
            if request.operation == COMPENSATE and _only_refused(request.branch.progress):
                return Reply(Outcome.DONE)  # A refused action left nothing to undo.
            return partial(self._call_method, request, method, arguments)
        missing = f"{request.url} has no function for {request.operation}"
        return Reply(
            Outcome.UNKNOWN, label="no function", message=missing, error=ErrorKind.DENIED, sent=False, permanent=True
        )

    def _compare(self, saga: Saga, request: Request) -> Reply | None:
        """Returns the reply that holds the run back, if the saga's code was written for other steps."""
        run = request.transaction.run
        if run not in self._compared and (difference := versions.difference(saga, request.transaction)):
            message = (
                f"since this run began, in version {saga.version} of saga {saga.name!r}, {difference}; register the"
                " saga as it was, and give the changed one a new version="
            )
            return Reply(Outcome.UNKNOWN, label="saga changed", message=message, error=ErrorKind.OTHER_CODE, sent=False)
        if len(self._compared) >= RUNS_REMEMBERED:
            self._compared.clear()
        self._compared.add(run)
        return None

    async def close(self) -> None:
        self._threads.close()
        self._loops.close()

    async def _run_in_order(self, request: Request, work: Callable[[], Reply]) -> Reply:
        """Runs the calls of one branch one at a time and in order, even those that the engine no longer waits for."""
        lock = KeyedLock((request.headers[protocol.RUN_HEADER], request.branch.name))

        def run() -> Reply:
            with lock:
                return work()

        overdue = "%s has been running for %g s; its transaction %s waits for it"
        warn = partial(log.warning, overdue, request.url, request.timeout, request.transaction.id)
        timer = asyncio.get_running_loop().call_later(request.timeout, warn)
        try:
            return await self._threads(run)
        finally:
            timer.cancel()

    async def _call_participant(self, request: Request, participant: Participant, name: str) -> Reply:
        handle = participant.handle_async if participant.is_async else participant.handle
        try:
            async with asyncio.timeout(request.timeout):
                call = self._threads(self._call, request, handle, name, request.headers, request.body)
                status, headers, body = await call
        except TimeoutError:
            return no_answer("timeout", f"no answer within {request.timeout:g} s")
        lowered = {name.lower(): value for name, value in headers.items()}
        return wire.reply_to(request, wire.response_from(status, lowered, body), time.time())

    # The rest runs on worker threads.

    def _call(self, request: Request, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._surroundings(request), no_lost_writes():
            return self._loops.call(function, *arguments)

    def _act(self, request: Request, step: Definition, function: Function, context: Context) -> Reply:
        reply, returned = Reply(Outcome.DONE), None
        try:
            returned = self._call(request, function, context)
        except BaseException as error:
            reply = self._failure(request, error, step.refuses)
            if reply.outcome is Outcome.REFUSED or reply.error is ErrorKind.SERVER:
                return reply
        if step.is_expression and isinstance(returned, tuple | range):
            returned = list(islice(returned, MAX_ELEMENTS + 1))
        changes, result, faults = to_store(context, returned)
        if faults and step.is_expression:
            return Reply(Outcome.REFUSED, label="bad input", message=wire.excerpt(str(faults[0])), code="bad_input")
        if faults and reply.outcome is not Outcome.UNKNOWN:
            self._on_error(request, faults[0])
            reply = _bad_result(str(faults[0]))
        reply.changes, reply.result = changes, msgspec.Raw(result.encode())
        return reply

    def _undo(self, request: Request, function: Function, context: Context) -> Reply:
        try:
            self._call(request, function, context)
        except BaseException as error:
            return self._failure(request, error)
        return Reply(Outcome.DONE)

    def _call_method(self, request: Request, method: Callable[..., Any], count: int) -> Reply:
        body = exact_json.loads(request.body)
        try:
            returned = self._call(request, method, *(body if count > 1 else [body][:count]))
        except BaseException as error:
            return self._failure(request, error)
        try:
            return wire.done(exact_json.dumps(returned))
        except exact_json.JSONError as error:  # The method itself succeeded.
            return (
                Reply(Outcome.DONE)
                if request.operation == COMPENSATE
                else _bad_result(f"the result is not JSON: {error}")
            )

    def _failure(self, request: Request, error: BaseException, refuses: tuple[type[Exception], ...] = ()) -> Reply:
        if isinstance(error, Pending):
            return Reply(Outcome.PENDING, label="pending", retry_after=error.retry_after)
        self._on_error(request, error)
        name, text = type(error).__name__, wire.excerpt(str(error))
        if isinstance(error, Refused):
            code = name if error.code == "refused" and type(error) is not Refused else str(error.code)
            message, details = refusals.message_and_details(error)
            text = wire.excerpt(message)
            return Reply(Outcome.REFUSED, label="refused", message=text, code=code, details=details or ABSENT)
        if isinstance(error, refuses):
            return Reply(Outcome.REFUSED, label="refused", message=f"{name}: {text}".removesuffix(": "), code=name)
        id = request.transaction.id
        log.warning("%s of %s failed in transaction %s\n%s", request.operation, request.url, id, safe_traceback(error))
        kind = ErrorKind.SERVER if _is_interruption(error) else ErrorKind.RAISED
        return Reply(Outcome.UNKNOWN, label=name, message=text, code=name, error=kind, lost=_may_still_act(error))


def _bad_result(message: str) -> Reply:
    kind = ErrorKind.BAD_RESULT
    return Reply(Outcome.UNKNOWN, label=BAD_CONTEXT, message=wire.excerpt(message), code=BAD_CONTEXT, error=kind)


def _only_refused(progress: Progress) -> bool:
    outcomes = {attempt.outcome for attempt in progress.history if attempt.operation == ACTION}
    return outcomes == {Outcome.REFUSED} and not progress.unanswered


def _is_interruption(error: BaseException) -> bool:
    """Whether the step called a coordinator that was closing or unreachable. That is no reason to abort."""
    return isinstance(error, OutcomeUnknown) or (isinstance(error, RequestError) and error.status == 503)


def _may_still_act(error: BaseException) -> bool:
    """Whether I/O failed after a request may have left. Client libraries keep the socket's error as a cause."""
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    never_left = any(isinstance(one, ConnectionRefusedError | socket.gaierror) for one in causes)
    return not never_left and any(isinstance(one, OSError) for one in causes)
