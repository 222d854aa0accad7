"""How long a new process takes, from its launch to its exit.

Each command runs in turns with `import flask, sqlalchemy`, three times a round, with compiled bytecode cached. The time
of `tcc serve` is until `/readyz` answers, on a SQLite store that exists.
"""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from tests.benchmarks.figures import Figure, take_turns
from tests.support.processes import CoordinatorProcess, environment

BASELINE = "import flask, sqlalchemy"
COMMANDS = {
    "tcc --help": [Path(sys.executable).with_name("tcc"), "--help"],
    **{code: [sys.executable, "-c", code] for code in ("import tcc", "from tcc import Client, Participant", BASELINE)},
}


def run(bench):
    caching = {"PYTHONDONTWRITEBYTECODE": None, "PYTHONPYCACHEPREFIX": bench.directory / "bytecode"}
    measures = {name: partial(_time_command, command, caching) for name, command in COMMANDS.items()}
    measures["tcc serve, until ready"] = partial(_time_serve, bench.sqlite(), caching)
    take_turns(list(measures.values()), 1)
    samples = take_turns(list(measures.values()), 3 * bench.options.rounds)
    figures = {name: Figure(name, "ms", own) for name, own in zip(measures, samples, strict=True)}
    yield from figures.values()
    for name in ("tcc --help", "import tcc"):
        yield figures[name].over(figures[BASELINE], at_most=1)


def _time_command(command, variables):
    began = time.perf_counter()
    subprocess.run(command, env=environment(variables), check=True, capture_output=True, timeout=60)
    return (time.perf_counter() - began) * 1000


def _time_serve(database, variables):
    began = time.perf_counter()
    with CoordinatorProcess(database, env=variables):
        return (time.perf_counter() - began) * 1000
