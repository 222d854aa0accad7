"""All of the barrier's rules: what a call may do, given its branch's history. No I/O."""

import hashlib
from collections.abc import Sequence
from enum import Enum, StrEnum, auto
from itertools import product
from typing import Any, NamedTuple

from tcc import exact_json
from tcc.errors import Refused
from tcc.failures import BadResult
from tcc.protocol import ACTION, ALREADY_RAN, CANCEL, COMPENSATE, CONFIRM, LOST_TRY, TRY

# To the barrier a saga's action is a try, and its compensation a cancel.
PHASES = {TRY: TRY, CONFIRM: CONFIRM, CANCEL: CANCEL, ACTION: TRY, COMPENSATE: CANCEL}
CHOREOGRAPHY_RUN = "choreography"  # A coordinator's runs are random, so they never share a row with these sagas.
_NEVER_TRIED = ""  # The `payload_hash` of an empty rollback's row.
# The column `children` also keeps digests of what pending runs wrote, each after this sign. No name has it.
_WRITE_SIGN = "~"
_MAX_PENDING_WRITES = 200
# While the branch is a hold, that column ends with this sign and the try's payload. No name or digest has the sign.
PAYLOAD_SIGN = " "


class State(StrEnum):
    """Stored in participants' databases, so the values never change."""

    ATTEMPTED = "attempted"  # The try began and may have had effects, but has no result.
    TRIED = "tried"
    CONFIRMED = "confirmed"
    CANCELLED = "cancelled"


class Verdict(Enum):
    RUN = auto()
    REPLAY = auto()  # Answer as the first time, and run nothing.
    NOTHING_TO_CANCEL = auto()  # Recorded anyway, so that a late try is refused.
    REFUSE = auto()


class Rule(NamedTuple):
    verdict: Verdict
    state: State | None  # The row's state once the call is done. A refused or failed handler leaves the row as it was.
    code: str = ""  # Why the call is refused.


# (the row's state or None for no row, phase): rule
RULES: dict[tuple[str | None, str], Rule] = {
    (None, TRY): Rule(Verdict.RUN, State.TRIED),
    (None, CONFIRM): Rule(Verdict.REFUSE, None, "not_tried"),
    (None, CANCEL): Rule(Verdict.NOTHING_TO_CANCEL, State.CANCELLED),
    (State.ATTEMPTED, TRY): Rule(Verdict.RUN, State.TRIED),
    (State.ATTEMPTED, CONFIRM): Rule(Verdict.REFUSE, State.ATTEMPTED, "not_tried"),
    (State.ATTEMPTED, CANCEL): Rule(Verdict.RUN, State.CANCELLED),
    (State.TRIED, TRY): Rule(Verdict.REPLAY, State.TRIED),
    (State.TRIED, CONFIRM): Rule(Verdict.RUN, State.CONFIRMED),
    (State.TRIED, CANCEL): Rule(Verdict.RUN, State.CANCELLED),
    (State.CONFIRMED, TRY): Rule(Verdict.REPLAY, State.CONFIRMED),
    (State.CONFIRMED, CONFIRM): Rule(Verdict.REPLAY, State.CONFIRMED),
    (State.CONFIRMED, CANCEL): Rule(Verdict.REFUSE, State.CONFIRMED, "already_confirmed"),
    (State.CANCELLED, TRY): Rule(Verdict.REFUSE, State.CANCELLED, "already_cancelled"),
    (State.CANCELLED, CONFIRM): Rule(Verdict.REFUSE, State.CANCELLED, "already_cancelled"),
    (State.CANCELLED, CANCEL): Rule(Verdict.REPLAY, State.CANCELLED),
}

# (state, is_saga) of the rows that a purge may delete. No confirm follows a saga's action. Other rows are holds.
FINISHED = [*product((State.CONFIRMED, State.CANCELLED), (False, True)), (State.TRIED, True)]

REFUSALS = {
    "not_tried": "the branch has no finished try",
    "already_confirmed": "the branch is already confirmed",
    "already_cancelled": "the branch is already cancelled",
    "payload_changed": "the branch was tried with another payload; every call to it must carry that same payload",
    "too_old": "the branch started before the purge horizon, so what it did is no longer known",
    LOST_TRY: (
        "the try or action was done, but this participant has no record of it, so nothing was undone;"
        " check that the call goes to the same service, and that the service still has its database"
    ),
    ALREADY_RAN: "an earlier run of this transaction id took effect here; use a new id only if this is new work",
    "no_payload": "the call has no payload of its own, and the barrier has not kept that of the try",
    "wrong_participant": (
        "another participant of this database has the branch; send the call there or,"
        " after a rename, update the column `participant` of tcc_barrier"
    ),
}


class BarrierCall(NamedTuple):
    """One call to a branch. The four names must satisfy `protocol.is_name`."""

    participant: str
    transaction_id: str
    run: str
    branch: str
    operation: str
    started_ms: int
    payload_hash: str
    heard_done: bool = False  # The caller knows that the try was done, so this cancel cannot be an empty one.
    same_payload: bool = False  # This confirm or cancel must carry its try's payload.
    uses_kept_payload: bool = False  # This confirm or cancel comes from a coordinator that has lost the payload.

    @property
    def phase(self) -> str:
        return PHASES[self.operation]

    @property
    def is_saga(self) -> bool:
        return self.operation in (ACTION, COMPENSATE)

    @property
    def starts_run(self) -> bool:
        """Whether the call must be refused if another run of its id took effect."""
        return PHASES[self.operation] == TRY and self.run != CHOREOGRAPHY_RUN


