"""`mortise gateway`, and the flags that `mortise serve` shares with it."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from mortise_cli import flags
from mortise_cli.flags import flag, needs_extra
from mortise_common.api.sizes import parse_size

if TYPE_CHECKING:
    from mortise_gateway.catalog.discovery import Discovery

_DEFAULT_NAME = "default"


def _not_blank(_context: click.Context, _parameter: click.Parameter, value: str | None) -> str | None:
    if value is not None and not value.strip():
        raise click.BadParameter("it is empty. For a server that needs no key, leave it out.")
    return value


def _origins(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(_origin(word) for value in values for word in value.replace(",", " ").split())


def _origin(text: str) -> str:
    """Writes an origin as a browser sends it, since any other spelling would silently match nothing."""
    if text == "*":
        return text
    import httpx  # it would slow every other command's start

    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text.lower())
        is_bare = url.raw_path == b"/" and not url.userinfo and not url.fragment and (url.port or 0) < 2**16
        if url.scheme and is_bare and re.fullmatch(rb"[\w.:-]+", url.raw_host):
            return f"{url.scheme}://{url.netloc.decode()}"
    raise click.BadParameter(f"{text!r} is not an origin: write it like https://app.example.com, with no path, or *.")


_SECONDS = click.FloatRange(0, 10**7, min_open=True)
# Each of these is a field of the gateway's `Settings`.
http_flags = flags.together(
    flag("--host", default="127.0.0.1", help="The address to listen on."),
    flag("--port", type=click.IntRange(0, 65535), default=8000, help="The port to listen on."),
    flag("--api-key", callback=_not_blank, help="Clients must send this as their key."),
    flag(
        "--api-keys-file",
        type=click.Path(path_type=Path),
        help="Or one of the keys in this YAML or JSON file, which may have limits. It is reread when it changes.",
    ),
    flag(
        "--cors-origin",
        "cors_origins",
        multiple=True,
        metavar="ORIGIN",
        callback=_origins,
        help="Let pages of this origin call the API, such as https://app.example.com, or *. May be repeated.",
    ),
    flag("--redis-url", help="Where gateways share rate limits and responses; under `serve`, the grammar cache too."),
    flag(
        "--store-seconds",
        type=click.IntRange(0, 10**8),
        default=86_400,
        help="How long a response of the Responses API is kept after its last use. With 0, none is.",
    ),
    flag(
        "--store-size",
        type=parse_size,
        metavar="SIZE",
        default="64Mi",
        help="How much all stored responses may take together.",
    ),
    flag(
        "--max-in-flight",
        type=click.IntRange(min=1),
        default=4096,
        help="How many choices may be running or queued. More are refused.",
    ),
    flag("--request-seconds", type=_SECONDS, default=3600.0, help="How long a request may take in all."),
    flag(
        "--client-seconds",
        type=_SECONDS,
        default=60.0,
        help="How long a client may take to send a request, or leave its reply unread.",
    ),
    flag(
        "--hold-seconds",
        type=click.FloatRange(min=0),
        default=300.0,
        help="How long a request waits for a model that has no worker.",
    ),
    flag(
        "--hold-requests", type=click.IntRange(min=0), default=1000, help="How many requests may wait for such a model."
    ),
)


def _known_format(_context: click.Context, _parameter: click.Parameter, name: str | None) -> str | None:
    if name is not None:
        from mortise_common.api.spec import ToolFormatName  # pydantic would slow every other command's start

        if name not in (names := get_args(ToolFormatName)):
            raise click.BadParameter(f"{name!r} is not one of {', '.join(names)}.")
    return name


tool_format = flag(
    "--tool-format", callback=_known_format, help="How the model writes calls. By default it is detected."
)


@click.command()
@http_flags
@flag("--admin-port", type=click.IntRange(1, 65535), help="A second port, for the operator and for /metrics.")
@flag("--compiler-address", default="127.0.0.1:50052", help="The grammar compiler.")
@flag("--namespace", help="Serve the ModelDeployments of this Kubernetes namespace.")
@flags.teams
@flag("--worker", "workers", multiple=True, metavar="[NAME=]ADDRESS", help="Or serve this worker. May be repeated.")
@tool_format
@flags.drain_seconds
@flags.gateway_process
def gateway(
    namespace: str | None,
    teams: tuple[str, ...],
    workers: tuple[str, ...],
    tool_format: str | None,
    drain_seconds: float,
    process: flags.Process,
    **http_settings: Any,
) -> None:
    """Serve the HTTP API in front of a compiler and workers."""
    if bool(namespace) == bool(workers):
        raise click.UsageError("Give either --namespace or --worker.")
    if teams and not namespace:
        raise click.UsageError("--team-namespace needs --namespace.")
    if namespace and tool_format:
        raise click.UsageError("With --namespace, the tool format is each ModelDeployment's toolFormat.")
    process.start("gateway")
    with needs_extra("gateway"):
        from mortise_common.runtime.lifecycle import run_service
        from mortise_gateway.catalog.kubernetes import KubernetesDiscovery
        from mortise_gateway.service import serve
        from mortise_gateway.settings import Settings

    unnamed = bool(workers) and not any("=" in worker for worker in workers)
    settings = Settings(**http_settings, any_name=unnamed)
    discovery = KubernetesDiscovery(namespace, teams=teams) if namespace else _fixed(workers, tool_format)
    run_service(partial(serve, settings=settings, discovery=discovery, drain_seconds=drain_seconds))


def _fixed(workers: tuple[str, ...], tool_format: str | None) -> "Discovery":
    from mortise_common.api.spec import ModelDeploymentSpec
    from mortise_gateway.backends.deployment import Deployment
    from mortise_gateway.catalog.discovery import FixedDiscovery

    addresses: dict[str, set[str]] = {}
    for worker in workers:
        name, _, address = worker.rpartition("=")
        addresses.setdefault(name or _DEFAULT_NAME, set()).add(address)
    deployments = []
    for name, group in addresses.items():
        spec = ModelDeploymentSpec.model_validate({"model": name, "toolFormat": tool_format or "auto"})
        deployments.append(Deployment(name, spec, frozenset(group)))
    return FixedDiscovery(deployments)
