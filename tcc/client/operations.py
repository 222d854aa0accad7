"""The clients' methods, written once and without I/O."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, Unpack
from urllib.parse import urlencode

from tcc import exact_json
from tcc.client.conversation import LATE_SIGNAL_CODES, Conversation, within_limit
from tcc.client.exchange import Enqueue, Flow, Send, UseCase
from tcc.client.plans import Branch, Options, Part, Repair, SagaPart, given, part_to_json
from tcc.client.views import BranchView, State, Transaction, error_for
from tcc.errors import OutcomeUnknown, RequestError
from tcc.protocol import NAME_RULE, format_time, is_name, new_id

TRANSACTIONS = "/v1/transactions"
PAGE_SIZE = 100


class Operations(Conversation):
    def run(
        self, branches: Iterable[Part], *, id: str | None = None, wait: float | None = None, **options: Unpack[Options]
    ) -> Flow[Transaction]:
        """Run a TCC transaction. Returns only when the decision is commit.

        Raises `Aborted`, or `OutcomeUnknown` if the coordinator does not answer or `wait` seconds pass undecided.
        An id that was used before may raise `AlreadyRan` or `Undone`.
        """
        return self._start_and_decide(_plan(id, "tcc", branches, options), wait)

    def saga(
        self,
        steps: Iterable[Part],
        input: Any = None,
        *,
        id: str | None = None,
        name: str | None = None,
        wait: float | None = None,
        **options: Unpack[Options],
    ) -> Flow[Transaction]:
        """Run a saga, whose expressions can read `input`. Returns and raises like `run`."""
        return self._start_and_decide(_plan(id, "saga", steps, {"input": input, "name": name, **options}), wait)

    def machine(
        self,
        name: str,
        input: Any = None,
        *,
        id: str | None = None,
        wait: float | None = None,
        **options: Unpack[Options],
    ) -> Flow[Transaction]:
        """Run a published state machine. Returns and raises like `run`."""
        return self._start_and_decide(_plan(id, "machine", None, {"machine": name, "input": input, **options}), wait)

    def submit(
        self,
        branches: Iterable[Part] | None = None,
        *,
        id: str | None = None,
        mode: str | None = None,
        machine: str | None = None,
        input: Any = None,
        name: str | None = None,
        open: bool | None = None,
        session: Any = None,
        **options: Unpack[Options],
    ) -> Flow[Transaction]:
        """Store a transaction of any mode and return it in whatever state it is.

        With a `session` (SQLAlchemy's, or a Django connection) the request goes to the outbox, in state "queued".
        """
        plan = _plan(id, mode, branches, {"machine": machine, "input": input, "name": name, "open": open, **options})
        body = _encode(plan | {"wait": 0})
        if session is not None:
            yield Enqueue(session, plan["id"], body)
            return Transaction(plan["id"], plan["mode"], "queued")
        return (yield from self._ask_about(plan["id"], _submission(body), partial(_read, plan["id"])))

    def get(self, id: str) -> Flow[Transaction]:
        """Return the transaction as it stands."""
        return self._ask_about(id, _get(id), partial(_read, id))

    def wait(self, id: str, timeout: float | None = None) -> Flow[Transaction]:
        """Return the transaction once it has finished, or as it stands after `timeout` seconds."""
        self._limit(timeout, "timeout")
        return self._follow(id, lambda transaction: transaction.finished)

    def list(
        self,
        *,
        state: State | None = None,
        stuck: bool | None = None,
        mode: str | None = None,
        participant: str | None = None,
        name: str | None = None,
        version: int | None = None,
        waiting: str | None = None,
        labels: Mapping[str, str] | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        limit: int | None = PAGE_SIZE,
    ) -> Flow[list[Transaction]]:
        """List up to `limit` matching transactions, without their branches. `limit=None` reads every page."""
        filters = given(state=state, stuck=stuck, mode=mode, participant=participant, since=since, until=until)
        filters |= given(name=name, version=version, waiting=waiting)
        query: dict[str, str | list[str]] = {key: _query_value(value) for key, value in filters.items()}
        if labels is not None:
            query["label"] = [f"{key}:{value}" for key, value in labels.items()]
        if empty := [key for key, value in query.items() if not value]:  # It would match everything.
            raise RequestError(400, "invalid", "is empty; pass None for no filter", empty[0])
        found: list[Transaction] = []
        while limit is None or len(found) < limit:
            query["limit"] = str(PAGE_SIZE if limit is None else min(PAGE_SIZE, limit - len(found)))
            request = Send("GET", f"{TRANSACTIONS}?{urlencode(query, doseq=True)}", None, UseCase("list", query=query))
            page, cursor = yield from self.ask(request, _read_page)
            found += page
            if cursor is None:
                break
            query["cursor"] = cursor
        return found

    def add_branch(
        self, id: str, branch: Branch, parent: str | None = None, run: str | None = None
    ) -> Flow[BranchView]:
        """Add a branch to a running TCC transaction and return it once its try is done. Raises `Aborted`."""
        body = _encode({**part_to_json(branch), **given(parent=parent, run=run), "wait": self._poll_seconds()})
        while True:
            asked_at = self._now()
            answer = yield from self._ask_about(id, _post(id, "branches", body), partial(_read_branch, id))
            if isinstance(answer, Transaction):
                raise error_for(answer)
            if answer.state in ("tried", "confirming", "confirmed"):
                return answer
            if answer.needs_operator:
                raise _held(id, answer)
            if answer.state not in ("waiting", "trying"):
                # Refused, unanswered or settled by hand: only the transaction says what that came to.
                transaction = yield from self.get(id)
                if transaction.aborted:
                    raise error_for(transaction)
                if transaction.committed:
                    return answer
            yield from self._pace(asked_at)

    def commit(self, id: str, *, wait: float | None = None, tried: int | None = None) -> Flow[Transaction]:
        """Commit an open transaction, of which you have `tried` so many branches. Returns and raises like `run`."""
        self._limit(wait)
        query = {"tried": str(tried)} if tried else {}
        return (yield from self._decide((yield from self._act(id, "commit", {"wait": self._poll_seconds()}, **query))))

    def abort(self, id: str, message: str | None = None, *, wait: float | None = None) -> Flow[Transaction]:
        """Abort an undecided transaction. Raises `RequestError` with the code "already_committed" if it is too late."""
        self._limit(wait)
        body = _encode(given(message=message, wait=self._poll_seconds()))
        return self._ask_about(id, _post(id, "abort", body), partial(_read_aborted, id), "already_committed")

    def complete(self, id: str, step: str, result: Any = None, *, refused: str | None = None) -> Flow[Transaction]:
        """End a step that is pending or in doubt, with its result or with the message of its refusal."""
        fields = {"result": result} if refused is None else given(result=result, refused=refused)
        path = _path(id, "branches", _checked(step, "step"), "complete")
        request = Send("POST", path, _encode(fields), UseCase("complete", id, step))
        return self._ask_about(id, request, partial(_read, id))

    def signal(
        self, id: str, name: str, data: Any = None, *, refused: str | None = None, signal_id: str | None = None
    ) -> Flow[Transaction]:
        """Send a signal, with its data or with the message of a refusal. It is stored when this returns.

        Raises `RequestError` if it comes too late, with a code such as "timed_out" or "already_aborted".
        """
        body = _encode(given(data=data, refused=refused, id=signal_id))
        request = Send("POST", _path(id, "signals", _checked(name, "name")), body, UseCase("signal", id, name))
        return self._ask_about(id, request, partial(_read, id), *LATE_SIGNAL_CODES)

    def link(self, id: str, *, signal: str | None = None, step: str | None = None) -> Flow[str]:
        """Return a URL at which a POST with no token sends this one signal, or completes this one step."""
        return self._ask_about(id, _post(id, "links", _encode(given(signal=signal, step=step))), _read_link)

    def versions(self) -> Flow[dict[tuple[str, int], int]]:
        """Count the unfinished runs of each saga and machine, by name and version."""
        return self.ask(Send("GET", "/v1/versions", None, UseCase("versions")), _read_versions)

    def retry(
        self, id: str, branch: str | None = None, *, input: Any = None, **repair: Unpack[Repair]
    ) -> Flow[Transaction]:
        """Retry now, optionally at a branch's corrected address or with a machine's replacement input."""
        return self._act(id, "retry", given(branch=branch, input=input, **repair))

    def resolve(self, id: str, branch: str, note: str) -> Flow[Transaction]:
        """Record that one branch of a decided transaction was settled by hand."""
        return self._act(id, "resolve", {"branch": branch, "note": note})

    def undo(self, id: str, *, wait: float | None = None) -> Flow[Transaction]:
        """Compensate a committed saga or machine. Returns the new, linked transaction."""
        self._limit(wait)
        body = _encode({"wait": self._poll_seconds()})
        undoing = yield from self._ask_about(id, _post(id, "undo", body), Transaction.from_json)
        return (yield from self._decide(undoing))

    def request(self, method: str, path: str, body: Any = None) -> Flow[Any]:
        """Call any JSON route, with the usual retries, and return the decoded reply, or raise `NoAnswer`.

        `path` starts with a slash and is already escaped. A `body` of bytes is sent as it is.
        """
        if not path.startswith("/"):
            raise ValueError(f"the path must start with a slash: {path!r}")
        if path == TRANSACTIONS and isinstance(body, Mapping) and "id" not in body:
            body = {**body, "id": new_id()}  # Or each repeat after a lost reply would start another transaction.
        encoded = None if body is None else within_limit(body) if isinstance(body, bytes) else _encode(body)
        return self.ask(Send(method.upper(), path, encoded), lambda view: view)

    def _act(self, id: str, action: str, fields: Mapping[str, Any], **query: str) -> Flow[Transaction]:
        return self._ask_about(id, _post(id, action, _encode(fields), **query), partial(_read, id))

    def _start_and_decide(self, plan: dict[str, Any], wait: float | None) -> Flow[Transaction]:
        self._limit(wait)
        body = _encode(plan | {"wait": self._poll_seconds()})
        transaction = yield from self._ask_about(plan["id"], _submission(body), partial(_read, plan["id"]))
        return (yield from self._decide(transaction))

    def _decide(self, transaction: Transaction) -> Flow[Transaction]:
        if not _is_decided_or_held(transaction) and self._time_left():
            transaction = yield from self._follow(transaction.id, _is_decided_or_held)
        if transaction.aborted or transaction.undone_by:
            raise error_for(transaction)
        if not transaction.committed:
            held = _held_branch(transaction)
            raise _held(transaction.id, held) if held else OutcomeUnknown(transaction.id, "it is still running")
        return transaction

    def _follow(self, id: str, enough: Callable[[Transaction], bool]) -> Flow[Transaction]:
        while True:
            asked_at = self._now()
            transaction = yield from self._ask_about(id, _get(id, wait=f"{self._poll_seconds():g}"), partial(_read, id))
            if enough(transaction):
                return transaction
            yield from self._pace(asked_at)
            if not self._time_left():
                return transaction


def choose_id(id: str | None) -> str:
    return new_id() if id is None else _checked(id, "id")


def _checked(name: str, field: str) -> str:
    """Checks a name before anything is sent, since it goes into a path."""
    if not (isinstance(name, str) and is_name(name)):
        raise RequestError(400, "invalid", f"must be a string of {NAME_RULE}", field)
    return name


def _path(id: str, *rest: str) -> str:
    return "/".join((TRANSACTIONS, _checked(id, "id"), *rest))


def _submission(body: bytes) -> Send:
    return Send("POST", TRANSACTIONS, body, UseCase("submit"))


def _get(id: str, **query: str) -> Send:
    return Send("GET", _with_query(_path(id), query), None, UseCase("get", id, query=query))


def _post(id: str, action: str, body: bytes, **query: str) -> Send:
    return Send("POST", _with_query(_path(id, action), query), body, UseCase(action, id, query=query))


def _with_query(path: str, query: Mapping[str, str]) -> str:
    return f"{path}?{urlencode(query)}" if query else path


def _plan(id: str | None, mode: str | None, parts: Iterable[Part] | None, fields: Mapping[str, Any]) -> dict[str, Any]:
    plan = given(**fields)
    listed = list(parts or ())
    if "machine" in plan:
        mode = mode or "machine"
    if listed or mode != "machine":
        plan["branches"] = [part_to_json(part) for part in listed]
    mode = mode or ("saga" if any(isinstance(part, SagaPart) for part in listed) else "tcc")
    if mode == "tcc" and any(isinstance(part, SagaPart) for part in listed):
        raise TypeError("a TCC transaction takes Branch objects; run a list of Step objects with saga()")
    if mode == "saga" and any(isinstance(part, Branch) for part in listed):
        raise TypeError("a saga takes Step objects; run a list of Branch objects with run()")
    return plan | {"id": choose_id(id), "mode": mode}


def _encode(fields: Any) -> bytes:
    return within_limit(exact_json.dumps(fields))


def _query_value(value: Any) -> str:
    if isinstance(value, datetime):
        return format_time(value.timestamp())
    return str(value).lower() if isinstance(value, bool) else str(value)


def _is_decided_or_held(transaction: Transaction) -> bool:
    return transaction.committed or transaction.aborted or _held_branch(transaction) is not None


def _held_branch(transaction: Transaction) -> BranchView | None:
    """Returns a branch that waits for a person, if no other branch's reply could decide the transaction."""
    branches = transaction.branches.values()
    loops = {branch.parent for branch in branches} if transaction.mode == "saga" else ()  # They make no calls.
    under_way = [branch for branch in branches if branch.state in ("trying", "running") and branch.name not in loops]
    return under_way[0] if under_way and all(branch.needs_operator for branch in under_way) else None


def _held(id: str, branch: BranchView) -> OutcomeUnknown:
    return OutcomeUnknown(id, f"{branch.name!r} waits for a person: {branch.last_error}")


def _read(id: str, view: Any) -> Transaction:
    transaction = Transaction.from_json(view)
    if transaction.id != id:
        raise ValueError("the reply is about another transaction")
    return transaction


def _read_aborted(id: str, view: Any) -> Transaction:
    transaction = _read(id, view)
    if not transaction.aborted:
        raise ValueError("the transaction has not aborted")
    return transaction


def _read_branch(id: str, view: Any) -> BranchView | Transaction:
    return _read_aborted(id, view) if "id" in view else BranchView.from_json(view)


def _read_link(view: Any) -> str:
    return str(view["url"])


def _read_versions(view: Any) -> dict[tuple[str, int], int]:
    return {(one["name"], one["version"]): one["unfinished"] for one in view["versions"]}


def _read_page(view: Any) -> tuple[list[Transaction], str | None]:
    return [Transaction.from_json(item) for item in view["transactions"]], view["next"]
