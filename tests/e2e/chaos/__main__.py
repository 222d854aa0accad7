"""python -m tests.e2e.chaos [--transfers 20000] [--seed N] [--database NAME], or the name of another scenario."""

import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from tests.e2e.chaos import limits, restarts, restores
from tests.e2e.chaos.cluster import DATABASES
from tests.e2e.chaos.run import run
from tests.e2e.chaos.transfers import SAGA_KINDS, TCC_KINDS

FINDINGS_SHOWN = 30


@click.group(invoke_without_command=True)
@click.option("--transfers", type=click.IntRange(100), default=20_000, show_default=True)
@click.option("--seed", type=int, default=lambda: random.randrange(10**6), help="Fixes the transfers and the faults.")
@click.option("--database", type=click.Choice(list(DATABASES)), default="postgres", show_default=True)
@click.pass_context
def main(context, transfers, seed, database):
    """Move money between banks while processes are killed and frozen, then audit the books."""
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    if context.invoked_subcommand:
        return
    click.echo(f"{transfers} transfers on {database}, seed {seed}")
    started = time.monotonic()
    report = run(seed, transfers, time_limit=240 + transfers / 10, say=click.echo, database=database)
    _summarise(report, time.monotonic() - started)
    if not report.findings:
        click.echo("Money is conserved, nothing stays held, and every answer was true.")
        return
    directory = Path(tempfile.mkdtemp(prefix="tcc-chaos-"))
    for name, content in (report.logs | {"findings": "\n".join(report.findings)}).items():
        (directory / f"{name.replace(' ', '-')}.log").write_text(content)
    click.echo("\n".join(report.findings[:FINDINGS_SHOWN]))
    sys.exit(f"{len(report.findings)} findings with seed {seed}; they and the logs are in {directory}")


def _summarise(report, seconds):
    evidence = report.evidence
    outcomes = Counter((transfer.kind, evidence.states.get(transfer.id)) for transfer in evidence.transfers)
    click.echo(f"\n{'':12}{'committed':>10}{'aborted':>10}")
    for kind in TCC_KINDS | SAGA_KINDS:
        click.echo(f"{kind:12}{outcomes[kind, 'committed']:10}{outcomes[kind, 'aborted']:10}")
    unknown = sum(answer.outcome == "unknown" for answer in evidence.answers)
    click.echo(
        f"\n{len(report.faults)} faults, {len(evidence.undone)} sagas undone, {len(evidence.journal)} effects, "
        f"{len(evidence.answers)} answers ({unknown} unknown), {report.statuses[503]} replies of 503, "
        f"{report.lost_rows} barrier rows lost, settled by a person: {dict(report.acts)}, {seconds:.0f} s"
    )


for scenario in (limits.memory, limits.descriptors, restarts.rolling, restarts.takeover, restores.restore):
    main.add_command(scenario)
main()
