"""The cases: the barrier's table, call by call, and then the same calls racing."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tcc.check.findings import Broken, Fault
from tcc.check.target import Key
from tcc.check.trial import Trial
from tcc.protocol import CANCEL, CONFIRM, TRY, Outcome, new_id

DONE, REFUSED = Outcome.DONE, Outcome.REFUSED
DUPLICATES = 8

Script = Callable[[Trial], None]


@dataclass(frozen=True)
class Case:
    name: str
    fault: Fault
    script: Script
    needs: str | None  # The option without which it is skipped.


CASES: list[Case] = []


def _case(name: str, fault: Fault, needs: str | None = None) -> Callable[[Script], None]:
    return lambda script: CASES.append(Case(name, fault, script, needs))


@_case("{try}, {cancel}", Fault.LEAKED_HOLD)
def _cancel_releases(trial: Trial) -> None:
    with trial.unchanged("the state must be as before"):
        trial.hold()
        with trial.measuring(CANCEL):
            trial.expect(CANCEL, DONE)


@_case("one id, other branches and runs", Fault.BRANCH_KEY)
def _keys_are_distinct(trial: Trial) -> None:
    trial.hold()
    trial.send(CANCEL)
    for note, key in (
        ("another TCC-Branch", replace(trial.key, branch="check-2")),
        ("another TCC-Run", replace(trial.key, run=new_id())),
    ):
        before = trial.state()
        trial.expect(TRY, DONE, key, note)
        trial.require_once(TRY, before)
        trial.send(CANCEL, key, note)


@_case("{try} twice", Fault.IDEMPOTENCE)
def _duplicate_try(trial: Trial) -> None:
    trial.require_replay(trial.hold(), trial.expect_no_effect(TRY, DONE))


@_case("{cancel} twice", Fault.IDEMPOTENCE)
def _duplicate_cancel(trial: Trial) -> None:
    trial.hold()
    trial.send(CANCEL)
    trial.hold(Key())  # With nothing else held, a second release could pass unseen.
    trial.expect_no_effect(CANCEL, DONE)


@_case("{cancel} with no {try}", Fault.EMPTY_ROLLBACK)
def _empty_rollback(trial: Trial) -> None:
    trial.hold(Key())
    trial.expect_no_effect(CANCEL, DONE)
    trial.expect_no_effect(CANCEL, DONE)


@_case("{cancel}, then the late {try}", Fault.SUSPENSION)
def _late_try(trial: Trial) -> None:
    trial.send(CANCEL)
    trial.expect_no_effect(TRY, REFUSED)


@_case("{try}, {cancel}, {try} again", Fault.SUSPENSION)
def _try_after_cancel(trial: Trial) -> None:
    trial.hold()
    trial.send(CANCEL)
    trial.expect_no_effect(TRY, REFUSED)


@_case("{try} again with another payload", Fault.CHANGED_PAYLOAD, needs="--other-payload")
def _changed_payload(trial: Trial) -> None:
    trial.hold()
    trial.expect_no_effect(TRY, REFUSED, "another payload", payload=trial.subject.other_payload)


@_case("{try} with a wrong signature", Fault.SIGNATURE, needs="TCC_SECRET")
def _wrong_signature(trial: Trial) -> None:
    with trial.unchanged("a call with a wrong signature must change nothing"):
        if trial.send(TRY, note="wrong signature", secret=new_id()).outcome in (DONE, Outcome.PENDING):
            raise Broken("a call with a wrong signature was accepted")


@_case("try, confirm", Fault.FAILED_CONFIRM, needs="--confirm")
def _confirm(trial: Trial) -> None:
    trial.hold()
    with trial.measuring(CONFIRM):
        trial.expect(CONFIRM, DONE)


@_case("confirm twice, then try again", Fault.IDEMPOTENCE, needs="--confirm")
def _duplicates_after_confirm(trial: Trial) -> None:
    first = trial.hold()
    trial.send(CONFIRM)
    trial.hold(Key())
    trial.expect_no_effect(CONFIRM, DONE)
    trial.require_replay(first, trial.expect_no_effect(TRY, DONE))


@_case("confirm with no try", Fault.UNEARNED_CONFIRM, needs="--confirm")
def _confirm_without_try(trial: Trial) -> None:
    trial.hold(Key())
    trial.expect_no_effect(CONFIRM, REFUSED)


@_case("confirm after cancel", Fault.TWO_OUTCOMES, needs="--confirm")
def _confirm_after_cancel(trial: Trial) -> None:
    trial.hold()
    trial.send(CANCEL)
    trial.hold(Key())
    trial.expect_no_effect(CONFIRM, REFUSED)


@_case("cancel after confirm", Fault.TWO_OUTCOMES, needs="--confirm")
def _cancel_after_confirm(trial: Trial) -> None:
    trial.hold()
    trial.send(CONFIRM)
    trial.hold(Key())
    trial.expect_no_effect(CANCEL, REFUSED)


@_case("{try} racing itself", Fault.RACE)
def _racing_tries(trial: Trial) -> None:
    before = trial.state()
    answers = trial.race(*[TRY] * DUPLICATES)
    if all(answer.outcome is REFUSED for answer in answers):
        trial.require_held(answers[0])
    for answer in answers:
        trial.require_replay(answers[0], trial.judge(TRY, answer, DONE))
    trial.require_once(TRY, before)


@_case("{cancel} racing itself", Fault.RACE)
def _racing_cancels(trial: Trial) -> None:
    _race_duplicates(trial, CANCEL)


@_case("{try} racing {cancel}", Fault.RACE)
def _try_racing_cancel(trial: Trial) -> None:
    with trial.unchanged("whichever call wins, nothing may stay held"):
        tried, cancelled = trial.race(TRY, CANCEL)
        trial.judge(TRY, tried, DONE, REFUSED)
        trial.judge(CANCEL, cancelled, DONE)
        trial.expect(TRY, REFUSED)


@_case("confirm racing itself", Fault.RACE, needs="--confirm")
def _racing_confirms(trial: Trial) -> None:
    _race_duplicates(trial, CONFIRM)


@_case("confirm racing cancel", Fault.RACE, needs="--confirm")
def _confirm_racing_cancel(trial: Trial) -> None:
    trial.hold()
    before = trial.state()
    confirmed, cancelled = trial.race(CONFIRM, CANCEL)
    if {confirmed.outcome, cancelled.outcome} != {DONE, REFUSED}:
        raise Broken("one of confirm and cancel must succeed and the other be refused")
    trial.require_once(CONFIRM if confirmed.outcome is DONE else CANCEL, before)


def _race_duplicates(trial: Trial, operation: str) -> None:
    trial.hold()
    before = trial.state()
    for answer in trial.race(*[operation] * DUPLICATES):
        trial.judge(operation, answer, DONE)
    trial.require_once(operation, before)
