"""`tcc export`."""

from typing import Any

import click

from coordinator.cli import remote
from coordinator.cli.remote import connected
from coordinator.cli.selection import filtered, pages
from tcc.client import Client

PAGE_SIZE = 500


@click.command()
@connected
@filtered
def export(client: Client, filters: dict[str, Any], as_json: bool) -> None:
    """Print each matching transaction as one line of JSON, newest first, with its payloads and results."""
    damaged: list[str] = []
    for page in pages(client, "/v1/export", filters, lambda: PAGE_SIZE):
        damaged += page["damaged"]
        for transaction in page["transactions"]:
            remote.print_json(transaction)
    if damaged:
        raise remote.Failure(f"{len(damaged)} cannot be read: {', '.join(damaged[:10])}", remote.REFUSED)
