"""`mortise serve`: all the services on one machine."""

import dataclasses
import os
from functools import partial
from pathlib import Path
from typing import Any

import click

from mortise_cli import flags
from mortise_cli.commands.gateway import http_flags, tool_format
from mortise_cli.commands.sidecar import checked_url
from mortise_cli.commands.worker import model_flags
from mortise_cli.flags import flag, needs_extra

_USUAL_KEY_VARIABLE = "UPSTREAM_API_KEY"
_NATIVE_ONLY = {"instruction_set", "quantization"}


def _adapters(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> list[dict[str, str]]:
    pairs = [value.partition("=")[::2] for value in values]
    if not all(name and source for name, source in pairs):
        raise click.BadParameter("write it as NAME=PATH, where PATH is a folder, a hub id or an s3:// URL.")
    return [{"name": name, "source": source} for name, source in pairs]


@click.command()
@click.argument("model", required=False, envvar="MORTISE_MODEL")
@flag("--config", type=click.Path(path_type=Path), help="A YAML file of ModelDeployments, to serve instead of MODEL.")
@flag("--name", help="What /v1/models calls MODEL. Any name in a request reaches it.")
@flag(
    "--adapter",
    "adapters",
    multiple=True,
    metavar="NAME=PATH",
    callback=_adapters,
    help="A LoRA adapter of MODEL, for requests that send NAME as `model`. May be repeated.",
)
@flag("--vllm-url", metavar="URL", callback=checked_url, help="Let this vLLM server run MODEL, instead of our worker.")
@flag("--upstream", metavar="URL", help="Put the gateway before this OpenAI-compatible API, where MODEL is a name.")
@flag("--provider", help="What the upstream is: openai, mistral, vllm, llamacpp, tgi or, by default, generic.")
@flag(
    "--upstream-key-variable",
    metavar="NAME",
    help=f"The variable with the upstream's key. By default {_USUAL_KEY_VARIABLE}, if that is set.",
)
@tool_format
@http_flags
@model_flags
@flags.drain_seconds
@flags.gateway_process
def serve(
    model: str | None,
    config: Path | None,
    name: str | None,
    adapters: list[dict[str, str]],
    vllm_url: str | None,
    upstream: str | None,
    provider: str | None,
    upstream_key_variable: str | None,
    tool_format: str | None,
    drain_seconds: float,
    process: flags.Process,
    **others: Any,
) -> None:
    """Serve MODEL, a hub id, an s3:// URL or a folder, with a gateway, a compiler and a worker on this machine."""
    if bool(model) == bool(config):
        raise click.UsageError("Give either MODEL or --config.")
    if config and (name or tool_format or adapters):
        raise click.UsageError("With --config, each manifest has its own name, toolFormat and adapters.")
    if config and upstream:
        raise click.UsageError("With --config, each manifest has its own engine.")
    if upstream and vllm_url:
        raise click.UsageError("Give either --vllm-url or --upstream.")
    if not upstream and (provider or upstream_key_variable):
        raise click.UsageError("--provider and --upstream-key-variable need --upstream.")
    process.start("gateway")
    with_engine = "gateway,compiler,sidecar" if vllm_url else "all"
    with needs_extra("gateway" if upstream else with_engine):
        from mortise_cli.embedded import manifests
        from mortise_cli.embedded.supervisor import Embedded, supervise
        from mortise_common.runtime.lifecycle import run_service
        from mortise_gateway.settings import Settings

    http = {field.name: others.pop(field.name) for field in dataclasses.fields(Settings) if field.name in others}
    settings = Settings(**http, any_name=not config)
    given = {key: value for key, value in others.items() if value not in (None, "auto")}
    if model and (vllm_url or upstream):
        usable = {"context_length", "revision"} if vllm_url else {"context_length"}
        if unused := sorted(given.keys() - usable):
            raise click.UsageError(f"--{unused[0].replace('_', '-')} is for our own worker: set it on that server.")

    fields = _upstream_fields(upstream, provider, upstream_key_variable) if upstream else {}
    fields |= {"engine": "vllm"} if vllm_url else {}
    fields |= {"contextLength": given.get("context_length"), "adapters": adapters or None}
    models = manifests.read(config) if config else [manifests.for_model(model or "", name, tool_format, **fields)]
    if sum(each.spec.engine == "vllm" for each in models) != bool(vllm_url):
        raise click.UsageError("--vllm-url goes with exactly one manifest that has engine: vllm.")
    needs_reference = any(each.spec.adapters and each.spec.engine == "mortise" for each in models)
    if needs_reference and (given.get("runner", "reference") != "reference" or given.keys() & _NATIVE_ONLY):
        raise click.UsageError("Only the reference runner takes adapters: leave out --runner and its settings.")
    variables = given | {"redis_url": settings.redis_url or "", "vllm_url": vllm_url or ""}
    embedded = Embedded(
        models=models,
        settings=settings,
        drain_seconds=drain_seconds,
        variables={f"MORTISE_{key.upper()}": str(value) for key, value in variables.items()} | process.variables(),
    )
    run_service(partial(supervise, embedded=embedded))


def _upstream_fields(url: str, provider: str | None, key_variable: str | None) -> dict[str, object]:
    if key_variable and not os.environ.get(key_variable):
        # Without the value, which may be a key given by mistake.
        raise click.BadParameter("no variable of that name is set.", param_hint="--upstream-key-variable")
    if not key_variable and os.environ.get(_USUAL_KEY_VARIABLE):
        key_variable = _USUAL_KEY_VARIABLE
    upstream = {"url": url, "provider": provider or "generic", "apiKeyVariable": key_variable}
    return {"engine": "upstream", "upstream": upstream}
