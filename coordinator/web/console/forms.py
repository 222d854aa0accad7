"""The console's actions: what each asks of the operator, and the bulk action that it comes down to."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tcc import exact_json
from tcc.errors import RequestError


class Field(NamedTuple):
    name: str
    label: str
    hint: str = ""
    required: bool = True
    secret: bool = False
    is_long: bool = False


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
    button: str = ""  # If the title is too long for one.

    @property
    def needs_typing(self) -> bool:
        """Whether a preview of the suggested values would be useless."""
        return any(field.required and field != _BRANCH for field in self.fields)


_BRANCH = Field("branch", "Branch")
_RESULT = Field("result", "Result", "Optional. JSON, which later steps may read.", required=False, is_long=True)
_NO_REASON = "preview"  # Stands for a text that is asked for after the preview.


def _json(values: Mapping[str, str], name: str) -> Any:
    try:
        return exact_json.loads(values[name].encode(errors="replace") or b"null")
    except exact_json.JSONError as error:
        raise RequestError(400, "invalid", f"Must be JSON, with text in double quotes: {error}.", name) from None


def _done(values: Mapping[str, str]) -> dict[str, Any]:
    return {"branch": values["branch"], "result": _json(values, "result")}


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
        button="Repair address",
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
        button="Repair header",
    ),
    "approve": Form(
        "complete",
        "Approve",
        "Approve",
        "Approved",
        "Ends a step that waits, as done. The transaction goes on from there.",
        lambda values: _done(values) | {"calls": {"stuck": False}},  # One that is in doubt needs more than a yes.
        (_BRANCH, _RESULT),
        is_final=True,
    ),
    "complete": Form(
        "complete",
        "Complete a step",
        "Complete it in",
        "Completed the step in",
        "Records that a try or action took effect. Find that out from the participant first: nothing checks it.",
        _done,
        (_BRANCH, _RESULT),
        is_final=True,
        button="Complete",
    ),
    "refuse": Form(
        "complete",
        "Refuse a step",
        "Refuse it in",
        "Refused the step in",
        "Records that a step did not take effect and never will. If it may have, ask the participant first.",
        lambda values: {"branch": values["branch"], "refused": values.get("refused", _NO_REASON)},
        (_BRANCH,),
        (Field("refused", "Reason", "The caller sees it."),),
        is_final=True,
        button="Refuse",
    ),
    "force": Form(
        "retry",
        "Send a call again",
        "Send it again in",
        "Sent the call again in",
        "Sends a call that waits for a person. If the earlier one took effect, this may do the work twice.",
        lambda values: {"branch": values["branch"], "force": True},
        (_BRANCH,),
        is_final=True,
        button="Send again",
    ),
    "input": Form(
        "retry",
        "Replace input",
        "Replace the input of",
        "Replaced the input of",
        "Gives new input to a machine under forward recovery, and lets it go on.",
        lambda values: {"input": _json(values, "input")},
        (Field("input", "Input", "A JSON object with the values that change.", is_long=True),),
        button="Replace input",
    ),
    "resolve": Form(
        "resolve",
        "Resolve by hand",
        "Resolve",
        "Resolved",
        "Records that you have done a branch's work yourself. The participant will never be called for it again.",
        lambda values: {"branch": values["branch"], "note": values.get("note", _NO_REASON)},
        (_BRANCH,),
        (Field("note", "Note", "What was done, and by whom. It goes into the audit trail."),),
        is_final=True,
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
