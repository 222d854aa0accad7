"""The options that choose transactions, and the reading of what they match."""

import functools
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlencode

import click

from coordinator.cli.remote import Command
from coordinator.core.transitions import State
from coordinator.core.waiting import AWAITED
from coordinator.modes import MODE_NAMES
from tcc.client import Client

_AGO = re.compile(r"([0-9]{1,5})([smhd])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _moment(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    if ago := _AGO.fullmatch(text):
        return (datetime.now(UTC) - timedelta(seconds=int(ago[1]) * _UNIT_SECONDS[ago[2]])).isoformat()
    try:
        return datetime.fromisoformat(text).isoformat()
    except ValueError:
        raise click.BadParameter("give a time in UTC, like 2030-01-31T03:00, or an age, like 15m, 2h or 7d") from None


_OPTIONS = {
    "until": click.option("--until", metavar="TIME", callback=_moment, help="Started before this."),
    "since": click.option("--since", metavar="TIME", callback=_moment, help="Started since: 2030-01-31T03:00, or 2h."),
    "cause": click.option("--cause", metavar="TEXT", help="Stuck for this cause, as `tcc list` shows it."),
    "participant": click.option(
        "--participant", metavar="HOST[:PORT]", help="Involving it; with --stuck, stuck on it."
    ),
    "waiting": click.option("--waiting", type=click.Choice(AWAITED), help="Waiting for this."),
    "label": click.option("--label", metavar="KEY:VALUE", multiple=True, help="With this label. May be repeated."),
    "version": click.option("--version", type=click.IntRange(1), help="Of this version of --name."),
    "name": click.option("--name", metavar="NAME", help="Runs of this saga or machine."),
    "mode": click.option("--mode", type=click.Choice(MODE_NAMES)),
    "state": click.option("--state", type=click.Choice([state.value for state in State])),
    "stuck": click.option("--stuck/--not-stuck", default=None, help="Those that need an operator, or the others."),
}


def filtered(command: Command) -> Command:
    """Adds the filter options, which the command gets together as `filters`."""

    @functools.wraps(command)
    def run(*arguments: Any, **options: Any) -> None:
        filters = {name: value for name in _OPTIONS if (value := options.pop(name)) not in (None, ())}
        if empty := [name for name, value in filters.items() if value == ""]:  # An unset variable must not mean "all".
            raise click.UsageError(f"--{empty[0]} is empty")
        command(*arguments, filters=filters, **options)

    for option in _OPTIONS.values():
        run = option(run)
    return run


def pages(client: Client, path: str, filters: dict[str, Any], limit: Callable[[], int]) -> Iterator[Any]:
    """Reads a list page by page. `limit` gives the size of the next page."""
    query = dict(filters)
    while query.get("cursor", "") is not None:
        page = client.request("GET", f"{path}?{urlencode(query | {'limit': limit()}, doseq=True)}")
        yield page
        query["cursor"] = page["next"]
