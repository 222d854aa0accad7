"""`tcc relay`."""

import logging

import click

from coordinator.cli.events import database_option, service_database
from tcc.client import Client
from tcc.errors import TCCError
from tcc.events import Relay, run


@click.command()
@database_option
@click.option("--broker", envvar="TCC_BROKER", metavar="URL", help="Default: TCC_BROKER, else sqlite:///tcc-broker.db.")
@click.option("--url", envvar="TCC_URL", metavar="URL", help="The coordinator, for submitted transactions.")
@click.option("--ca-file", metavar="FILE", help="PEM certificates to trust for --url. Default: TCC_CA_FILE.")
def relay(database: str, broker: str | None, url: str | None, ca_file: str | None) -> None:
    """Deliver the messages in a service's outbox, until stopped. Several relays may run."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    with service_database(database) as engine:
        try:
            worker = Relay(engine, broker=broker, coordinator=Client(url, retry_for=0, ca_file=ca_file))
        except (TCCError, ValueError) as error:
            raise click.ClickException(str(error)) from None
        click.echo(f"Relaying the outbox of {engine.url.database}", err=True)
        run(worker)
