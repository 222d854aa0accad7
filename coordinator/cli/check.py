"""`tcc check`: the options, and the report for people."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import click
import requests
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

import tcc.check
from tcc import exact_json
from tcc.check import Finding, Probe, Status, Target, junit_xml
from tcc.check.runner import ROUNDS
from tcc.client.base import checked_ca_file

_STYLES = {Status.PASSED: "green", Status.FAULT: "bold red", Status.SKIPPED: "dim", Status.UNCHECKED: "yellow"}
_HEADER = re.compile(r"([\w-]+):\s*([ -~]*)", re.ASCII)


def _url(_context: click.Context, parameter: click.Parameter, url: str | None) -> str | None:
    if url is None:
        return None
    try:
        requests.Request("GET", url).prepare()
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https"):
        raise click.BadParameter("it must look like http://host:port/path")
    if "@" in parts.netloc:
        raise click.BadParameter("pass credentials with --header")
    if parameter.name == "url" and (parts.query or parts.fragment):
        raise click.BadParameter("it cannot have a query, because /try and the rest are appended to it")
    return url


def _json(_context: click.Context, _parameter: click.Parameter, value: str | None) -> bytes | None:
    if value is None:
        return None
    try:
        data = Path(value[1:]).read_bytes() if value.startswith("@") else value.encode()
        data = data.decode("utf-8-sig").strip().encode()
        exact_json.loads(data)
    except OSError as error:
        raise click.BadParameter(f"cannot read {value[1:]}: {error.strerror}") from None
    except ValueError as error:
        raise click.BadParameter(f"it must be JSON or @FILE, in UTF-8 ({error})") from None
    return data


def _ca_file(_context: click.Context, _parameter: click.Parameter, file: str | None) -> str | None:
    try:
        return checked_ca_file(file) if file else None
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _headers(_context: click.Context, _parameter: click.Parameter, lines: Sequence[str]) -> dict[str, str]:
    matches = [match for line in lines if (match := _HEADER.fullmatch(line.strip()))]
    if len(matches) < len(lines) or any(match[1].lower().startswith("tcc-") for match in matches):
        raise click.BadParameter("write it in ASCII as 'Name: value', with a name that does not start with TCC-")
    return {match[1]: match[2] for match in matches}


@click.command()
@click.argument("url", callback=_url)
@click.option("--payload", required=True, callback=_json, metavar="JSON", help="A body that try accepts, or @FILE.")
@click.option("--kind", type=click.Choice(["tcc", "saga"]), default="tcc", show_default=True)
@click.option("--probe", callback=_url, metavar="URL", help="Its GET shows the state that the payload changes.")
@click.option("--ignore", multiple=True, metavar="FIELD", help="A field of the probe that may change. Repeatable.")
@click.option("--confirm", is_flag=True, help="Also run the cases that confirm. Their effects stay.")
@click.option("--other-payload", callback=_json, metavar="JSON", help="A second valid body, for a changed repeat.")
@click.option("--header", "headers", multiple=True, callback=_headers, metavar="'NAME: VALUE'", help="Repeatable.")
@click.option("--ca-file", envvar="TCC_CA_FILE", callback=_ca_file, metavar="FILE", help="PEM certificates to trust.")
@click.option("--rounds", type=click.IntRange(1, 1000), default=ROUNDS, show_default=True, help="Runs of each race.")
@click.option("--timeout", type=click.FloatRange(0.1, 3600), default=10, show_default=True, help="Seconds a call.")
@click.option("--junit", type=click.File("wb", lazy=False), metavar="FILE", help="Also write JUnit XML.")
def check(
    probe: str | None,
    ignore: Sequence[str],
    confirm: bool,
    other_payload: bytes | None,
    rounds: int,
    junit: BinaryIO | None,
    **target_options: Any,
) -> None:
    """Test the live participant at URL against the barrier's rules.

    The calls have real effects: use a test instance that has no other traffic. They are signed if TCC_SECRET is set.
    Exits 0 if it passes, 1 on a fault, and 2 if it cannot be checked.
    """
    target = Target(secret=os.environ.get("TCC_SECRET"), **target_options)
    if ignore and not probe:
        raise click.UsageError("--ignore needs --probe")
    if other_payload and exact_json.loads(other_payload) == exact_json.loads(target.payload):
        raise click.UsageError("--other-payload must differ from --payload")
    console = Console(highlight=False, markup=False, emoji=False)
    console.print(f"Checking {target.url}", style="bold", soft_wrap=True)
    console.print(_warning(target, confirm), style="yellow")
    findings = []
    with closing(target), console.status("") as status:
        for finding in tcc.check.check(
            target,
            probe=Probe(probe, ignore) if probe else None,
            confirm=confirm,
            other_payload=other_payload,
            rounds=rounds,
        ):
            findings.append(finding)
            status.update(Text(finding.case))
    if junit:
        junit.write(junit_xml(target.url, findings))
    _report(console, findings, probed=probe is not None)
    statuses = {finding.status for finding in findings}
    raise SystemExit(1 if Status.FAULT in statuses else 2 if Status.UNCHECKED in statuses else 0)


def _warning(target: Target, confirm: bool) -> str:
    if target.kind == "saga":
        return "These calls have real effects: each action is run and then compensated."
    if confirm:
        return "These calls have real effects: the payload is confirmed up to 7 times, for good."
    return "These calls have real effects: holds are made and then cancelled."


def _report(console: Console, findings: Sequence[Finding], probed: bool) -> None:
    table = Table("Case", "Result", box=box.SIMPLE_HEAD)
    for finding in findings:
        result = {Status.FAULT: f"FAULT: {finding.fault}", Status.SKIPPED: f"skipped: {finding.detail}"}
        table.add_row(finding.case, Text(result.get(finding.status, finding.status), _STYLES[finding.status]))
    console.print(table)
    if faults := [finding for finding in findings if finding.status is Status.FAULT]:
        console.print(_fault_table(faults))
    for finding in findings:
        if finding.status is Status.UNCHECKED:
            console.print(f"Cannot check: {finding.detail}.", style="yellow", soft_wrap=True)
        for id in finding.uncancelled:
            console.print(f"Transaction {id} could not be undone: release it by hand.", style="yellow", soft_wrap=True)
    counts = Counter(finding.status for finding in findings)
    if counts[Status.PASSED] and not probed:
        console.print("Only replies were checked. Add --probe to catch double effects and leaked holds.")
    console.print(
        f"{counts[Status.PASSED]} passed, {counts[Status.FAULT]} failed, {counts[Status.SKIPPED]} skipped"
        + (", and the check is incomplete." if counts[Status.UNCHECKED] else "."),
        style="bold red" if faults else "bold yellow" if counts[Status.UNCHECKED] else "bold green",
    )


def _fault_table(faults: Sequence[Finding]) -> Table:
    table = Table("Fault", "What showed it, and the fix", box=box.ROUNDED, show_lines=True)
    table.columns[0].no_wrap = True
    for finding in faults:
        details = Table.grid(padding=(0, 2))
        details.add_column(style="dim", no_wrap=True)
        details.add_column(overflow="fold")
        details.add_row("Case", finding.case)
        details.add_row("Id", finding.transaction_id)
        details.add_row("Calls", "\n".join(_folded(finding.calls)))
        details.add_row("Wrong", Text(finding.detail, "red"))
        details.add_row("Fix", finding.fix)
        table.add_row(Text(str(finding.fault), "bold red"), details)
    return table


def _folded(calls: Sequence[str]) -> list[str]:
    runs = [(call, len(list(same))) for call, same in groupby(calls)]
    return [call if count == 1 else f"{count} x {call}" for call, count in runs]
