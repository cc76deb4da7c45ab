"""`mortise serve`: all the services on one machine."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from mortise_cli import flags
from mortise_cli.commands.gateway import http_flags, tool_format
from mortise_cli.commands.worker import model_flags
from mortise_cli.flags import flag, needs_extra
from mortise_common.logs import configure_logging


@click.command()
@click.argument("model", required=False, envvar="MORTISE_MODEL")
@flag("--config", type=click.Path(path_type=Path), help="A YAML file of ModelDeployments, to serve instead of MODEL.")
@flag("--name", help="What /v1/models calls MODEL. Any name in a request reaches it.")
@tool_format
@http_flags
@flags.redis_url
@model_flags
@flags.drain_seconds
@flags.log_level
def serve(
    model: str | None,
    config: Path | None,
    name: str | None,
    tool_format: str | None,
    host: str,
    port: int,
    api_key: str | None,
    hold_seconds: float,
    hold_requests: int,
    redis_url: str | None,
    drain_seconds: float,
    log_level: str,
    **model_settings: Any,
) -> None:
    """Serve MODEL, a hub id or a folder, with a gateway, a compiler and a worker on this machine."""
    if bool(model) == bool(config):
        raise click.UsageError("Give either MODEL or --config.")
    if config and (name or tool_format):
        raise click.UsageError("With --config, each manifest has its own name and toolFormat.")
    configure_logging("gateway", log_level)
    with needs_extra("all"):
        from mortise_cli.embedded import manifests
        from mortise_cli.embedded.supervisor import Embedded, supervise
        from mortise_common.lifecycle import run_service
        from mortise_gateway.routing.pool import Hold

    models = manifests.read(config) if config else [manifests.for_model(model or "", name, tool_format)]
    given = {key: value for key, value in model_settings.items() if value not in (None, "auto")}
    variables = given | {"redis_url": redis_url or "", "log_level": log_level}
    embedded = Embedded(
        models=models,
        any_name=not config,
        host=host,
        port=port,
        api_key=api_key,
        hold=Hold(hold_seconds, hold_requests),
        drain_seconds=drain_seconds,
        variables={f"MORTISE_{key.upper()}": str(value) for key, value in variables.items()},
    )
    run_service(partial(supervise, embedded=embedded))
