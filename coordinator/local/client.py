"""The methods of a client whose coordinator calls functions in this process."""

import asyncio
import contextvars
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack
from urllib.parse import quote

from coordinator.core import model
from coordinator.core.transitions import UNFINISHED
from coordinator.local import runs
from coordinator.local.awaited import AwaitedSagas
from coordinator.local.registry import Registry, method_of
from coordinator.local.runs import SagaRun
from coordinator.local.saga import Saga
from coordinator.service import queries
from coordinator.store.interface import Store, StoreUnavailable
from coordinator.transports import Request
from tcc import arguments, exact_json
from tcc.client import Client, Transaction
from tcc.client.conversation import within_limit
from tcc.client.exchange import Send, UseCase
from tcc.client.operations import choose_id
from tcc.client.plans import Options, Part
from tcc.errors import Aborted, AlreadyRan, OutcomeUnknown, RequestError, Undone
from tcc.participant import Participant

if TYPE_CHECKING:
    import flask

Registered = TypeVar("Registered", bound=Saga | Participant)

RECOVERY_POLL_SECONDS = 0.1

# Set inside a step: the coordinator that called it, and the call.
step_caller: "contextvars.ContextVar[tuple[LocalClient, Request] | None]" = contextvars.ContextVar(
    "caller", default=None
)


