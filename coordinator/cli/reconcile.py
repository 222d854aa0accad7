"""`tcc reconcile`."""

import time
from collections import Counter
from datetime import datetime, timedelta
from typing import Any

import click

from coordinator.cli import remote
from tcc.client import Client

LEFT = 7  # The exit code when something is still open.
_STATUSES = {
    "settled": "settled",
    "settling": "being settled",
    "provable": "that --apply would settle",
    "person": "left to a person",
    "foreign": "of other coordinators",
}


@click.command()
@remote.connected
@click.argument("urls", metavar="URL...", nargs=-1, required=True)
@click.option("--apply", is_flag=True, help="Settle what the evidence proves.")
@click.option(
    "--no-others",
    is_flag=True,
    help="Vouch that these are all the participants, and that no coordinator runs on a copy of the store.",
)
def reconcile(client: Client, urls: tuple[str, ...], apply: bool, no_others: bool, as_json: bool) -> None:
    """Compare the store with the barriers of the participants at these base URLs.

    Lists holds that no transaction will end, outcomes that differ, and holds that a participant has lost. It changes
    nothing without --apply, and exits with 7 if anything is left to do. With --json each finding is one line.
    """
    request: dict[str, Any] = {"urls": urls, "apply": apply, "no_others": no_others}
    counts = Counter[str]()
    while True:
        page = client.request("POST", "/v1/reconcile", request)
        counts.update(rows=page["rows"], transactions=page["transactions"])
        for finding in page["findings"]:
            counts[finding["status"]] += 1
            remote.report(finding, as_json, _describe(finding))
        if page["next"] is None:
            break
        request["cursor"] = page["next"]
    found = ", ".join(f"{counts[status]:,} {words}" for status, words in _STATUSES.items() if counts[status])
    read = f"Compared {counts['rows']:,} barrier rows and {counts['transactions']:,} transactions"
    click.echo(f"{read}: {found or 'the books agree'}.", err=as_json)
    if counts["person"] or counts["provable"]:
        raise SystemExit(LEFT)


def _describe(finding: dict[str, Any]) -> str:
    age = timedelta(seconds=max(round(time.time() - datetime.fromisoformat(finding["started_at"]).timestamp()), 0))
    action, status = finding["action"], finding["status"]
    outcome = f"--apply would {action} it" if status == "provable" else _STATUSES[status]
    if finding["settled_by"]:
        outcome += f": {action}, by {finding['settled_by']}"
    lines = [
        f"{finding['transaction_id']}  {finding['kind'].replace('_', ' ')}, age {age}, {outcome}",
        f"  {finding['reason']}",
        *(f"  {one['state']:<10} {one['branch']} at {one['participant']}" for one in finding["evidence"]),
    ]
    return "\n".join(map(remote.printable, lines)) + "\n"
