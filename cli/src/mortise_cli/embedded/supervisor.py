"""Runs the gateway in this process, and as its children a compiler and the worker of each model that needs one."""

import asyncio
import json
import logging
import shlex
import signal
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import click

from mortise_cli.embedded.child import Child
from mortise_common.api.spec import ModelDeployment, worker_environment
from mortise_common.errors import RequestError, StartupError
from mortise_gateway.backends.deployment import Deployment
from mortise_gateway.catalog.discovery import FixedDiscovery
from mortise_gateway.service import RunningGateway, run_gateway
from mortise_gateway.settings import Settings

logger = logging.getLogger(__name__)

# The path of a Unix socket has about a hundred bytes.
_LONGEST_FOLDER = 64


@dataclass(frozen=True)
class Embedded:
    models: Sequence[ModelDeployment]
    settings: Settings
    drain_seconds: float
    # Variables for every child. They override the manifests.
    variables: Mapping[str, str]


async def supervise(stopping: asyncio.Event, *, embedded: Embedded) -> None:
    parent = None if len(tempfile.gettempdir()) < _LONGEST_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="mortise-", dir=parent) as sockets:
        try:
            await _serve(stopping, embedded, sockets)
        except* StartupError as failures:
            first: BaseException = failures
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            raise first from None


async def _serve(stopping: asyncio.Event, embedded: Embedded, sockets: str) -> None:
    for model in embedded.models:
        if model.spec.canary:
            logger.warning("%s: only the operator runs a canary, so here it keeps its weight.", model.metadata.name)
    compiler = f"unix:{sockets}/compiler"
    children, deployments = _plan(embedded, sockets, compiler)

    # Someone at a terminal wants it to stop now; a service manager wants no request lost.
    interrupted = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupted.set)

    child_metrics = tuple(child.environment["MORTISE_METRICS_SOCKET"] for child in children)
    settings = replace(embedded.settings, compiler_address=compiler, child_metrics=child_metrics)
    async with run_gateway(settings, FixedDiscovery(deployments)) as gateway, asyncio.TaskGroup() as tasks:
        announcing = tasks.create_task(_announce_when_ready(gateway, embedded))
        running = [announcing, *(tasks.create_task(child.keep_running(announcing.done)) for child in children)]
        running.append(tasks.create_task(_warm_up(gateway, embedded.models)))
        endings: list[asyncio.Task[object]] = [
            tasks.create_task(_drain_when(stopping, gateway, embedded.drain_seconds)),
            tasks.create_task(interrupted.wait()),
        ]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        await gateway.drain(0)
        for task in (*running, *endings):
            task.cancel()


def _plan(embedded: Embedded, sockets: str, compiler: str) -> tuple[list[Child], list[Deployment]]:
    """Returns the processes to run, and where the gateway finds each model."""
    children, deployments = [], []
    for number, model in enumerate(embedded.models):
        name, spec, address = model.metadata.name, model.spec, f"unix:{sockets}/worker-{number}"
        if spec.engine == "upstream":
            deployments.append(Deployment(name, spec, frozenset(), int(time.time())))
            continue
        deployments.append(Deployment(name, spec, frozenset([address]), int(time.time())))
        variables = worker_environment(spec) | {each.name: each.value for each in spec.env if each.value is not None}
        variables |= {
            **embedded.variables,
            **_listening(address),
            "MORTISE_NAME": name,
            "MORTISE_COMPILER_ADDRESS": compiler,
        }
        command = "sidecar" if spec.engine == "vllm" else "worker"
        children.append(Child(f"{command} of {name}", command, variables))
    if children:
        children.insert(0, Child("compiler", "compiler", {**embedded.variables, **_listening(compiler)}))
    return children, deployments


def _listening(address: str) -> dict[str, str]:
    """Returns a child's variables for its sockets. The gateway adds its metrics to its own."""
    return {"MORTISE_LISTEN": address, "MORTISE_METRICS_SOCKET": f"{address.removeprefix('unix:')}-m"}


async def _drain_when(stopping: asyncio.Event, gateway: RunningGateway, seconds: float) -> None:
    await stopping.wait()
    await gateway.drain(seconds)


async def _warm_up(gateway: RunningGateway, models: Sequence[ModelDeployment]) -> None:
    await gateway.catalog.wait_until_ready()
    for model in models:
        for index, entry in enumerate(model.spec.warmup):
            try:
                await gateway.warm_up(model.metadata.name, entry)
            except RequestError as error:
                logger.warning("%s: warmup[%d]: %s", model.metadata.name, index, error)


async def _announce_when_ready(gateway: RunningGateway, embedded: Embedded) -> None:
    await gateway.catalog.wait_until_ready()
    for name, backend in gateway.catalog.serving.items():
        if backend.fault:
            raise StartupError(f"cannot load the adapter {name}: {backend.fault}")
    settings = embedded.settings
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{gateway.port}/v1"
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    body = {
        "model": embedded.models[0].metadata.name,
        "messages": [{"role": "user", "content": "What is the capital of France?"}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
    }
    key = ' -H "Authorization: Bearer $OPENAI_API_KEY"' if settings.api_key or settings.api_keys_file else ""
    command = f"curl {url}/chat/completions{key} -d {shlex.quote(json.dumps(body))}"
    click.echo(f"\nMortise is ready at {url}. Try:\n\n  {command}\n")
    click.echo(f"The playground is at {url.removesuffix('v1')}\n")
