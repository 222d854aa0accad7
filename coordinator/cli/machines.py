"""`tcc machines`: validate, publish, list, run and draw state machines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote

import click
import msgspec

from coordinator.modes.machine import drawing, loading, validation
from coordinator.modes.machine.definition import Machine
from coordinator.modes.machine.faults import InvalidMachine
from tcc import Client, TCCError, exact_json
from tcc.protocol import NAME_RULE, is_name

_RETRY_SECONDS = 2
_EXIT_ABORTED, _EXIT_UNDECIDED = 1, 3


class _File(NamedTuple):
    document: loading.Document
    machine: Machine


def _bindings(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if any(not all(value.partition("=")) for value in values):
        raise click.BadParameter("write NAME=ADDRESS, such as stock=http://stock:8000/stock")
    return dict(value.split("=", 1) for value in values)


_files = click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
_services = click.option(
    "--service", "-s", "services", multiple=True, metavar="NAME=ADDRESS", callback=_bindings, help="Bind a ServiceName."
)


def _remote(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option("--token", help="The coordinator's token. [default: TCC_TOKEN]")(command)
    return click.option("--url", help="The coordinator. [default: TCC_URL, or http://127.0.0.1:8470]")(command)


@contextmanager
def _connect(url: str | None, token: str | None) -> Iterator[Client]:
    try:
        with Client(url, token, retry_for=_RETRY_SECONDS) as client:
            yield client
    except (TCCError, ValueError) as error:
        raise click.ClickException(str(error)) from None


@click.group()
def machines() -> None:
    """Validate, publish, run and draw state machines."""


@machines.command()
@_files
@_services
def validate(files: tuple[Path, ...], services: dict[str, str]) -> None:
    """Report every fault in the definitions. Needs no coordinator; checks bindings only if some are given."""
    for path, file in zip(files, _read(files, None, services or None), strict=True):
        click.echo(f"{path}: valid, {len(file.machine.states)} states")


@machines.command()
@_files
@_services
@click.option("--name", help="Publish one file under this name. [default: its Name, or the file's]")
@_remote
def publish(files: tuple[Path, ...], services: dict[str, str], name: str | None, url: str, token: str) -> None:
    """Publish each definition as a new version, sub-machines first. Running instances keep theirs."""
    by_name = {file.machine.name: file for file in _read(files, name, services)}
    if len(by_name) < len(files):
        raise click.ClickException("two of the files would be published under one name")
    for key in by_name:
        if not is_name(key):
            raise click.ClickException(f"the name {key!r} must be {NAME_RULE}; give one with --name")
    try:
        order = list(TopologicalSorter({k: f.machine.sub_machines() for k, f in by_name.items()}).static_order())
    except CycleError as error:
        raise click.ClickException(f"the machines call each other: {' → '.join(error.args[1])}") from None
    with _connect(url, token) as client:
        for key in filter(by_name.__contains__, order):
            body = {"definition": by_name[key].document, "services": services}
            click.echo(f"published {key} version {client.request('PUT', f'/v1/machines/{key}', body)['version']}")


@machines.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_remote
def list_(as_json: bool, url: str, token: str) -> None:
    """List the published machines, each at its latest version."""
    with _connect(url, token) as client:
        listing = client.request("GET", "/v1/machines")
    if as_json:
        _print_json(listing)
        return
    rows = [{"name": "NAME", "version": "VERSION", "published_at": "PUBLISHED", "comment": "COMMENT"}]
    rows += listing["machines"]
    width = max(len(row["name"]) for row in rows)
    for row in rows:
        comment = "".join(character if character.isprintable() else " " for character in row["comment"])
        click.echo(f"{row['name']:{width}}  {row['version']:<7}  {row['published_at']:24}  {comment}".rstrip())


@machines.command()
@click.argument("name")
@click.option("--input", "text", metavar="JSON", help="The start parameters.")
@click.option("--input-file", type=click.File("rb"), help="The same from a JSON or YAML file; - is standard input.")
@click.option("--id", help="The transaction's id, which is its business key. A repeat joins the first run.")
@click.option("--wait", type=click.FloatRange(0), default=30, show_default=True, help="Seconds to wait for the end.")
@_remote
def run(
    name: str, text: str | None, input_file: BinaryIO | None, id: str | None, wait: float, url: str, token: str
) -> None:
    """Run a published machine and print its transaction. Exits with 1 if it aborts, and 3 if --wait runs out."""
    if text is not None and input_file is not None:
        raise click.UsageError("give --input or --input-file, not both")
    try:
        input = loading.read(input_file.read() if input_file else text or "{}")
    except ValueError as error:
        raise click.ClickException(f"input: {error}") from None
    with _connect(url, token) as client:
        transaction = client.submit(mode="machine", machine=name, input=input, id=id)
        if wait and not transaction.finished:
            transaction = client.wait(transaction.id, wait)
    _print_json(transaction.raw)
    if transaction.aborted or (wait and not transaction.committed):
        raise SystemExit(_EXIT_ABORTED if transaction.aborted else _EXIT_UNDECIDED)


@machines.command()
@click.argument("source", metavar="FILE|NAME")
@click.option("--version", type=click.IntRange(1), help="Of a published machine. [default: the latest]")
@_remote
def graph(source: str, version: int | None, url: str, token: str) -> None:
    """Print a definition, or a published machine, as a Mermaid flowchart."""
    if Path(source).is_file():
        machine = _read((Path(source),), None, None)[0].machine
    elif not is_name(source) or source.endswith((".json", ".yaml", ".yml")):
        raise click.ClickException(f"there is no file {source}")
    else:
        with _connect(url, token) as client:
            found = client.request("GET", f"/v1/machines/{quote(source)}?version={version or ''}")
        machine = validation.compile_machine(source, found["definition"], {})
    click.echo(drawing.mermaid(machine))


def _read(paths: tuple[Path, ...], name: str | None, services: dict[str, str] | None) -> list[_File]:
    """Prints the faults of all the files, and stops if there are any."""
    files, complaints = [], []
    for path in paths:
        try:
            document = loading.load(path.read_bytes())
            machine, faults = validation.examine(name or str(document.get("Name") or path.stem), document, {})
            faults += validation.check_references(machine, None, services)
            files.append(_File(document, machine))
        except InvalidMachine as error:
            faults = error.faults
        complaints += [f"{path}: {fault}" for fault in faults]
    if complaints:
        click.echo("\n".join(complaints), err=True)
        raise SystemExit(1)
    return files


def _print_json(value: Any) -> None:
    click.echo(msgspec.json.format(exact_json.dumps(value)))
