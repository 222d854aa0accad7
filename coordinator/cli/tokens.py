"""`tcc tokens` and `tcc audit`."""

import time
from urllib.parse import quote, urlencode

import click

from coordinator.cli import remote, tables
from coordinator.identity import Role
from tcc.client import Client
from tcc.protocol import format_time


@click.group()
def tokens() -> None:
    """Make, list and revoke named tokens. It takes an admin's token."""


@tokens.command()
@remote.connected
@click.argument("name")
@click.option("--role", required=True, type=click.Choice([role.value for role in Role]))
@click.option("--team", help="The only team that it sees. Default: that of your token, or all teams.")
@click.option(
    "--allow-host", "hosts", metavar="HOST", multiple=True, help="A host that it may have called. Repeatable."
)
@click.option("--days", type=click.IntRange(1, 36_000), help="Days until it expires. Default: never.")
def create(
    client: Client, name: str, role: str, team: str | None, hosts: tuple[str, ...], days: int | None, as_json: bool
) -> None:
    """Make a token, and print it. It cannot be shown again."""
    expires_at = days and format_time(time.time() + days * 86400)
    wanted = {"name": name, "role": role, "team": team, "allow_hosts": list(hosts), "expires_at": expires_at}
    made = client.request("POST", "/v1/tokens", wanted)
    remote.report(made, as_json, made["token"])
    scope = f"the team {made['team']}" if made["team"] else "all teams"
    click.echo(f"Made {name}, {role} of {scope}. The token cannot be shown again.", err=True)


@tokens.command("list")
@remote.connected
def list_(client: Client, as_json: bool) -> None:
    """List the named tokens."""
    listing = client.request("GET", "/v1/tokens")
    rows = [
        (
            one["name"],
            one["role"],
            one["team"] or "(all)",
            ", ".join(one["allow_hosts"]) or "(all)",
            "expired" if one["expired"] else one["expires_at"] or "never",
            one["created_by"],
        )
        for one in listing["tokens"]
    ]
    if as_json or not rows:
        remote.report(listing, as_json, "There are no named tokens. Make one with `tcc tokens create`.")
    else:
        tables.print_table(("name", "role", "team", "hosts", "expires", "made by"), rows)


@tokens.command()
@remote.connected
@click.argument("name")
def revoke(client: Client, name: str, as_json: bool) -> None:
    """Revoke a token. Transactions that it started go on."""
    revoked = client.request("DELETE", f"/v1/tokens/{quote(name, safe='')}")
    remote.report(revoked, as_json, f"Revoked {name}. Every coordinator refuses it within two seconds.")


@click.command()
@remote.connected
@click.option("--by", metavar="NAME", help="Only what this token or person did.")
@click.option("--limit", type=click.IntRange(1, 100_000), default=50, show_default=True)
def audit(client: Client, by: str | None, limit: int, as_json: bool) -> None:
    """Show who paused, published, or made and revoked tokens. `tcc show` has each transaction's own entries."""
    trail = client.request("GET", f"/v1/audit?{urlencode({'by': by or '', 'limit': limit})}")
    headings = ("at", "by", "action", "subject", "note", "team")
    if as_json or not trail["audit"]:
        remote.report(trail, as_json, "Nothing is recorded.")
    else:
        tables.print_table(headings, ([entry[key] for key in headings] for entry in trail["audit"]))
