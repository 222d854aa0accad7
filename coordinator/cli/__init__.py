"""The `tcc` command. Each subcommand is imported only when it runs, so that `tcc --help` is quick."""

from importlib import import_module

import click

# name: (module and attribute, summary)
_COMMANDS = {
    "serve": ("serve:serve", "Run the coordinator: API, console and retry jobs."),
    "worker": ("serve:worker", "Run the retry jobs alone, with no API."),
    "jobs": ("jobs:jobs", "Show the periodic jobs and their last runs."),
    "migrate": ("migrate:migrate", "Create or upgrade the store's tables, and exit."),
    "new": ("new:new", "Scaffold a participant service."),
    "demo": ("demo:demo", "Watch orders commit, abort and survive crashes."),
    "check": ("check:check", "Test a live participant against the barrier's rules."),
    "list": ("transactions:list_", "List transactions."),
    "show": ("transactions:show", "Show one transaction and its calls."),
    "export": ("export:export", "Print whole transactions as JSON lines."),
    "retry": ("transactions:retry", "Retry now, optionally at a repaired address."),
    "abort": ("transactions:abort", "Abort an undecided transaction."),
    "resolve": ("transactions:resolve", "Record that a branch was settled by hand."),
    "complete": ("transactions:complete", "End a waiting step with its result or a refusal."),
    "signal": ("signals:signal", "Send a signal to a saga or a machine."),
    "link": ("signals:link", "Make a link that sends one signal or completes one step."),
    "versions": ("signals:versions", "List the versions that still have runs."),
    "undo": ("transactions:undo", "Compensate a committed saga."),
    "erase": ("transactions:erase", "Remove the data of finished transactions."),
    "reconcile": ("reconcile:reconcile", "Compare the store with the participants' barriers."),
    "pause": ("participants:pause", "Pause all calls to a participant."),
    "resume": ("participants:resume", "Resume calls to a participant."),
    "machines": ("machines:machines", "Validate, publish, run and draw state machines."),
    "tokens": ("tokens:tokens", "Make, list and revoke named tokens."),
    "audit": ("tokens:audit", "Show who paused, published, or changed tokens."),
    "relay": ("relay:relay", "Deliver the messages in a service's outbox."),
    "events": ("events:events", "List and replay failed messages."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, attribute = _COMMANDS[cmd_name][0].split(":")
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tcc-toolkit")
def main() -> None:
    """Keep data consistent across services, with try-confirm-cancel transactions and sagas."""
    _require_one_version()


def _require_one_version() -> None:
    """Both distributions hold the `tcc` package, so the one that was installed last has overwritten the other's."""
    from importlib.metadata import distributions, version

    for slim in distributions(name="tcc-toolkit-slim"):
        if slim.version != (full := version("tcc-toolkit")):
            raise click.ClickException(
                f"tcc-toolkit {full} and tcc-toolkit-slim {slim.version} share files; install one version of both"
            )
