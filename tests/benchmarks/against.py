"""`--against COMMIT`: the working tree and another commit, measured in turns.

Each side runs its own benchmark programs with its own requirements, so the two need share only the command line, the
JSON report and the names of their figures. A portable group is the exception: the working tree's benchmark and
libraries run each side's code, so that a commit can be measured in a way that it did not know.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from tests.benchmarks import report
from tests.benchmarks.figures import Figure, take_turns
from tests.benchmarks.groups import PORTABLE_GROUPS
from tests.support.processes import ROOT

CHECKOUTS = ROOT / ".venv" / "against"
WORKLOADS = "tests/benchmarks/workloads.py"
_NOT_INHERITED = ("PYTHONPATH", "VIRTUAL_ENV", "MAKEFLAGS", "MFLAGS", "MAKELEVEL")


class SideFailed(Exception):
    """One side's benchmark did not finish a group."""


def commit_id(revision):
    command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if found.returncode:
        raise ValueError(f"{revision} is not a commit of this repository")
    return found.stdout.strip()


def check_out(commit):
    """The commit's files. They are kept, with the environment that its Makefile builds, for the next comparison."""
    checkout = CHECKOUTS / commit
    if not checkout.exists():
        CHECKOUTS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CHECKOUTS) as directory:
            (files := Path(directory, "files")).mkdir()
            archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
            subprocess.run(["tar", "-x"], input=archive, cwd=files, check=True)
            files.rename(checkout)
    return checkout


def has_same_workloads(checkout):
    theirs = checkout / WORKLOADS
    return theirs.exists() and theirs.read_bytes() == (ROOT / WORKLOADS).read_bytes()


def measure(group, options, checkout):
    """The figures of the working tree and those of the checkout, with one sample for each round."""
    arguments = [group, "--rounds", "1"]
    for name in ("seconds", "rows", "store", "dtm") if group == "dtm" else ("seconds", "rows", "store"):
        if options[name] is not None:
            arguments += [f"--{name}", str(options[name])]
    sides = [partial(_run_round, directory, arguments) for directory in (ROOT, checkout)]
    return [join_rounds(rounds) for rounds in take_turns(sides, options["rounds"])]


def join_rounds(rounds):
    """From the JSON figures of each round. The key tells apart figures that have the same name."""
    figures = {}
    for found in rounds:
        seen = Counter()
        for one in found:
            seen[label := (one["name"], one["unit"])] += 1
            figures.setdefault((*label, seen[label]), Figure(*label, [])).samples.append(one["median"])
    return figures


def table(ours, theirs, name):
    rows = [("Measure", "Working tree", name, "Ratio", "Least to most")]
    for key in ours | theirs:
        pair = ours.get(key), theirs.get(key)
        ratio = spread = ""
        if all(pair) and len(pair[0].samples) == len(pair[1].samples) and all(pair[1].samples):
            ratios = pair[0].over(pair[1])
            ratio, spread = report.median(ratios), report.spread(ratios)
        rows.append((key[0], *(report.median(figure) if figure else "not measured" for figure in pair), ratio, spread))
    return report.markdown(rows)


def _run_round(directory, arguments):
    with tempfile.TemporaryDirectory() as temporary:
        result = Path(temporary, "round.json")
        arguments = [*arguments, "--json", str(result)]
        if directory == ROOT or arguments[0] in PORTABLE_GROUPS:
            arguments += ["--code", str(directory)]
            status, output = _run([sys.executable, "-m", "tests.benchmarks", *arguments], ROOT, os.environ)
        else:
            command = ["make", "bench", f"PYTHON={shlex.quote(sys.executable)}", f"ARGS={shlex.join(arguments)}"]
            environment = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
            status, output = _run(command, directory, environment)
        if status:
            raise SideFailed(f"the benchmark in {directory} failed:\n{output[-2000:]}")
        return json.loads(result.read_text())["groups"][arguments[0]]


def _run(command, directory, environment):
    """The exit status and the output. If we are interrupted, the command gets the time to stop its servers."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=directory, env=environment, start_new_session=True, **pipes) as process:
        try:
            output = process.communicate()[0]
        except KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGTERM)
            process.communicate()
            raise
    return process.returncode, output
