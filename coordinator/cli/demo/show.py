"""The demo from start to end."""

import json
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from coordinator.cli.demo import scenes
from coordinator.cli.demo.audit import Audit, audit
from coordinator.cli.demo.catalogue import COORDINATOR, SERVICES
from coordinator.cli.demo.cluster import Cluster
from coordinator.cli.demo.stage import Stage
from tcc import TCCError


def run_show(once: bool, port: int | None) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    with (
        _interrupt_on(signal.SIGTERM),
        _interrupt_on(signal.SIGINT),  # A script's background job starts with it ignored.
        TemporaryDirectory(prefix="tcc-demo-", ignore_cleanup_errors=True) as directory,
        Cluster(Path(directory), port) as cluster,
    ):
        _start(cluster, console)
        stage = Stage(cluster, console)
        try:
            for number, (title, scene) in enumerate(scenes.SCENES.items(), 1):
                console.print(f"\n{number}. {title}", style="bold")
                scene(stage)
            result = audit(cluster.directory, stage.promises)
            _print_audit(console, result)
            if not result.holds:
                raise SystemExit(1)
            if not once:
                scenes.leave_stuck_order(stage)
                _stay_up(stage, console)
        except TCCError as error:
            raise click.ClickException(str(error)) from None


@contextmanager
def _interrupt_on(number: signal.Signals) -> Iterator[None]:
    previous = signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


def _start(cluster: Cluster, console: Console) -> None:
    console.print("A coordinator and four Flask services, each a process with its own database", style="bold")
    names = [COORDINATOR, *SERVICES]
    with console.status("Starting"):
        cluster.start(*names)
    for name in names:
        console.print(Text.assemble(f"   {name:<13}{cluster.url(name):<24}", (f"pid {cluster.pid(name)}", "dim")))


def _print_audit(console: Console, result: Audit) -> None:
    console.print("\nAudit of the services' own databases", style="bold")
    numbers = (Column(title, justify="right") for title in ("Opening", "Available", "Held", "Used", "Committed"))
    table = Table("Resource", "Item", *numbers, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 2), collapse_padding=True)
    for balance in result.balances:
        table.add_row(*map(str, vars(balance).values()))
    console.print(table)
    for rule, violations in result.violations.items():
        console.print(Text.assemble(("   FAIL ", "bold red") if violations else ("   ok   ", "green"), rule))
        for violation in violations:
            console.print(f"        {violation}", style="red")
    verdict, style = ("The audit holds.", "bold green") if result.holds else ("The audit FAILED.", "bold red")
    console.print(f"\n{verdict}", style=style)


def _stay_up(stage: Stage, console: Console) -> None:
    url = stage.client.url
    branches = [{"name": name, "url": at, "payload": payload} for name, at, payload in stage.parts(scenes.ORDER)]
    order = json.dumps({"branches": branches}, separators=(",", ":"))
    suggestions = {
        "See every transaction in the console": f"{url}/console/",
        "Repair one more order there, which is stuck on a mistyped confirm URL": (
            f"{url}/console/transactions/{scenes.STUCK_ID}\n   (the right URL is {stage.url('shipping')}/confirm)"
        ),
        "Place an order": f"curl {url}/v1/transactions -H 'Content-Type: application/json' -d '{order}'",
    }
    try:
        for title, line in suggestions.items():
            console.print(f"\n{title}", style="bold")
            console.print(f"   {line}", style="cyan", soft_wrap=True)
        console.print("\nPress Ctrl-C to stop.", style="dim")
        while True:
            stage.cluster.check_alive()
            time.sleep(0.5)
    except KeyboardInterrupt:
        console.print("\nStopped.")
