"""Why a call is stuck, in words that may leave the coordinator.

A branch's `last_error` may repeat a payload or a secret, since participants and exceptions echo what they were given.
Alerts and logs get only its kind, which is the text before the colon, and our own advice.
"""

import re
from typing import NamedTuple

from coordinator import addresses
from coordinator.core.model import Branch

COORDINATOR = "coordinator"  # Stands for the participant when none is to blame.
RESUME = "resume"  # Stands for the operation when a whole transaction cannot be worked on.
ABANDONED = "no running coordinator can call it"
DAMAGED = "damaged record"
ROW_LOCKED = "another program keeps its row locked"
CAUSE_LENGTH = 400

# A status, a few words, or the name of an exception.
_KIND = re.compile(r"HTTP [0-9]{3}(?=:|\Z)|(?:[a-z][a-z_ ]{0,39}|[A-Z][A-Za-z_]{0,79})(?=:)")


class Advice(NamedTuple):
    remedy: str  # The console's action that usually helps.
    text: str


_ADVICE = {
    ("HTTP 404", "HTTP 405"): Advice("address", "Nothing is served there. The address is probably wrong."),
    ("HTTP 401", "HTTP 403"): Advice("header", "The participant does not accept the credentials or the signature."),
    ("HTTP 400", "HTTP 409", "HTTP 422"): Advice("resolve", "The participant refuses. Mend it, or settle by hand."),
    ("HTTP 200",): Advice("address", "Something else may have answered. Check the address, and any proxy."),
    ("cannot connect", "unknown host", "timeout", "broken connection", "HTTP 502", "HTTP 503", "HTTP 504"): Advice(
        "retry", "The participant does not answer. Bring it back, or repair the address if it has moved."
    ),
    ("cannot be sent",): Advice(
        "resolve", "It needs a result that never came. Give it a full address, or settle by hand."
    ),
    ("not allowed", "bad address"): Advice("address", "The coordinator will not call this address."),
    ("bad input",): Advice("resolve", "A step's input cannot be built. Settle it by hand."),
    ("bad_context",): Advice("resolve", "A step ran to its end, but its values cannot be stored. Complete it by hand."),
    ("in doubt",): Advice("resolve", "The call may or may not have taken effect. Find out, and settle by hand."),
    ("cannot be undone",): Advice("resolve", "A step with no compensation took effect. Reverse it by hand."),
    ("cannot abort",): Advice("resolve", "A step failed after one that cannot be undone. Finish it, or abort."),
    ("unfinished",): Advice("resolve", "A step stopped part way, and its undo was not run. Settle it by hand."),
    ("refused",): Advice(
        "resolve", "The work was refused. Do it by hand and settle it, or remove the cause and retry."
    ),
    ("pending",): Advice("resolve", "Nothing asks again about this call. Look it up, and settle it by hand."),
    ("overdue",): Advice("resolve", "A signal is late, and the saga cannot abort. Send it, or complete the step."),
    ("saga changed",): Advice("retry", "The saga's steps differ from the run's. Deploy the run's own version again."),
    ("restored",): Advice(
        "resolve", "The store may lack a part of it. Run `tcc reconcile`, send what was lost again, or settle by hand."
    ),
    ("no reply",): Advice("retry", "Coordinators stopped while they worked on it. Their logs say why."),
    (ABANDONED,): Advice("retry", "Start the program, saga version or broker link that serves this address."),
}
_OWN_SENTENCES = (ABANDONED, DAMAGED, ROW_LOCKED)
_SEE_THE_PAGE = "The transaction's page has the whole error."


def name_cause(host: str, operation: str | None, error: str) -> str:
    """Returns the `cause` of a stuck transaction, in a form that every store accepts."""
    return f"{host} {operation} {error}".replace("\0", "").encode()[:CAUSE_LENGTH].decode(errors="ignore")


def participant_of(branch: Branch) -> str:
    """Returns the host of the branch's current call."""
    return addresses.host_of(branch.plan.url_of(branch.progress.operation or "")) or COORDINATOR


def cause_of(branch: Branch) -> str:
    """Returns the text that stuck transactions are grouped by."""
    progress = branch.progress
    kind = progress.error_kind or kind_of(progress.last_error)  # Records of the first release have only the text.
    return name_cause(participant_of(branch), progress.operation, kind)


def kind_of(error: str | None) -> str:
    if error in _OWN_SENTENCES:
        return error
    match = _KIND.match(error or "")
    return match[0] if match else "failed"


def advice_for(kind: str) -> Advice | None:
    return next((advice for kinds, advice in _ADVICE.items() if kind in kinds), None)


def public_error(error: str) -> str:
    """Returns the error's kind and what to do about it, without anything that a participant or a user wrote."""
    if error in _OWN_SENTENCES:
        return error
    advice = advice_for(kind := kind_of(error))
    return f"{kind}: {advice.text if advice else _SEE_THE_PAGE}"
