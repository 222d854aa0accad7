"""`tcc list`, `show`, `retry`, `abort`, `resolve`, `complete`, `undo` and `erase`."""

from typing import Any

import click

from coordinator.cli import remote, tables
from coordinator.cli.bulk import BulkAction
from coordinator.cli.remote import Command, connected
from coordinator.cli.selection import filtered, pages
from tcc import exact_json
from tcc.client import Client, Transaction
from tcc.protocol import NAME_RULE, is_name

LARGEST_PAGE = 1000

_yes = click.option("--yes", "-y", is_flag=True, help="Do not ask before acting on all that a filter matches.")


def read_id(text: str) -> str:
    if not is_name(text):
        raise click.BadParameter(f"an id is {NAME_RULE}")
    return text


def _bulk(command: Command) -> Command:
    command = click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")(command)
    return connected(filtered(click.argument("ids", nargs=-1, type=read_id)(command)))


@click.command("list")
@connected
@filtered
@click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="0 lists all.")
def list_(client: Client, filters: dict[str, Any], limit: int, as_json: bool) -> None:
    """List transactions, newest first."""
    found: list[dict[str, Any]] = []

    def page_size() -> int:
        return min(limit - len(found), LARGEST_PAGE) if limit else LARGEST_PAGE

    for page in pages(client, "/v1/transactions", filters, page_size):
        found += page["transactions"]
        if 0 < limit <= len(found):
            break
    if as_json:
        remote.print_json({"transactions": found, "next": page["next"]})
    elif not found:
        click.echo("No transaction matches.", err=True)
    else:
        tables.print_list(found)
        if page["next"]:
            click.echo(f"These are the newest {limit}; --limit 0 lists all.", err=True)


@click.command()
@connected
@click.argument("id", type=read_id)
def show(client: Client, id: str, as_json: bool) -> None:
    """Show one transaction: its decision, branches, calls and audit trail."""
    view = client.request("GET", f"/v1/transactions/{id}")
    (remote.print_json if as_json else tables.print_transaction)(view)


@click.command()
@_bulk
@click.option("--replace-url", nargs=2, metavar="OLD NEW", help="Move addresses that start with OLD.")
@click.option("--header", multiple=True, metavar="'NAME: VALUE'", help="Set a header. With NAME alone, ask for it.")
@click.option("--branch", metavar="NAME", help="Repair only this branch.")
@click.option("--force", is_flag=True, help="Send the branch's call although it may have taken effect already.")
@click.option("--input", "input_", metavar="JSON", help="Replacement input for a machine under forward recovery.")
def retry(
    client: Client,
    replace_url: tuple[str, str] | None,
    header: tuple[str, ...],
    branch: str | None,
    input_: str | None,
    force: bool,
    **chosen: Any,
) -> None:
    """Retry now, optionally at a repaired address or with a repaired header.

    Choose transactions by their IDS, or by filters. --participant also limits a repair to the branches that call it.
    """
    filters = chosen["filters"]
    if force:
        if not branch or len(chosen["ids"]) != 1 or any((filters, replace_url, header, input_, chosen["dry_run"])):
            raise click.UsageError("--force takes one id and --branch, and no other option; make a repair first")
        report_change(client.retry(chosen["ids"][0], branch, force=True), f"{branch} is retried", chosen["as_json"])
        return
    participant = filters.pop("participant", None) if chosen["ids"] else filters.get("participant")
    if header and not (branch or participant):
        raise click.UsageError("--header needs --branch or --participant, so that no other service gets it")
    replacement_input = read_json(input_, "--input")
    BulkAction(client, "retry", **chosen).run(
        replace_url=replace_url and {"old": replace_url[0], "new": replace_url[1]},
        headers=dict(_header(text, chosen["dry_run"]) for text in header),
        branch=branch,
        participant=participant,
        input=replacement_input,
    )


@click.command()
@_bulk
@_yes
@click.option("--message", metavar="TEXT", help="The reason, which the caller sees.")
def abort(client: Client, yes: bool, message: str | None, **chosen: Any) -> None:
    """Abort undecided transactions. One that was decided as a commit is refused."""
    BulkAction(client, "abort", must_confirm=not yes, **chosen).run(message=message)


@click.command()
@_bulk
@_yes
@click.option("--branch", required=True, metavar="NAME")
@click.option("--note", required=True, metavar="TEXT", help="What was done, and by whom, for the audit trail.")
def resolve(client: Client, yes: bool, branch: str, note: str, **chosen: Any) -> None:
    """Record that a branch of a decided transaction was settled by hand. It is never called again."""
    BulkAction(client, "resolve", must_confirm=not yes, **chosen).run(branch=branch, note=note)


@click.command()
@connected
@click.argument("id", type=read_id)
@click.argument("step")
@click.option("--result", metavar="JSON", help="The step took effect, with this result. Default: null.")
@click.option("--refused", metavar="TEXT", help="The step did not take effect and never will, for this reason.")
def complete(client: Client, id: str, step: str, result: str | None, refused: str | None, as_json: bool) -> None:
    """End a step, task or try that is pending, in doubt or stuck. This cannot be reversed.

    Find out from the participant what happened first. Without --refused, the step counts as done.
    """
    if result is not None and refused is not None:
        raise click.UsageError("give --result or --refused, not both")
    if refused == "":
        raise click.UsageError("--refused is empty")
    transaction = client.complete(id, step, read_json(result, "--result"), refused=refused)
    report_change(transaction, f"{step} is {'refused' if refused else 'done'}", as_json)


@click.command()
@_bulk
@_yes
def undo(client: Client, yes: bool, **chosen: Any) -> None:
    """Compensate committed sagas or machines, each in a new, linked transaction."""
    BulkAction(client, "undo", must_confirm=not yes, **chosen).run()


@click.command()
@_bulk
@_yes
def erase(client: Client, yes: bool, **chosen: Any) -> None:
    """Remove the payloads, results, labels and texts of finished transactions. The outcome stays.

    An erased saga cannot be undone. Unfinished transactions are left as they are, and listed as refused.
    """
    BulkAction(client, "erase", must_confirm=not yes, **chosen).run()


def report_change(transaction: Transaction, change: str, as_json: bool) -> None:
    state = f"{transaction.state}, stuck" if transaction.stuck else transaction.state
    remote.report(transaction.raw, as_json, f"{change}, and {transaction.id} is {state}.")


def read_json(text: str | None, option: str) -> Any:
    try:
        return None if text is None else exact_json.loads(text.encode(errors="replace"))
    except exact_json.JSONError as error:
        raise click.BadParameter(str(error), param_hint=option) from None


def _header(text: str, dry_run: bool) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon and not dry_run:
        value = click.prompt(f"Value of {name}", hide_input=True, err=True)
    return name.strip(), value.strip()
