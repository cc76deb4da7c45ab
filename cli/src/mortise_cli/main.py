"""The entry point: finds the subcommand, and turns a failure to start into one line."""

import sys

import click

from mortise_cli.commands.compiler import compiler
from mortise_cli.commands.gateway import gateway
from mortise_cli.commands.operator import operator
from mortise_cli.commands.serve import serve
from mortise_cli.commands.sidecar import sidecar
from mortise_cli.commands.worker import worker
from mortise_common.errors import StartupError


@click.group(
    commands=[serve, gateway, compiler, worker, sidecar, operator], context_settings={"max_content_width": 120}
)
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
