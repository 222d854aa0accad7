"""Turns what a caller sent into a command, or raises `RequestError`. The API and the in-process coordinator use it."""

import hashlib
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

import msgspec

from coordinator.core.commands import Abort, AddBranch, Commit, Complete, Repair, Resolve, RetryNow
from coordinator.core.events import Reply
from coordinator.core.model import (
    ABSENT,
    DEFAULT_RETRY,
    EMPTY_OBJECT,
    Branch,
    Operation,
    Plan,
    Progress,
    Retry,
    Transaction,
)
from coordinator.core.retry import amended
from coordinator.core.transitions import NOTIFY
from coordinator.modes import LONG_SAGA
from coordinator.service import bodies, fields, long_steps, schemas
from coordinator.service.queries import ListQuery
from coordinator.service.schemas import DEFAULT_WAIT
from coordinator.service.submissions import Submission
from coordinator.transports import wire
from tcc import protocol
from tcc.errors import RequestError
from tcc.protocol import ACTION, CANCEL, COMPENSATE, CONFIRM, MAX_REPLY_BYTES, NAME_RULE, TRY, Outcome
from tcc.tracing import read_trace_context

Fields = dict[str, Any]  # What a schema has loaded. It does not leave this module.

_OPERATIONS = {"tcc": (TRY, CONFIRM, CANCEL), "saga": (ACTION, COMPENSATE)}
_PLAN_OPTIONS = ("headers", "idempotent", "harmless", "undo_unfinished", "call_timeout", "inputs", "pivot", "timeout")
_canonical = msgspec.json.Encoder(decimal_format="number", order="sorted", enc_hook=attrgetter("value")).encode


def submission(body: bytes, header: Callable[[str], str | None] = lambda _: None) -> Submission:
    """Reads a submission. `header` looks up the request's headers, for the caller's trace."""
    data = bodies.read(body, *schemas.SUBMISSIONS.values(), choose=schemas.for_submission)
    mode, branches, seconds = data.get("mode", "tcc"), data.get("branches", ()), data.pop("wait", DEFAULT_WAIT)
    new = Transaction(data.pop("id", None) or protocol.new_id(), "", mode, 0.0)
    new.traceparent, new.tracestate = read_trace_context(header("traceparent"), header("tracestate"))
    new.open, new.notify = data.get("open", False), data.get("notify")
    new.forward = data.get("recovery") == "forward"
    new.call_timeout = data.get("call_timeout", new.call_timeout)
    if "labels" in data:  # They change nothing that is done, so a repeat may have others.
        new.labels = data.pop("labels")
    if "locks" in data:
        new.locks = sorted(set(data["locks"]))
    if "retry" in data:
        new.retry = amended(new.retry, data["retry"], "retry")
    if mode == "machine":
        new.input, new.name, new.version = _text(data, "input", EMPTY_OBJECT), data["machine"], data.get("version")
    else:
        if "name" in data:  # It is left out of the fingerprint, so that a repeat still joins a run that has none.
            new.name, new.version = data.pop("name"), data.pop("version", 1)
        elif "version" in data:
            raise RequestError(400, "invalid", "A saga with a version needs a name.", "name")
        if "input" in data:
            new.input = _text(data, "input")
        _add_branches(new, branches)
    timeout = data.get("timeout", schemas.DEFAULT_TIMEOUT if mode == "tcc" else None)
    # A default that is spelled out must give the same fingerprint.
    defaults = {"mode": mode, "timeout": timeout, "open": new.open, "branches": [_content(one) for one in branches]}
    new.fingerprint = _fingerprint(data | defaults)
    is_default, host = "timeout" not in data, header("host") if mode == "saga" else None
    return Submission(new, timeout, seconds, data.get("machine"), data.get("recovery"), is_default, host)


def new_branch(body: bytes) -> tuple[AddBranch, float]:
    data = bodies.read(body, schemas.NewBranchSchema)
    seconds, run = data.pop("wait", DEFAULT_WAIT), data.pop("run", None)
    if "parent" in data:
        data["name"] = protocol.child_name(data["parent"], data["name"])
        if not protocol.is_name(data["name"]):
            raise RequestError(400, "invalid", f"With its parent's, the name must be {NAME_RULE}.", "name")
    plan = _plan(data, "tcc", DEFAULT_RETRY, "")
    plan.parent, plan.fingerprint = data.get("parent"), _fingerprint(_content(data))
    return AddBranch(plan, run, retry=data.get("retry", {})), seconds


def wait(body: bytes) -> float:
    return float(fields.load(schemas.WaitSchema, bodies.parse(body)).get("wait", DEFAULT_WAIT))


