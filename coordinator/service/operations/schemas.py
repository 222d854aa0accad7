"""What operators may send."""

from collections.abc import Mapping
from typing import Any

from marshmallow import Schema, ValidationError, fields, validate, validates_schema

from coordinator.service.fields import Flag, Headers, load_as, name, text, whole
from coordinator.service.operations.commands import BulkAbort, BulkComplete, BulkResolve, BulkRetry, BulkUndo, Selection
from coordinator.service.schemas import ListQuerySchema, ParticipantName
from coordinator.transports.guard import MAX_URL_LENGTH

LARGEST_BATCH = 1000
_PARTICIPANT = validate.Regexp(
    r"((queue|local):[!-.0-~]+|([a-z0-9_.-]+|\[[0-9a-f:.]+\]):[1-9][0-9]{0,4})\Z",
    error="Must be host:port, a URL, or queue:NAME.",
)


class Participant(ParticipantName):
    """Names exactly one participant."""

    def _deserialize(self, value: Any, attr: str | None, data: Any, **kwargs: Any) -> str:
        host = super()._deserialize(value, attr, data, **kwargs)
        validate.Length(max=300)(host)
        return _PARTICIPANT(host)


class FilterSchema(ListQuerySchema):
    class Meta:
        exclude = ("cursor", "limit")


class CallsSchema(ListQuerySchema):
    class Meta:
        fields = ("cause", "participant", "stuck")


def calls_of(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the part of a filter that names calls, to be sent with the ids that the filter found."""
    return {name: chosen[name] for name in CallsSchema.Meta.fields if name in chosen}


class SelectionSchema(Schema):
    ids = fields.List(name(), validate=validate.Length(1, LARGEST_BATCH))
    filter = fields.Nested(FilterSchema)
    calls = fields.Nested(CallsSchema, metadata={"description": "Act only on calls like these."})
    cursor = text(200)
    limit = whole(1, LARGEST_BATCH)
    dry_run = Flag(metadata={"description": "Say what would happen, and change nothing."})

    @validates_schema
    def _selects(self, data: dict[str, Any], **_: Any) -> None:
        if ("ids" in data) == ("filter" in data):
            raise ValidationError("Give either ids or a filter.", "ids")
        if data.get("filter") == {}:
            raise ValidationError("Must have at least one condition.", "filter")


class ReplacementSchema(Schema):
    old = text(MAX_URL_LENGTH, required=True)
    new = text(MAX_URL_LENGTH, required=True)


class BulkRetrySchema(SelectionSchema):
    replace_url = fields.Nested(ReplacementSchema)
    headers = Headers()
    branch = text(128, metadata={"description": "Repair only the branch of this name."})
    participant = Participant(metadata={"description": "Repair only branches that call this participant."})
    input = fields.Dict()
    force = Flag(metadata={"description": "Send the branch's call although it waits for a person."})

    @validates_schema
    def _forces_one_branch(self, data: dict[str, Any], **_: Any) -> None:
        if data.get("force") and ("branch" not in data or data.keys() & {"replace_url", "headers", "input"}):
            raise ValidationError("Takes a branch, and no repair; make the repair first.", "force")

    @validates_schema
    def _keeps_secrets_apart(self, data: dict[str, Any], **_: Any) -> None:
        if data.get("headers") and "branch" not in data and "participant" not in data:
            raise ValidationError("Name the branch or the participant that is to get them.", "headers")


class BulkAbortSchema(SelectionSchema):
    message = text(1000)


class BulkResolveSchema(SelectionSchema):
    branch = text(128, required=True)
    note = text(1000, required=True)


class BulkCompleteSchema(SelectionSchema):
    branch = text(128, required=True)
    result = fields.Raw(allow_none=True)
    refused = text(1000)

    @validates_schema
    def _has_one_answer(self, data: dict[str, Any], **_: Any) -> None:
        if ("result" in data) == ("refused" in data):
            raise ValidationError("Give either result or refused.", "result")


class ParticipantSchema(Schema):
    participant = Participant(required=True)


BULK_ACTIONS: dict[str, tuple[type[Selection], type[Schema]]] = {
    "retry": (BulkRetry, BulkRetrySchema),
    "abort": (BulkAbort, BulkAbortSchema),
    "resolve": (BulkResolve, BulkResolveSchema),
    "complete": (BulkComplete, BulkCompleteSchema),
    "undo": (BulkUndo, SelectionSchema),
}


def bulk_command(action: str, document: Mapping[str, object]) -> Selection:
    return load_as(*BULK_ACTIONS[action], document)
