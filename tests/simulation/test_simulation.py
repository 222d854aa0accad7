import asyncio
import os
import re
import subprocess
import sys

import pytest

from coordinator.core.rules import Rules
from coordinator.testing.store import Commit
from tests.simulation import machine_waits, world
from tests.simulation.bugs import BUGS
from tests.simulation.long_sagas import FIRST_SEED
from tests.simulation.runner import run_seeds
from tests.simulation.world import Violation, simulate
from tests.support.processes import ROOT

SEEDS = range(1000)
LONG_SEEDS = range(FIRST_SEED, FIRST_SEED + 1500)
MACHINE_SEEDS = range(machine_waits.FIRST_SEED, machine_waits.FIRST_SEED + 500)
REACHED = [
    *(f"{mode} {state}" for mode in ("tcc", "saga", "machine") for state in ("committed", "aborted")),
    *(f"reason {code}" for code in ("Busy", "aborted", "orphaned_child", "refused", "timeout", "unanswered")),
    *(commit.value for commit in Commit if commit is not Commit.DONE),
    *("undo committed", "notify", "late work", "failed work", "quick write", "lost row", "reason already_ran"),
    *(f"proxy: {lie}" for lie in ("504 after the effect", "502", "HTML 200", "JSON 200", "another call's reply")),
    *(f"settled by {request}" for request in ("complete", "resolve", "retry")),
    *("question", "restore while stopped", "restore under a coordinator", "adopted", "found open_hold: cancel"),
]


@pytest.mark.timeout(900)
def test_the_promises_hold_under_random_faults():
    counts, failures = run_seeds(SEEDS, processes=2, report=print)
    assert not failures, f"replay one with: python -m tests.simulation --seed {min(failures)}"
    assert [name for name in REACHED if counts[name] < 5] == []


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seeds", [100, pytest.param(1500, marks=pytest.mark.long)])
def test_long_sagas_keep_the_promises(seeds):
    counts, failures = run_seeds(LONG_SEEDS[:seeds], processes=2, report=print)
    assert not failures, f"replay one with: python -m tests.simulation --seed {min(failures)}"
    signals = (f"signal {end}" for end in ("taken", "timed_out", "already_aborted", "already_signalled"))
    assert [name for name in ("timer", "loop", "skipped step", "saga committed", *signals) if counts[name] < 5] == []


@pytest.mark.long
@pytest.mark.timeout(900)
def test_machines_with_waits_and_timeouts_keep_the_promises():
    counts, failures = run_seeds(MACHINE_SEEDS, processes=2, report=print)
    assert not failures, f"replay one with: python -m tests.simulation --seed {min(failures)}"
    signals = (f"signal {end}" for end in ("taken", "timed_out", "already_aborted", "already_signalled"))
    reached = ("sleep", "wait timeout", "task timeout", "machine committed", "machine aborted", *signals)
    assert [name for name in reached if counts[name] < 5] == []


def failure_of(seed):
    try:
        simulate(seed)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


@pytest.mark.parametrize("name", BUGS)
@pytest.mark.long
def test_a_planted_bug_is_found(name):
    """By its own symptom. In other seeds the same bug may show in other ways."""
    plant, symptom = BUGS[name]
    seeds = LONG_SEEDS if "long saga" in symptom else MACHINE_SEEDS if symptom.startswith("machine:") else SEEDS
    with plant():
        assert any(re.search(symptom, failure_of(seed)) for seed in seeds)


def spin(rules, now, node):
    while True:
        pass


def never_let_time_pass(rules, now, node):
    def again():
        asyncio.get_running_loop().call_soon(again)

    again()
    return []


@pytest.mark.parametrize("runaway", [spin, never_let_time_pass])
def test_a_runaway_fails_its_seed(runaway, monkeypatch):
    monkeypatch.setattr(world, "CPU_SECONDS", 0.2)
    monkeypatch.setattr(Rules, "plan_calls", runaway)
    with pytest.raises(Violation, match="runaway"):
        simulate(7)


def test_a_seed_replays_alike_in_any_process():
    """Whatever order sets happen to have there."""
    seeds = range(25)
    here = []
    for seed in seeds:
        simulate(seed, here.append)
    program = f"from tests.simulation.world import simulate\nfor seed in {seeds}: simulate(seed, print)"
    for hash_seed in ("1", "2"):
        env = os.environ | {"PYTHONHASHSEED": hash_seed}
        assert (
            subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=env, text=True).splitlines() == here
        )


def test_the_command_prints_a_trace():
    output = subprocess.check_output([sys.executable, "-m", "tests.simulation", "--seed", "7"], cwd=ROOT, text=True)
    assert re.search(r"(?s)is asked: submit t1.* store    t1 v1 .*weather  is calm.*seed 7 passed\n", output)
