"""`mortise check`: the preflight of schemas, tool lists and grammars."""

import sys

import click

from mortise_cli.client import options, streams
from mortise_cli.client.errors import SOME_FAILED
from mortise_cli.client.options import Target, client_command


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--strict", is_flag=True, help="Also fail a keyword that only the validator holds, and not the mask.")
@options.model
@client_command
def check(target: Target, files: tuple[str, ...], strict: bool, model: str | None) -> None:
    """Check that schemas, tool lists and grammars compile.

    Each FILE is a schema or a list of tools in JSON or YAML, or a .lark, .gbnf or .ebnf grammar. No model runs. The
    exit status is 1 if any file fails.
    """
    from mortise_cli.client.checks import Checker
    from mortise_cli.client.retries import Retries

    checker = Checker(target.connect(), Retries(target.patience(), streams.say), model, strict=strict)
    if [name for name in files if not checker.passes(name)]:
        sys.exit(SOME_FAILED)
