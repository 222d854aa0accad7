"""`python -m tests.benchmarks`."""

import json
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import click
import pytest

from tests.benchmarks import against, chart, report
from tests.benchmarks.bench import Bench
from tests.benchmarks.groups import GROUPS, PORTABLE_GROUPS
from tests.benchmarks.options import loopback_origin, output_file
from tests.support.databases import DATABASES
from tests.support.processes import ROOT

_MISSING_PROGRAM = (pytest.skip.Exception, pytest.fail.Exception)


@click.command(epilog=f"Groups: {', '.join(GROUPS)}.")
@click.argument("groups", nargs=-1, type=click.Choice(GROUPS), metavar="[GROUP]...")
@click.option("--rounds", type=click.IntRange(1, 100), default=3, show_default=True, help="Turns of each system.")
@click.option("--seconds", type=click.FloatRange(0.1, 60), default=1.5, show_default=True, help="Length of a turn.")
@click.option(
    "--rows",
    type=click.IntRange(1000, 10_000_000),
    default=1_000_000,
    show_default=True,
    help="Transactions in a large store. A tenth as many make a backlog.",
)
@click.option(
    "--store",
    type=click.Choice(DATABASES),
    default="sqlite",
    show_default=True,
    help="The database of the groups large, recovery, waiting, signals and timers.",
)
@click.option("--dtm", type=loopback_origin, metavar="URL", help="A DTM that is running on this machine.")
@click.option("--json", "json_file", type=output_file, metavar="FILE", help="Write every sample here.")
@click.option("--chart", "chart_file", type=output_file, metavar="FILE", help="Draw the group core here, as SVG.")
@click.option("--against", "commit", type=against.commit_id, metavar="COMMIT", help="Compare the working tree with it.")
@click.option("--code", type=Path, default=ROOT, hidden=True)  # The tree that a portable group measures.
def main(groups, json_file, chart_file, commit, **options):
    """Measure the toolkit against its targets. Exits with 1 if a group fails, but not for a missed target."""
    groups = list(dict.fromkeys(groups or GROUPS))
    for option, given, group in (("--chart", chart_file, "core"), ("--dtm", options["dtm"], "dtm")):
        if given and group not in groups:
            raise click.UsageError(f"{option} needs the group {group}")
    if commit and (json_file or chart_file):
        raise click.UsageError("--against cannot be used with --json or --chart")
    _prepare_process()
    conditions = report.describe_machine() | {name: value for name, value in options.items() if name != "code"}
    click.echo(", ".join(f"{name} {value}" for name, value in conditions.items() if value is not None))
    if commit:
        sys.exit(_compare(groups, options, commit))
    figures, failures = {}, {}
    for group in groups:
        click.echo(f"\n## {group}\n")
        began = time.monotonic()
        figures[group], failure = _run(group, SimpleNamespace(**options))
        if failure:
            failures[group] = failure
        click.echo(
            f"{report.table(figures[group])}\n\n{'FAILED' if failure else 'Done'} in {time.monotonic() - began:.0f} s."
        )
        if json_file:
            json_file.write_text(json.dumps(report.as_json(conditions, figures, failures), indent=1) + "\n")
    if chart_file and "core" not in failures:
        chart.draw(figures["core"], chart_file)
    click.echo(f"\n{report.summary(figures, failures)}")
    sys.exit(1 if failures else 0)


def _compare(groups, options, commit):
    """Prints a table for each group, and returns the exit status."""
    checkout, status = against.check_out(commit), 0
    if set(groups).difference(PORTABLE_GROUPS) and not against.has_same_workloads(checkout):
        click.echo(f"{against.WORKLOADS} differs in {commit[:7]}: check that both sides send the same requests.")
    for group in groups:
        click.echo(f"\n## {group}\n")
        try:
            click.echo(against.table(*against.measure(group, options, checkout), commit[:7]))
        except against.SideFailed as failure:
            click.echo(f"FAILED: {failure}")
            status = 1
    return status


def _run(group, options):
    """The figures that the group got to, and why it failed if it did."""
    figures = []
    try:
        with tempfile.TemporaryDirectory(prefix="tcc-bench-") as directory, Bench(options, Path(directory)) as bench:
            for figure in import_module(f"tests.benchmarks.groups.{group}").run(bench):
                figures.append(figure)
    except _MISSING_PROGRAM as missing:
        return figures, missing.msg
    except Exception as error:
        traceback.print_exc()
        return figures, f"{type(error).__name__}: {error}".splitlines()[0]
    return figures, None


def _prepare_process():
    tempfile.tempdir = os.environ.get("TMPDIR", "/var/tmp")  # /tmp is often in memory, where a commit costs nothing.
    for name in [name for name in os.environ if name.startswith(("TCC_", "DBOS_", "OTEL_"))]:
        del os.environ[name]
    os.environ["no_proxy"] = "*"
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped too.


if __name__ == "__main__":
    main()
