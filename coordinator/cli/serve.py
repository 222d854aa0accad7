"""`tcc serve` and `tcc worker`."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from coordinator.settings import Settings, load_settings
from tcc.errors import TCCError

_API_SETTINGS = {"host", "port", "workers", "token", "read_token", "allow_anyone", "tls_cert", "tls_key"}
_API_SETTINGS |= {"second_token", "sso_secret", "sso_groups"}


def _settings_as_options(left_out: set[str]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for setting in reversed(fields(Settings)):
            if setting.name not in left_out | {"no_token"}:
                default = f"  [default: {setting.default}]" if setting.default else ""
                option = f"--{setting.name.replace('_', '-')}"
                if not setting.repr:
                    command = click.option(f"{option}-file", metavar="FILE", help="The same, from a file.")(command)
                command = click.option(option, metavar="VALUE", help=setting.metadata["description"] + default)(command)
        return click.option("--config", metavar="FILE", help="A TOML file of settings.")(command)

    return decorate


@click.command()
@_settings_as_options(left_out=set())
def serve(**options: Any) -> None:
    """Run the coordinator: API, console and retry jobs. Each option is also a TCC_* variable."""
    _run("serve", options)


@click.command()
@_settings_as_options(left_out=_API_SETTINGS)
@click.option("--once", is_flag=True, help="Do what is due, and exit: with status 1 if a job fails.")
def worker(once: bool, **options: Any) -> None:
    """Run the retry jobs alone, with no API. Each option is also a TCC_* variable."""
    outcomes = _run("work_once" if once else "work", options) or {}
    for name, outcome in outcomes.items():
        click.echo(f"{name}: {'failed: ' if outcome.has_failed else ''}{outcome.text}")
    if any(outcome.has_failed for outcome in outcomes.values()):
        raise SystemExit(1)


def _run(entry: str, options: dict[str, Any]) -> Any:
    try:
        settings = load_settings(**options)
        from coordinator.service import participant_settings
        from coordinator.web import server

        participant_settings.read(settings)  # Here a fault stops the start; a worker would be started again.
        return getattr(server, entry)(settings)
    except TCCError as error:
        raise click.ClickException(str(error)) from None