def commit(body: bytes, query: Mapping[str, object]) -> tuple[Commit, float]:
    return fields.load_as(Commit, schemas.CommitQuerySchema, query), wait(body)


def abort(body: bytes) -> tuple[Abort, float]:
    data = fields.load(schemas.AbortSchema, bodies.parse(body))
    return Abort(wire.excerpt(data["message"])) if "message" in data else Abort(), data.get("wait", DEFAULT_WAIT)


def completion(branch: str, body: bytes) -> Complete:
    data = bodies.read(body, schemas.CompleteSchema)
    if len(data) != 1:
        raise RequestError(400, "invalid", "Give either result or refused.", "result")
    if "refused" in data:
        return Complete(branch, Reply(Outcome.REFUSED, message=wire.excerpt(data["refused"])))
    if len(result := _text(data, "result")) > MAX_REPLY_BYTES:
        raise RequestError(413, "too_large", f"A result has at most {MAX_REPLY_BYTES} bytes.", "result")
    return Complete(branch, Reply(Outcome.DONE, result=result))


def retry_now(body: bytes) -> RetryNow:
    data = bodies.read(body, schemas.RetryNowSchema)
    command = RetryNow(input=_text(data, "input"))
    if data.get("force"):
        if "branch" not in data:
            raise RequestError(400, "invalid", "Name the branch whose call is to be forced.", "branch")
        command.force = data["branch"]
    urls = {name: data[name] for name in (NOTIFY, *_OPERATIONS["tcc"], *_OPERATIONS["saga"]) if name in data}
    if urls or "url" in data or "headers" in data:
        if "branch" not in data:
            raise RequestError(400, "invalid", "Name the branch that is to be repaired.", "branch")
        command.repairs = [Repair(data["branch"], data.get("url"), urls, data.get("headers", {}))]
    return command


def resolution(body: bytes) -> Resolve:
    return fields.load_as(Resolve, schemas.ResolveSchema, bodies.parse(body))


def wait_query(query: Mapping[str, object]) -> float:
    return float(fields.load(schemas.GetQuerySchema, query).get("wait", 0.0))


def list_query(query: Mapping[str, object]) -> ListQuery:
    return fields.load_as(ListQuery, schemas.ListQuerySchema, query)


def _add_branches(new: Transaction, branches: list[Fields]) -> None:
    if not branches and not new.open:
        raise RequestError(400, "invalid", "Give at least one branch.", "branches")
    previous: list[str] = []
    for position, data in enumerate(branches):
        path = f"branches.{position}."
        if data["name"] in new.branches:
            raise RequestError(400, "duplicate_branch", f"Two branches are named {data['name']!r}.", f"{path}name")
        plan = _plan(data, new.mode, new.retry, path)
        new.branches[plan.name] = Branch(plan, Progress())
        if new.mode == "saga":
            plan.after, previous = list(dict.fromkeys(data.get("after", previous))), [plan.name]
            if plan.when or plan.for_each or plan.signal or plan.sleep is not None:
                new.variant = LONG_SAGA


def _plan(data: Fields, mode: str, retry: Retry, path: str) -> Plan:
    plan = Plan(data["name"], data.get("url"), _text(data, "payload", EMPTY_OBJECT))
    if plan.url and len(data) == 2 + ("payload" in data):  # The usual branch has nothing else.
        return plan
    if not long_steps.FIELDS.isdisjoint(data):
        plan = msgspec.structs.replace(plan, **long_steps.read_options(data, path))
    for name in () if plan.is_wait else _OPERATIONS[mode]:
        if name in data:
            plan.operations[name] = _operation(data[name])
        elif not plan.url:
            raise RequestError(400, "invalid", f"Give a url, or an address for {name}.", f"{path}url")
    plan.retry = amended(retry, data["retry"], f"{path}retry") if "retry" in data else None
    return msgspec.structs.replace(plan, **{name: data[name] for name in _PLAN_OPTIONS if name in data})


def _operation(given: str | Fields | None) -> Operation | None:
    if isinstance(given, dict):
        options: Fields = given | {"body": _text(given, "body")}
        return Operation(**options, foreign=True)
    return None if given is None else Operation(given)


def _text(data: Fields, name: str, default: msgspec.Raw = ABSENT) -> msgspec.Raw:
    verbatim: fields.Verbatim | None = data.get(name)
    return default if verbatim is None else verbatim.text


def _fingerprint(content: Fields) -> str:
    return hashlib.sha256(_canonical(content)).hexdigest()[:32]


def _content(branch: Fields) -> Fields:
    """Returns what makes a branch the same branch. Headers do not: a token may be renewed between two sends."""
    if "payload" in branch and "headers" not in branch:
        return branch
    return {"payload": {}} | {key: value for key, value in branch.items() if key != "headers"}
