"""`tcc machines`: validate, publish, list, run and draw state machines."""

import time
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import quote

import click
import msgspec

from coordinator.cli.remote import REFUSED, connected, print_json, printable, report
from coordinator.cli.tables import print_table
from coordinator.modes.machine import drawing, loading, validation
from coordinator.modes.machine.definition import Machine
from coordinator.modes.machine.faults import InvalidMachine
from coordinator.modes.machine.review import review
from tcc import AlreadyRan, Client, exact_json

UNDECIDED = 5  # An exit code, after those of `remote`.


class _File(NamedTuple):
    document: loading.Document
    machine: Machine
    services: dict[str, str]  # Those of the file itself, and those of the command line.


def _bindings(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if any(not all(value.partition("=")) for value in values):
        raise click.BadParameter("write NAME=ADDRESS, such as stock=http://stock:8000/stock")
    return dict(value.split("=", 1) for value in values)


_files = click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
_services = click.option(
    "--service", "-s", "services", multiple=True, metavar="NAME=ADDRESS", callback=_bindings, help="Bind a ServiceName."
)
_ignore_warnings = click.option("--ignore-warnings", is_flag=True, help="Go ahead in spite of warnings.")


@click.group()
def machines() -> None:
    """Validate, publish, run and draw state machines."""


@machines.command()
@_files
@_services
@_ignore_warnings
def validate(files: tuple[Path, ...], services: dict[str, str], ignore_warnings: bool) -> None:
    """Report every fault and warning. Needs no coordinator; checks bindings only if some are given."""
    for path, file in zip(files, _read(files, None, services or None, ignore_warnings), strict=True):
        click.echo(f"{path}: valid, {len(file.machine.states)} states")


@machines.command()
@_files
@_services
@click.option("--name", help="Publish one file under this name. [default: its Name, or the file's]")
@_ignore_warnings
@connected
def publish(
    client: Client,
    files: tuple[Path, ...],
    services: dict[str, str],
    name: str | None,
    ignore_warnings: bool,
    as_json: bool,
) -> None:
    """Publish each definition as a new version, sub-machines first. Running instances keep theirs."""
    by_name = {file.machine.name: file for file in _read(files, name, services, ignore_warnings)}
    if len(by_name) < len(files):
        raise click.ClickException("two of the files would be published under one name")
    try:
        order = list(TopologicalSorter({k: f.machine.sub_machines() for k, f in by_name.items()}).static_order())
    except CycleError as error:
        raise click.ClickException(f"the machines call each other: {' → '.join(error.args[1])}") from None
    for key in filter(by_name.__contains__, order):
        file = by_name[key]
        body = {"definition": file.document, "services": file.services, "ignore_warnings": ignore_warnings}
        published = client.request("PUT", f"/v1/machines/{quote(key)}", body)
        report(published, as_json, f"published {key} version {published['version']}")


@machines.command("list")
@connected
def list_(client: Client, as_json: bool) -> None:
    """List the published machines, each at its latest version."""
    listing = client.request("GET", "/v1/machines")
    if as_json:
        print_json(listing)
    else:
        rows = [(one["name"], one["version"], one["published_at"], one["comment"]) for one in listing["machines"]]
        print_table(("name", "version", "published", "comment"), rows)


@machines.command()
@click.argument("name")
@click.option("--input", "text", metavar="JSON", help="The start parameters.")
@click.option("--input-file", type=click.File("rb"), help="The same from a JSON or YAML file; - is standard input.")
@click.option("--id", help="The transaction's id, which is its business key. A repeat joins the first run.")
@click.option("--version", type=click.IntRange(1), help="The published version to run. Default: the latest.")
@click.option("--wait", type=click.FloatRange(0), default=30, show_default=True, help="Seconds to wait for the end.")
@connected
def run(
    client: Client,
    name: str,
    text: str | None,
    input_file: BinaryIO | None,
    id: str | None,
    version: int | None,
    wait: float,
    as_json: bool,
) -> None:
    """Run a published machine and print its transaction. Exits with 1 if it aborts, and 5 if --wait runs out."""
    if text is not None and input_file is not None:
        raise click.UsageError("give --input or --input-file, not both")
    try:
        input = loading.read(input_file.read() if input_file else text or "{}")
    except ValueError as error:
        raise click.ClickException(f"input: {error}") from None
    transaction = client.get(client.submit(mode="machine", machine=name, input=input, id=id, version=version).id)
    deadline = time.monotonic() + wait
    # A stuck abort ends only when a person acts, and that person is the one waiting here.
    while not (transaction.finished or (transaction.aborted and transaction.stuck)) and time.monotonic() < deadline:
        transaction = client.wait(transaction.id, min(1, deadline - time.monotonic()))
    view = exact_json.dumps(transaction.raw)
    click.echo(view if as_json else msgspec.json.format(view))
    if transaction.already_ran:
        raise AlreadyRan(transaction)
    if transaction.aborted or (wait and not transaction.committed):
        raise SystemExit(REFUSED if transaction.aborted else UNDECIDED)


@machines.command()
@click.argument("source", metavar="FILE|NAME")
@click.option("--version", type=click.IntRange(1), help="Of a published machine. [default: the latest]")
@connected
def graph(client: Client, source: str, version: int | None, as_json: bool) -> None:
    """Print a Mermaid flowchart. It shows a definition's file, or a published machine."""
    if Path(source).is_file():
        machine = _read((Path(source),), None, None, ignore_warnings=True)[0].machine
    elif not validation.is_machine_name(source) or source.endswith((".json", ".yaml", ".yml")):
        raise click.ClickException(f"there is no file {source}")
    else:
        found = client.request("GET", f"/v1/machines/{quote(source)}?version={version or ''}")
        machine = validation.compile_machine(source, found["definition"], {})
    if as_json:
        print_json({"start": machine.start, "states": list(machine.states), "edges": drawing.edges(machine)})
    else:
        click.echo(drawing.mermaid(machine))


def _read(
    paths: tuple[Path, ...], name: str | None, services: dict[str, str] | None, ignore_warnings: bool
) -> list[_File]:
    """Read the files and print their faults and warnings. Exits on a fault, or on a warning that is not ignored."""
    files, has_faults, has_warnings = [], False, False
    for path in paths:
        try:
            document = loading.load(path.read_bytes())
            bound = loading.take_services(document) | (services or {})
            to_check = None if services is None else bound
            machine, faults, warnings = review(name or str(document.get("Name") or path.stem), document, None, to_check)
            files.append(_File(document, machine, bound))
        except InvalidMachine as error:
            faults, warnings = error.faults, []
        for line in [*map(str, faults), *(f"warning: {warning}" for warning in warnings)]:
            click.echo(printable(f"{path}: {line}"), err=True)
        has_faults, has_warnings = has_faults or bool(faults), has_warnings or bool(warnings)
    if has_faults:
        raise SystemExit(1)
    if has_warnings and not ignore_warnings:
        raise click.ClickException("fix what the warnings describe, or continue with --ignore-warnings")
    return files
