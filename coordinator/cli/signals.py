"""`tcc signal`, `link` and `versions`."""

import click

from coordinator.cli import remote, tables
from coordinator.cli.remote import connected
from coordinator.cli.transactions import read_id, read_json, report_change
from tcc.client import Client


@click.command()
@connected
@click.argument("id", type=read_id)
@click.argument("name")
@click.option("--data", metavar="JSON", help="What the step that waits gets. Default: null.")
@click.option("--refused", metavar="TEXT", help="Fail the step that waits, for this reason.")
@click.option("--signal-id", metavar="ID", help="Makes it a new signal, for a machine that waits for it again.")
def signal(
    client: Client, id: str, name: str, data: str | None, refused: str | None, signal_id: str | None, as_json: bool
) -> None:
    """Send a signal to a saga or a machine. It is kept if its step has not begun, and a repeat does no harm."""
    if data is not None and refused is not None:
        raise click.UsageError("give --data or --refused, not both")
    transaction = client.signal(id, name, read_json(data, "--data"), refused=refused, signal_id=signal_id)
    report_change(transaction, f"signal {name} is stored", as_json)


@click.command()
@connected
@click.argument("id", type=read_id)
@click.option("--signal", metavar="NAME", help="The link sends this signal.")
@click.option("--step", metavar="NAME", help="The link completes this step.")
def link(client: Client, id: str, signal: str | None, step: str | None, as_json: bool) -> None:
    """Print a URL at which a POST with no token sends one signal, or completes one step."""
    url = client.link(id, signal=signal, step=step)
    remote.report({"url": url}, as_json, url)


@click.command()
@connected
@click.option("--retire", metavar="NAME@VERSION", multiple=True, help="Exit with 1 if this version still has runs.")
def versions(client: Client, retire: tuple[str, ...], as_json: bool) -> None:
    """List the versions of sagas and machines that have unfinished runs. Ask before a deploy drops one."""
    retired = [_version(text) for text in retire]
    counts = client.versions()
    found = [{"name": name, "version": version, "unfinished": runs} for (name, version), runs in counts.items()]
    if as_json:
        remote.print_json({"versions": found})
    elif found:
        tables.print_table(["NAME", "VERSION", "UNFINISHED"], [list(map(str, one.values())) for one in found])
    else:
        click.echo("No named saga and no machine has unfinished runs.", err=True)
    if in_use := [f"{name}@{version}" for name, version in retired if (name, version) in counts]:
        raise remote.Failure(f"still in use: {', '.join(in_use)}", remote.REFUSED)


def _version(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("@")
    if not (name and number.isdecimal()):
        raise click.BadParameter("give a name and a version, like order@1", param_hint="--retire")
    return name, int(number)
