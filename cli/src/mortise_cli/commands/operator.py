"""`mortise operator`: keeps workers running for the ModelDeployments of one namespace."""

import asyncio

import click

from mortise_cli import flags
from mortise_cli.flags import flag, needs_extra
from mortise_common.errors import StartupError


@click.command()
@flag("--namespace", required=True, help="The namespace whose ModelDeployments it runs.")
@flag("--gateway-address", help="HOST:PORT of the gateways' admin port. HOST resolves to every gateway.")
@flag("--worker-defaults", help="JSON with the images and settings that all workers share, as the chart writes it.")
@flag("--health-port", type=click.IntRange(1, 65535), default=8080, help="The port of GET /health.")
@flag(
    "--hook",
    type=click.Choice(["apply-crd", "remove-workers"]),
    help="Do one job of the chart's upgrade or removal, and exit.",
)
@flags.process
def operator(
    namespace: str,
    gateway_address: str | None,
    worker_defaults: str | None,
    health_port: int,
    hook: str | None,
    process: flags.Process,
) -> None:
    """Run the Kubernetes operator. The Helm chart starts it."""
    with needs_extra("operator"):
        from mortise_common.kubernetes import KubernetesClient, KubernetesError
        from mortise_operator import hooks, service
        from mortise_operator.workers import WorkerDefaults

    process.start("operator")
    if hook:
        job = hooks.apply_crd if hook == "apply-crd" else hooks.remove_workers
        try:
            return asyncio.run(job(KubernetesClient.in_cluster(namespace)))
        except KubernetesError as error:
            raise StartupError(f"{hook} failed: {error}") from None
    if not (gateway_address and worker_defaults):
        raise click.UsageError("--gateway-address and --worker-defaults are required")
    try:
        defaults = WorkerDefaults.model_validate_json(worker_defaults)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--worker-defaults") from None

    async def monitored() -> None:
        async with process.monitor("operator", f"0.0.0.0:{health_port}"):
            await service.serve(namespace, gateway_address, defaults, health_port)

    return asyncio.run(monitored())
