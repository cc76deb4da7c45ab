"""The jobs of the chart's hooks, which do what Helm cannot do by itself."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from mortise_common.errors import StartupError
from mortise_common.kubernetes import MODEL_DEPLOYMENTS, SECRETS, KubernetesClient, KubernetesError, NotFoundError
from mortise_operator.acting.reporting import publish_out_of_service
from mortise_operator.api.crd import definition
from mortise_operator.api.resources import CHILDREN, DEFINITIONS, MANAGED
from mortise_operator.building.defaults import WorkerDefaults

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


async def run_hook(hook: str, client: KubernetesClient, teams: Sequence[str], defaults: WorkerDefaults) -> None:
    try:
        match hook:
            case "apply-crd":
                await _apply_crd(client)
            case "await-operator":
                await _await_operator(client, teams, defaults.release)
            case "remove-workers":
                await _remove_workers(client, teams, defaults.team_secret)
    except KubernetesError as error:
        raise StartupError(f"{hook} failed: {error}") from None


async def _apply_crd(client: KubernetesClient) -> None:
    # Under Helm's name, or a later `helm install` would be in conflict with these fields.
    await client.apply(DEFINITIONS, definition(), manager="helm")
    logger.info("the CRD is up to date")


async def _await_operator(client: KubernetesClient, teams: Sequence[str], release: str) -> None:
    """Waits until every status is from the new operator. Until then, `Ready` is about the old workers."""
    for team in ("", *teams):
        while True:
            models = (await client.of_team(team).list(MODEL_DEPLOYMENTS))["items"]
            living = (model for model in models if "deletionTimestamp" not in model["metadata"])
            if all(model.get("status", {}).get("release") == release for model in living):
                break
            await asyncio.sleep(_POLL_SECONDS)
    logger.info("the new operator has seen every model")


async def _remove_workers(client: KubernetesClient, teams: Sequence[str], team_secret: str) -> None:
    """Deletes every model's children. The ModelDeployments stay, so a new installation brings the workers back.

    Any object may have gone already, as the chart's own models are being deleted at the same time.
    """
    for team in ("", *teams):
        await _remove_workers_in(client.of_team(team))
    for team in teams:
        with suppress(NotFoundError):
            await client.of_team(team).delete(SECRETS, team_secret)


async def _remove_workers_in(client: KubernetesClient) -> None:
    for resource in CHILDREN:
        with suppress(NotFoundError):  # there may be no CRD of LeaderWorkerSet
            for child in (await client.list(resource, MANAGED))["items"]:
                with suppress(NotFoundError):
                    await client.delete(resource, child["metadata"]["name"])
    no_workers = dict.fromkeys(("replicas", "ready_replicas", "updated_replicas"), 0)
    for model in (await client.list(MODEL_DEPLOYMENTS))["items"]:
        with suppress(NotFoundError):
            await publish_out_of_service(client, model, "Uninstalled", "Mortise was uninstalled", **no_workers)
