"""What callers may send."""

from typing import Any

from marshmallow import EXCLUDE, Schema, ValidationError, fields, validate

from coordinator.addresses import host_of, is_http
from coordinator.core import conditions
from coordinator.core.expressions import ExpressionError
from coordinator.core.transitions import State
from coordinator.core.waiting import AWAITED
from coordinator.modes import MODE_NAMES
from coordinator.service.fields import Branches, Flag, Headers, Json, JsonObject, Moment, Seconds, name, text, whole
from coordinator.service.labels import Labels, WantedLabels
from coordinator.transports.guard import MAX_URL_LENGTH
from tcc.errors import RequestError
from tcc.protocol import MAX_BRANCHES

DEFAULT_WAIT = 10.0
LONGEST_WAIT = 300
DEFAULT_TIMEOUT = 30.0
MAX_LOCKS = 100
MAX_VERSION = 2**31 - 1


def _wait() -> Seconds:
    return Seconds(0, LONGEST_WAIT, metadata={"description": "Seconds to wait for the end. 0 answers once stored."})


def _call_timeout() -> Seconds:
    return Seconds(most=3600)


def _statuses() -> fields.List[int]:
    return fields.List(whole(200, 599), validate=validate.Length(max=50))


def _check_condition(condition: str) -> None:
    try:
        conditions.compile(condition)
    except ExpressionError as error:
        raise ValidationError(str(error)) from None


class RetrySchema(Schema):
    attempts = whole(1, 1_000_000)
    interval = Seconds(0.01, 86400)
    max_interval = Seconds(0.01, 86400)
    stuck_after = whole(1, 1_000_000)


class OperationSchema(Schema):
    method = fields.String(validate=validate.OneOf(["GET", "POST", "PUT", "PATCH", "DELETE"]))
    url = text(MAX_URL_LENGTH, required=True)
    body = Json(allow_none=True)
    encoding = fields.String(validate=validate.OneOf(["json", "form"]))
    done = _statuses()
    refused = _statuses()
    done_when = fields.String(validate=_check_condition)
    pending_when = fields.String(validate=_check_condition)
    refused_when = fields.String(validate=_check_condition)
    poll = text(MAX_URL_LENGTH)
    idempotent = Flag()


class Operation(fields.Field[Any]):
    """A URL, or an object for an API that cannot be changed."""

    _schema = OperationSchema()

    def _deserialize(self, value: Any, attr: str | None, data: Any, **kwargs: Any) -> Any:
        if isinstance(value, str):
            return value
        if not isinstance(value, dict):
            raise ValidationError("Must be a URL or an object.")
        loaded = self._schema.load(value)
        if loaded.get("done") == []:
            raise ValidationError({"done": ["Must name at least one status."]})
        if set(loaded.get("done", ())) & set(loaded.get("refused", ())):
            raise ValidationError({"refused": ["A status cannot be both done and refused."]})
        if "done_when" not in loaded and (other := loaded.keys() & {"pending_when", "refused_when", "poll"}):
            raise ValidationError({"done_when": [f"Must be given with {min(other)}, to say which replies are done."]})
        return loaded


class _CallSchema(Schema):
    name = name(required=True)
    url = text(MAX_URL_LENGTH)
    payload = Json(allow_none=True)
    headers = Headers()
    idempotent = Flag()
    harmless = Flag()
    undo_unfinished = Flag()
    call_timeout = _call_timeout()
    retry = fields.Nested(RetrySchema)


class BranchSchema(_CallSchema):
    try_ = Operation(data_key="try", attribute="try")
    confirm = Operation(allow_none=True)
    cancel = Operation(allow_none=True)


class NewBranchSchema(BranchSchema):
    parent = name()
    run = name()
    wait = _wait()


class StepSchema(_CallSchema):
    action = Operation()
    compensate = Operation(allow_none=True)
    after = fields.List(name(), validate=validate.Length(max=MAX_BRANCHES))
    inputs = fields.Dict(keys=fields.String(), values=fields.String(), validate=validate.Length(max=100))
    pivot = Flag()
    timeout = Seconds()
    signal = name()
    sleep = Seconds(0)
    on_timeout = fields.String(validate=validate.OneOf(["abort", "continue"]))
    when = fields.String(validate=validate.Length(min=1))
    for_each = fields.String(validate=validate.Length(min=1))
    parallel = whole(1, MAX_BRANCHES)


class _SubmissionSchema(Schema):
    id = name()
    timeout = Seconds()
    wait = _wait()
    call_timeout = _call_timeout()
    retry = fields.Nested(RetrySchema)
    notify = text(MAX_URL_LENGTH)
    labels = Labels()