class Row(NamedTuple):
    """What is stored of a branch. A backend also keeps the first call's `is_saga` and `started_ms`."""

    participant: str
    state: str
    payload_hash: str
    result: str | None = None  # JSON.
    children: str | None = None  # Names, with commas between them. See `read_notes` for what else is in it.


class History(NamedTuple):
    """What a backend finds for a call. `horizon_ms` and `has_other_run` matter only if there is no row."""

    row: Row | None
    horizon_ms: int = 0  # The rows of branches that started earlier may have been purged.
    has_other_run: bool = False  # It may be found later, by `Backend.update`. Of two runs that race, one must find it.
    is_confirmed_early: bool = False  # The row is as it was, less its payload. The stored one is confirmed already.


class Admission(NamedTuple):
    """A call that the barrier lets in, with what its try returned."""

    rule: Rule
    result: bytes | None = None
    children: Sequence[str] = ()
    pending_writes: Sequence[str] = ()  # Digests of the writes that add up, from runs that raised `Pending`.
    payload: str | None = None  # The try's, if the row keeps it.
    is_confirmed_early: bool = False


def first_row(call: BarrierCall, payload: str | None = None) -> Row | None:
    """The row to write if the branch has none. None if the call cannot be the branch's first."""
    if call.phase == TRY:
        return Row(call.participant, State.ATTEMPTED.value, call.payload_hash, None, _notes((), (), payload))
    if call.phase == CANCEL and not call.heard_done:
        return Row(call.participant, State.CANCELLED.value, _NEVER_TRIED)
    return None


def judge(call: BarrierCall, history: History) -> Admission:
    """Decide what the call may do, or raise `Refused`."""
    row = history.row
    rule = RULES[row.state if row else None, call.phase]
    if row is None and call.started_ms < history.horizon_ms:
        raise _refusal("too_old")
    if call.heard_done and (row is None or row.payload_hash == _NEVER_TRIED):
        raise _refusal(LOST_TRY)
    if rule.verdict is Verdict.REFUSE:
        raise _refusal(rule.code)
    if row is None:
        require_only_run(call, history.has_other_run)
        return Admission(rule)
    if rule.verdict is Verdict.RUN and row.participant != call.participant:
        raise _refusal("wrong_participant")
    compares_payload = call.phase == TRY or (call.same_payload and row.state != State.CANCELLED)
    if compares_payload and row.payload_hash != call.payload_hash:
        raise _refusal("payload_changed")
    children, writes, payload = read_notes(row)
    if call.uses_kept_payload and rule.verdict is Verdict.RUN and payload is None:
        raise _refusal("no_payload")
    return Admission(
        rule, row.result.encode() if row.result else None, children, writes, payload, history.is_confirmed_early
    )


def read_notes(row: Row) -> tuple[list[str], list[str], str | None]:
    """Split the field `children` into the children's names, the digests of pending writes, and the kept payload."""
    listed, _, payload = (row.children or "").partition(PAYLOAD_SIGN)
    entries = listed.split(",") if listed else ()
    children = [entry for entry in entries if entry[0] != _WRITE_SIGN]
    return children, [entry[1:] for entry in entries if entry[0] == _WRITE_SIGN], payload or None


def require_no_repeat(admission: Admission, writes: Sequence[str]) -> None:
    """Fail a run that repeats a write of an earlier, pending run, so that a debit is not made at every poll."""
    if not set(writes).isdisjoint(admission.pending_writes):
        raise BadResult(
            "the handler repeated a write that it had committed before it raised Pending, and that adds up, as a debit"
            " does; make that write only once, or raise Pending(allow_repeats=True) if every call should make it"
        )


def require_only_run(call: BarrierCall, has_other_run: bool) -> None:
    """Refuse the repeat of a transaction that the coordinator has forgotten, so that it has no second effect."""
    if has_other_run and call.starts_run:
        raise _refusal(ALREADY_RAN)


def changes(
    call: BarrierCall,
    state: State | None,
    result: bytes | None,
    children: Sequence[str],
    pending_writes: Sequence[str] = (),
    payload: str | None = None,
) -> dict[str, str | None]:
    """The fields of the row to write after the handler. There is always one, so that every run makes a write."""
    if state is None and call.phase == CONFIRM:
        state = State.TRIED  # The row may have been confirmed early.
    fields: dict[str, str | None] = {"participant": call.participant} if state is None else {"state": state.value}
    if state is not None and call.phase != CONFIRM:
        fields["result"] = result.decode() if result else None
    has_ended = state is not None and (call.is_saga or state is not State.TRIED)
    fields["children"] = _notes(children, pending_writes, None if has_ended else payload)
    return fields


def hash_payload(payload: Any) -> str:
    return hashlib.sha256(exact_json.canonical(payload)).hexdigest()


def _notes(children: Sequence[str], pending_writes: Sequence[str], payload: str | None) -> str | None:
    listed = ",".join([*children, *(_WRITE_SIGN + digest for digest in pending_writes[-_MAX_PENDING_WRITES:])])
    return f"{listed}{PAYLOAD_SIGN}{payload}" if payload else listed or None


def _refusal(code: str) -> Refused:
    return Refused(REFUSALS[code], code)
