"""The entry point: finds the subcommand, and turns a failure to start into one line."""

import sys
from importlib import import_module

import click

from mortise_common.errors import StartupError

# Each is the function of that name in the module of that name.
COMMANDS = (
    "serve",
    "inspect",
    "fetch",
    "ask",
    "check",
    "schema",
    "gateway",
    "compiler",
    "worker",
    "sidecar",
    "operator",
)


class _LazyGroup(click.Group):
    """Imports only the command that runs, so that a client command never pays for a service's imports."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For a name that is none of them, click looks among all for the likely one.
        for name in [cmd_name] if cmd_name in COMMANDS else COMMANDS:
            self.add_command(getattr(import_module(f"mortise_cli.commands.{name}"), name))
        return self.commands.get(cmd_name)


@click.group(cls=_LazyGroup, context_settings={"max_content_width": 120, "help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mortise-serve", prog_name="mortise")
def mortise() -> None:
    """An OpenAI-compatible server whose tool calls and structured output always fit their schema."""


def main() -> None:
    try:
        mortise(prog_name="mortise")
    except StartupError as error:
        if str(error):
            click.echo(f"mortise: {error}", err=True)
        sys.exit(error.exit_status)