class TccSchema(_SubmissionSchema):
    mode = fields.String(validate=validate.OneOf(["tcc"]))
    branches = Branches(BranchSchema, MAX_BRANCHES)
    open = Flag()


class _LongRunningSchema(_SubmissionSchema):
    recovery = fields.String(validate=validate.OneOf(["backward", "forward"]))
    locks = fields.List(name(), validate=validate.Length(max=MAX_LOCKS))
    input = JsonObject()
    version = whole(1, MAX_VERSION)


class SagaSchema(_LongRunningSchema):
    mode = fields.String(required=True, validate=validate.OneOf(["saga"]))
    branches = Branches(StepSchema, MAX_BRANCHES, required=True)
    name = name()


class MachineRunSchema(_LongRunningSchema):
    mode = fields.String(required=True, validate=validate.OneOf(["machine"]))
    machine = text(128, required=True)


SUBMISSIONS: dict[str, type[Schema]] = {"tcc": TccSchema, "saga": SagaSchema, "machine": MachineRunSchema}


def for_submission(document: dict[str, Any]) -> type[Schema]:
    mode = document.get("mode", "tcc")
    if not isinstance(mode, str) or mode not in SUBMISSIONS:
        raise RequestError(400, "invalid", f"Must be one of: {', '.join(SUBMISSIONS)}.", "mode")
    return SUBMISSIONS[mode]


class WaitSchema(Schema):
    wait = _wait()


class AbortSchema(WaitSchema):
    message = text(1000)


class CompleteSchema(Schema):
    result = Json(allow_none=True)
    refused = text(1000)


class RetryNowSchema(Schema):
    branch = text(128)
    url = text(MAX_URL_LENGTH)
    try_ = text(MAX_URL_LENGTH, data_key="try", attribute="try")
    confirm = text(MAX_URL_LENGTH)
    cancel = text(MAX_URL_LENGTH)
    action = text(MAX_URL_LENGTH)
    compensate = text(MAX_URL_LENGTH)
    notify = text(MAX_URL_LENGTH)
    headers = Headers()
    input = JsonObject()
    force = Flag()


class ResolveSchema(Schema):
    branch = text(128, required=True)
    note = text(1000, required=True)


class CommitQuerySchema(Schema):
    """In the query, because a coordinator of version 0.1.0 would refuse a body with a new field."""

    tried = fields.Integer(validate=validate.Range(0, MAX_BRANCHES))

    class Meta:
        unknown = EXCLUDE


class GetQuerySchema(Schema):
    wait = fields.Float(validate=validate.Range(0, LONGEST_WAIT))


def _printable(longest: int) -> validate.Regexp:
    return validate.Regexp(rf"^[^\x00-\x1f]{{1,{longest}}}$")


class ParticipantName(fields.String):
    """Takes a participant's name or one of its addresses, and gives the name."""

    def _deserialize(self, value: Any, attr: str | None, data: Any, **kwargs: Any) -> str:
        given = super()._deserialize(value, attr, data, **kwargs).strip()
        try:
            return host_of(given if is_http(given) or given.startswith(("queue:", "local:")) else given.lower())
        except ValueError:
            raise ValidationError("Must be host:port, a URL, or queue:NAME.") from None


class ListQuerySchema(Schema):
    state = fields.Enum(State, by_value=True)
    stuck = fields.Boolean()
    name = fields.String(validate=_printable(128))
    version = fields.Integer(validate=validate.Range(1, MAX_VERSION))
    waiting = fields.String(validate=validate.OneOf(AWAITED))
    mode = fields.String(validate=validate.OneOf(MODE_NAMES))
    participant = ParticipantName(validate=_printable(300))
    cause = fields.String(validate=_printable(400))
    label = WantedLabels()
    since = Moment()
    until = Moment()
    cursor = fields.String(validate=_printable(200))
    limit = fields.Integer(validate=validate.Range(1, 1000))


def _object_or_text(value: Any) -> None:
    if not isinstance(value, dict | str):
        raise ValidationError("Must be an object, or JSON or YAML text.")


class _DraftSchema(Schema):
    definition = fields.Raw(required=True, validate=_object_or_text, metadata={"type": ["object", "string"]})
    services = fields.Dict(keys=fields.String(), values=fields.String(), validate=validate.Length(max=1000))


class PublishMachineSchema(_DraftSchema):
    ignore_warnings = fields.Boolean(truthy={True}, falsy={False})
    replaces = fields.Integer(strict=True, validate=validate.Range(0, 2**31 - 1))


class ValidateMachineSchema(_DraftSchema):
    name = text(128)


class VersionQuerySchema(Schema):
    version = fields.Integer(validate=validate.Range(1, 2**31 - 1))
