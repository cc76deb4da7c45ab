"""`mortise operator`: keeps workers running for the ModelDeployments of a release."""

import asyncio

import click

from mortise_cli import flags
from mortise_cli.flags import flag, needs_extra


@click.command()
@flag("--namespace", required=True, help="The namespace whose ModelDeployments it runs.")
@flags.teams
@flag("--gateway-address", help="HOST:PORT of the gateways' admin port. HOST resolves to every gateway.")
@flag("--worker-defaults", required=True, help="JSON with what all workers share, as the chart writes it.")
@flag(
    "--concurrent-trials",
    type=click.IntRange(min=1),
    default=2,
    help="How many sleeping models may be woken at once to try a new pod template.",
)
@flag("--lease", help="The Lease by which several operators choose one to act.")
@flag("--health-port", type=click.IntRange(1, 65535), default=8080, help="The port of GET /health.")
@flag(
    "--hook",
    type=click.Choice(["apply-crd", "await-operator", "remove-workers"]),
    help="Do one job of the chart's upgrade or removal, and exit.",
)
@flags.process
def operator(
    namespace: str,
    teams: tuple[str, ...],
    gateway_address: str | None,
    worker_defaults: str,
    concurrent_trials: int,
    lease: str | None,
    health_port: int,
    hook: str | None,
    process: flags.Process,
) -> None:
    """Run the Kubernetes operator. The Helm chart starts it."""
    with needs_extra("operator"):
        from mortise_common.kubernetes import KubernetesClient
        from mortise_operator import hooks, service
        from mortise_operator.building.defaults import WorkerDefaults

    process.start("operator")
    try:
        defaults = WorkerDefaults.model_validate_json(worker_defaults)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--worker-defaults") from None
    if hook:
        asyncio.run(hooks.run_hook(hook, KubernetesClient.in_cluster(namespace), teams, defaults))
        return
    if not gateway_address:
        raise click.UsageError("Give either --gateway-address or --hook.")
    settings = service.Settings(namespace, teams, gateway_address, health_port, concurrent_trials, lease)

    async def monitored() -> None:
        async with process.monitor("operator", f"0.0.0.0:{health_port}") as probes:
            await service.serve(settings, defaults, probes)

    asyncio.run(monitored())
