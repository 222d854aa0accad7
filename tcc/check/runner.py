"""Which cases run, how often, and what each came to."""

import time
from collections.abc import Iterator
from dataclasses import replace

from tcc.check.cases import CASES, Case
from tcc.check.findings import Broken, CannotCheck, Fault, Finding, Status
from tcc.check.probe import Probe, changes
from tcc.check.target import Target
from tcc.check.trial import Subject, Trial

ROUNDS = 5
# Every round of these uses up the payload for good.
MOST_CONFIRMING_ROUNDS = 2


def check(
    target: Target,
    *,
    probe: Probe | None = None,
    confirm: bool = False,
    other_payload: bytes | None = None,
    rounds: int = ROUNDS,
) -> Iterator[Finding]:
    """Run the cases against a live participant, with real effects. Confirm is sent only if `confirm` is true."""
    subject = Subject(target, probe, other_payload)
    available = {None: True, "--confirm": confirm, "--other-payload": other_payload, "TCC_SECRET": target.secret}
    found_fault = False
    for case in CASES:
        if target.kind == "saga" and case.needs == "--confirm":
            continue
        case = replace(case, name=case.name.format_map(target.operations))
        if not available[case.needs]:
            yield Finding(case.name, Status.SKIPPED, f"needs {case.needs}")
        elif case.fault is Fault.RACE and found_fault:
            yield Finding(case.name, Status.SKIPPED, "mend the faults above first")
        else:
            finding = _run_rounds(case, subject, rounds)
            yield finding
            found_fault |= finding.status is Status.FAULT and case.fault is not Fault.RACE
            if finding.status is Status.UNCHECKED:
                return
    if probe and not subject.probe_has_moved:
        yield Finding("the probe", Status.UNCHECKED, "no call changed what the probe shows, so it proved nothing")


def _run_rounds(case: Case, subject: Subject, rounds: int) -> Finding:
    if case.fault is not Fault.RACE:
        rounds = 1
    elif case.needs == "--confirm":
        rounds = min(rounds, MOST_CONFIRMING_ROUNDS)
    began = time.monotonic()
    for number in range(rounds):
        finding = _run(case, Trial(subject, lateness=number / rounds))
        if finding.status is not Status.PASSED or finding.uncancelled:
            break
    return replace(finding, seconds=time.monotonic() - began)


def _run(case: Case, trial: Trial) -> Finding:
    try:
        if drift := changes(trial.state(), trial.state()):
            raise CannotCheck(f"the probe changes by itself ({drift}). Stop other traffic, or use --ignore")
        case.script(trial)
        finding = Finding(case.name, Status.PASSED)
    except Broken as broken:
        fix = case.fault.value.format_map(trial.subject.target.operations)
        finding = Finding(case.name, Status.FAULT, str(broken), case.fault, fix)
    except CannotCheck as obstacle:
        finding = Finding(case.name, Status.UNCHECKED, str(obstacle))
    finally:
        uncancelled = trial.clean_up()
    return replace(finding, calls=tuple(trial.calls), transaction_id=trial.key.transaction_id, uncancelled=uncancelled)
