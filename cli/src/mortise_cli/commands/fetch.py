"""`mortise fetch`: downloads a model into the cache."""

from pathlib import Path

import click

from mortise_cli import flags
from mortise_cli.flags import flag, needs_extra


@click.command()
@click.argument("model", envvar="MORTISE_MODEL")
@flags.revision
@flag(
    "--link",
    type=click.Path(path_type=Path),
    help="Make this path lead to the model's folder. If it does already, nothing is downloaded.",
)
def fetch(model: str, revision: str | None, link: Path | None) -> None:
    """Download MODEL, a hub id or an s3:// URL, into the cache, and print its folder."""
    if link and link.is_dir():
        click.echo(link)
        return
    with needs_extra("sidecar"):
        from mortise_model import fetch as fetching

    folder = fetching.fetch(model, revision)
    if link:
        fetching.point(link, folder)
    click.echo(link or folder)
