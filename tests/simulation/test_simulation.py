import os
import re
import subprocess
import sys

import pytest

from coordinator.testing.store import Commit
from tests.simulation.bugs import BUGS
from tests.simulation.runner import run_seeds
from tests.simulation.world import Violation, simulate
from tests.support.processes import ROOT

SEEDS = range(2000)
REACHED = [
    *(f"{mode} {state}" for mode in ("tcc", "saga", "machine") for state in ("committed", "aborted")),
    *(f"reason {code}" for code in ("Busy", "aborted", "orphaned_child", "refused", "timeout", "unanswered")),
    *(commit.value for commit in Commit if commit is not Commit.DONE),
    *("undo committed", "notify", "late work", "failed work"),
]


@pytest.mark.timeout(900)
def test_the_promises_hold_under_random_faults():
    counts, failures = run_seeds(SEEDS, processes=2, report=print)
    assert not failures, f"replay one with: python -m tests.simulation --seed {min(failures)}"
    assert [name for name in REACHED if counts[name] < 10] == []


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_found(name):
    plant, symptom = BUGS[name]
    with plant(), pytest.raises(Violation, match=symptom):
        for seed in SEEDS:
            simulate(seed)


def test_a_seed_replays_alike_in_any_process():
    """Whatever order sets happen to have there."""
    seeds = range(60)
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
