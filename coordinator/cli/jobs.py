"""`tcc jobs`."""

import click

from coordinator.cli import remote, tables
from tcc.client import Client


@click.command()
@remote.connected
def jobs(client: Client, as_json: bool) -> None:
    """Show each periodic job with its schedule, last run, result and next run."""
    reply = client.request("GET", "/v1/jobs")
    if as_json:
        remote.print_json(reply)
        return
    rows = []
    for job in reply["jobs"]:
        last, following = ((job[key] or "")[:19].replace("T", " ") for key in ("last_run_at", "next_run_at"))
        rows.append((job["name"], job["schedule"], job["runs_on"], job["state"], last, following, job["result"]))
    tables.print_table(("job", "schedule", "runs on", "state", "last run (UTC)", "next run (UTC)", "result"), rows)
