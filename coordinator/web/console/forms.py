"""The console's actions: what each asks of the operator, and the bulk action that it comes down to."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Field(NamedTuple):
    name: str
    label: str
    hint: str = ""
    required: bool = True
    secret: bool = False


class Form(NamedTuple):
    action: str
    title: str
    verb: str
    done: str
    explanation: str
    request: Callable[[Mapping[str, str]], dict[str, Any]]
    fields: tuple[Field, ...] = ()  # Asked before the preview.
    last_fields: tuple[Field, ...] = ()  # Asked with the confirmation, so that no page has to carry them.
    is_final: bool = False


def _header(values: Mapping[str, str]) -> dict[str, Any]:
    return {"headers": {values["header"]: values.get("value", "")}, "participant": values["recipient"]}


FORMS = {
    "retry": Form(
        "retry",
        "Retry now",
        "Retry",
        "Retried",
        "Sends the waiting calls at once, with the same bodies and idempotency keys.",
        lambda values: {},
    ),
    "address": Form(
        "retry",
        "Repair an address",
        "Repair",
        "Repaired and retried",
        "Changes where unfinished branches are called, then retries. Decisions, bodies and idempotency keys stay.",
        lambda values: {"replace_url": {"old": values["old"], "new": values["new"]}},
        (
            Field("old", "Wrong address", "A whole URL, or its beginning up to a slash."),
            Field("new", "Right address", "Whatever followed the wrong address is kept."),
        ),
    ),
    "header": Form(
        "retry",
        "Repair a header",
        "Repair",
        "Repaired and retried",
        "Sets a header on the unfinished branches that call one participant, then retries.",
        _header,
        (Field("recipient", "Participant", "As host:port. No other gets the header."), Field("header", "Header")),
        (Field("value", "Value", "It is stored with the branch, and never shown again.", secret=True),),
    ),
    "abort": Form(
        "abort",
        "Abort",
        "Abort",
        "Aborted",
        "Decides an undecided transaction as an abort. One that was decided as a commit is left alone.",
        lambda values: {"message": values["message"]} if values.get("message") else {},
        last_fields=(Field("message", "Reason", "Optional. The caller sees it.", required=False),),
        is_final=True,
    ),
    "resolve": Form(
        "resolve",
        "Resolve by hand",
        "Resolve",
        "Resolved",
        "Records that you have done a branch's work yourself. The participant will never be called for it again.",
        lambda values: {"branch": values["branch"], "note": values.get("note", "preview")},
        (Field("branch", "Branch"),),
        (Field("note", "Note", "What was done, and by whom. It goes into the audit trail."),),
        is_final=True,
    ),
    "undo": Form(
        "undo",
        "Undo",
        "Undo",
        "Started to undo",
        "Compensates a committed saga or machine in a new, linked transaction. The original stays committed.",
        lambda values: {},
        is_final=True,
    ),
}
