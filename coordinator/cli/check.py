"""`tcc check`: the options and the exit status."""

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import click
import requests
from rich.console import Console
from rich.text import Text

import tcc.check
from coordinator.cli.check_report import print_report
from coordinator.transports.guard import is_loopback
from tcc import exact_json
from tcc.check import Finding, Probe, Status, Target, junit_xml
from tcc.check.runner import ROUNDS
from tcc.client.base import checked_ca_file
from tcc.environment import read_secret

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
@click.option("--other-payload", callback=_json, metavar="JSON", help="A second valid body, to test a changed payload.")
@click.option("--refused-payload", callback=_json, metavar="JSON", help="A body that the try handler refuses.")
@click.option("--allow-partial", is_flag=True, help="Pass even if lost updates or outside writes cannot be looked for.")
@click.option("--test-instance", is_flag=True, help="Allow a URL on another machine, which has no real data.")
@click.option("--header", "headers", multiple=True, callback=_headers, metavar="'NAME: VALUE'", help="Repeatable.")
@click.option("--ca-file", envvar="TCC_CA_FILE", callback=_ca_file, metavar="FILE", help="PEM certificates to trust.")
@click.option("--rounds", type=click.IntRange(1, 1000), default=ROUNDS, show_default=True, help="Runs of each race.")
@click.option("--timeout", type=click.FloatRange(0.1, 3600), default=10, show_default=True, help="Seconds per call.")
@click.option("--junit", type=click.File("wb", lazy=False), metavar="FILE", help="Also write JUnit XML.")
def check(
    probe: str | None,
    ignore: Sequence[str],
    confirm: bool,
    other_payload: bytes | None,
    refused_payload: bytes | None,
    allow_partial: bool,
    test_instance: bool,
    rounds: int,
    junit: BinaryIO | None,
    **target_options: Any,
) -> None:
    """Test the live participant at URL against the barrier's rules.

    The calls have real effects: use a test instance that has no other traffic. They are signed if TCC_SECRET is set.
    Exits 0 if it passes, 1 on a fault, and 2 if the check is incomplete, as it is without --probe.
    """
    try:
        secret = read_secret("TCC_SECRET")
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    target = Target(secret=secret, **target_options)
    if not test_instance and not is_loopback(urlsplit(target.url).hostname or ""):
        raise click.UsageError(
            "the URL is not on loopback, and these calls have real effects: they can leave wrong balances in a faulty"
            " participant. If it has no real data, add --test-instance"
        )
    if (ignore or refused_payload) and not probe:
        raise click.UsageError(f"{'--ignore' if ignore else '--refused-payload'} needs --probe")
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
            refused_payload=refused_payload,
            rounds=rounds,
        ):
            findings.append(finding)
            status.update(Text(finding.case))
    if junit:
        junit.write(junit_xml(target.url, findings, allow_partial))
    print_report(console, findings, allow_partial)
    raise SystemExit(_exit_status(findings, allow_partial))


def _exit_status(findings: Sequence[Finding], allow_partial: bool) -> int:
    statuses = {finding.status for finding in findings}
    if Status.FAULT in statuses:
        return 1
    is_partial = Status.NOT_LOOKED_FOR in statuses and not allow_partial
    return 2 if is_partial or Status.UNCHECKED in statuses or any(finding.uncancelled for finding in findings) else 0


def _warning(target: Target, confirm: bool) -> str:
    if target.kind == "saga":
        return "These calls have real effects: each action is run and then compensated."
    if confirm:
        return "These calls have real effects: the payload is confirmed up to 18 times, permanently."
    return "These calls have real effects: holds are made and then cancelled."