class LocalClient(Client, ABC):
    """What `Coordinator` and the test kit's coordinator share."""

    def __init__(self, url: str) -> None:
        super().__init__(url, "")
        self._registry = Registry()
        self._app: flask.Flask | None = None
        self._awaited = AwaitedSagas()

    @abstractmethod
    def _store(self) -> Store: ...

    def init_app(self, app: "flask.Flask") -> None:
        """Run every step in the app's context."""
        self._app = app
        app.extensions["tcc"] = self

    def register(self, work: Registered) -> Registered:
        """Let this process run a saga, or a participant at `local:NAME`, and take up their unfinished transactions."""
        if not isinstance(work, Saga | Participant):
            raise TypeError(f"only a Saga or a Participant can be registered, not {work!r}")
        self._registry.add(work.name, work)
        return work

    def saga(
        self,
        steps: Saga | Iterable[Part],
        input: Any = None,
        *,
        id: str | None = None,
        name: str | None = None,
        wait: float | None = None,
        **options: Unpack[Options],
    ) -> SagaRun:
        """Run a saga, whose context starts as `input`. Raises `Aborted`, with a step's exception as its cause."""
        id, call = choose_id(id), self._calling_step()
        if call and (held := set(call.transaction.locks).intersection(options.get("locks") or ())):
            raise RequestError(409, "deadlock", f"the saga of the calling step holds {min(held)!r}", "locks")
        planned, given = self._plan(steps, {"input": input, "name": name, **options})
        awaited = self._awaited.follow(id)
        try:
            done = super().saga(planned, id=id, wait=wait, **given)
        except Aborted as aborted:
            cause = awaited.errors.get((aborted.reason and aborted.reason.branch) or "")
            raise Aborted(self._with_values(aborted.transaction, awaited.finished)) from cause
        except (AlreadyRan, Undone) as outcome:
            raise type(outcome)(self._with_values(outcome.transaction)) from None
        return self._with_values(done, awaited.finished)

    async def saga_async(self, *given: Any, **options: Any) -> SagaRun:
        """`saga` for asyncio. Cancelling it only stops the waiting."""
        # Not the loop's own executor: sagas that fill it would wait for steps that need it.
        executor = ThreadPoolExecutor(1, "tcc-caller")
        waiting = executor.submit(contextvars.copy_context().run, partial(self.saga, *given, **options))
        executor.shutdown(wait=False)
        return await asyncio.wrap_future(waiting)

    def submit(self, branches: Saga | Iterable[Part] | None = None, input: Any = None, **options: Any) -> Transaction:
        """Store a transaction of any mode, or a run of a `Saga`, and return it in whatever state it is."""
        planned, given = self._plan(branches or (), {"input": input, **options})
        return super().submit(planned, **given)

    def get(self, id: str) -> SagaRun:
        """Return the transaction as it stands."""
        return self._with_values(super().get(id))

    def wait(self, id: str, timeout: float | None = None) -> SagaRun:
        """Return the transaction once it has finished, or as it stands after `timeout` seconds."""
        if timeout is None and (call := self._calling_step()) and call.transaction.id == id:
            raise RequestError(409, "deadlock", "a step cannot wait for the end of its own transaction", "id")
        return self._with_values(super().wait(id, timeout))

    def publish(
        self,
        definition: dict[str, Any] | str | os.PathLike[str],
        services: Mapping[str, Any],
        *,
        ignore_warnings: bool = False,
    ) -> Any:
        """Publish a state machine from a dict or a file. A service is a URL, a `Participant` or any other object."""
        from coordinator.modes.machine.loading import load

        arguments.require("definition", definition, dict | str | os.PathLike, "a dict or a file's path")
        arguments.require("services", services, Mapping, "a dict of services by name")
        document = load(definition if isinstance(definition, dict) else Path(definition).read_bytes())
        _check_methods(document, services)
        bound = {name: service if isinstance(service, str) else f"local:{name}" for name, service in services.items()}
        for name, service in services.items():
            if not isinstance(service, str):
                self._registry.add(name, service)
        body = exact_json.dumps({"definition": document, "services": bound, "ignore_warnings": bool(ignore_warnings)})
        name = str(document.get("Name"))
        request = Send("PUT", f"/v1/machines/{quote(name, safe='')}", within_limit(body), UseCase("publish", name))
        return self.drive(self._operations().ask(request, lambda view: view))

    def recover(self, timeout: float = 60.0) -> list[SagaRun]:
        """Wait for the unfinished transactions, an earlier run's too, and return them as they then stand.

        It does not wait for one that is stuck, that waits or sleeps, or whose functions are not registered.
        """
        deadline, store = self.now() + timeout, self._store()
        ids = list(dict.fromkeys(one.id for state in UNFINISHED for one in self.list(state=state.value, limit=None)))
        ours = [id for id in ids if runs.is_served(store, id, self._registry)]
        while not runs.are_all_idle(store, ours, store.now()) and self.now() < deadline:
            self.sleep(RECOVERY_POLL_SECONDS)
        return [self.get(id) for id in ids]

    def _plan(self, steps: Saga | Iterable[Part], options: dict[str, Any]) -> tuple[Iterable[Part], dict[str, Any]]:
        """Returns the steps and the options that a client submits."""
        if not isinstance(steps, Saga):
            return steps, options
        if options.get("name") or options.get("version"):
            raise TypeError("a Saga has its own name and version; run the Saga object of the version that you want")
        planned = self.register(steps).plan(options["input"], options.get("retry"))
        input = None if steps.has_functions else options["input"]  # Otherwise the first function carries it.
        return planned, options | {"input": input, "name": steps.name, "version": steps.version}

    def _with_values(self, transaction: Transaction, stored: model.Transaction | None = None) -> SagaRun:
        try:
            return runs.with_values(transaction, stored or queries.load(self._store(), transaction.id))
        except (RequestError, StoreUnavailable) as error:
            # The caller could take either for a failed transaction, and run it again under a new id.
            raise OutcomeUnknown(transaction.id, f"it is {transaction.state}, but its values cannot be read") from error

    @contextmanager
    def _step_context(self, call: Request) -> Iterator[None]:
        token = step_caller.set((self, call))
        try:
            with self._app.app_context() if self._app else nullcontext():
                yield
        finally:
            step_caller.reset(token)

    def _calling_step(self) -> Request | None:
        caller = step_caller.get()
        return caller[1] if caller and caller[0] is self else None


def _check_methods(document: Mapping[str, Any], services: Mapping[str, Any]) -> None:
    states = document.get("States")
    for name, state in states.items() if isinstance(states, dict) else ():
        if not isinstance(state, dict):
            continue
        service, method = services.get(str(state.get("ServiceName"))), state.get("ServiceMethod")
        if service is None or isinstance(service, str) or not isinstance(method, str):
            continue
        if not (method in service.methods if isinstance(service, Participant) else method_of(service, method)):
            raise ValueError(f"state {name} calls {state['ServiceName']}.{method}, which is not a public method")
