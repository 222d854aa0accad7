"""`tcc migrate`."""

from typing import Any

import click

from coordinator.settings import Settings, load_settings
from coordinator.store.opening import location_of, open_store
from tcc.errors import TCCError


@click.command()
@click.option("--config", metavar="FILE", help="A TOML file of settings.")
@click.option("--database", metavar="URL", help="The store. Default: TCC_DATABASE, or the one in the file of settings.")
@click.option("--allow-lost-commits", metavar="VALUE", help="Accept a server that does not flush its commits.")
def migrate(**options: Any) -> None:
    """Create or upgrade the store's tables, and exit. It runs no transaction, and is safe to repeat."""
    try:
        given = load_settings(**options)
        # The other settings are left out, so that the store does not come to expect them of the servers.
        bare = Settings(database=given.database, allow_lost_commits=given.allow_lost_commits)
        open_store(bare, needs_key=False).close()
    except TCCError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"The store at {location_of(given.database)} is up to date.")
