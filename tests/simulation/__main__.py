"""python -m tests.simulation --seeds N, or --seed K to replay one with its trace."""

import os
import sys
import time
import traceback

import click

from tests.simulation.runner import run_seeds
from tests.simulation.world import simulate


@click.command()
@click.option("--seeds", type=click.IntRange(1), default=2000, show_default=True, help="How many seeds to run.")
@click.option("--first", type=click.IntRange(0), default=0, show_default=True, help="The seed to start from.")
@click.option("--processes", type=click.IntRange(1), default=os.cpu_count(), help="Default: one for each core.")
@click.option("--seed", type=click.IntRange(0), help="Replay this seed and print every event.")
def main(seeds, first, processes, seed):
    """Runs the coordinator under random faults, and checks its promises."""
    if seed is not None:
        replay(seed)
        return
    began = time.monotonic()
    counts, failures = run_seeds(range(first, first + seeds), processes, report=click.echo)
    for name, count in sorted(counts.items()):
        click.echo(f"{count:>10,}  {name}")
    click.echo(f"{seeds:,} seeds in {time.monotonic() - began:.0f} s; {len(failures)} failed")
    if failures:
        click.echo(f"Replay one: python -m tests.simulation --seed {min(failures)}")
        sys.exit(1)


def replay(seed):
    try:
        simulate(seed, trace=click.echo)
    except AssertionError as violation:
        click.echo(f"seed {seed} failed: {violation}")
        sys.exit(1)
    except Exception:
        click.echo(f"seed {seed} failed:\n{traceback.format_exc()}")
        sys.exit(1)
    click.echo(f"seed {seed} passed")


if __name__ == "__main__":
    main()
