"""The jobs of the chart's hooks, which do what Helm cannot do by itself."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from mortise_common.kubernetes import MODEL_DEPLOYMENTS, KubernetesClient, KubernetesError
from mortise_operator.acting.reporting import publish_status
from mortise_operator.api.crd import definition
from mortise_operator.api.resources import CHILDREN, DEFINITIONS, MANAGED, SECRETS
from mortise_operator.api.status import Status

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


async def apply_crd(client: KubernetesClient) -> None:
    # Under Helm's name, or a later `helm install` would be in conflict with these fields.
    await client.apply(DEFINITIONS, definition(), manager="helm")
    logger.info("the CRD is up to date")


async def await_operator(client: KubernetesClient, teams: Sequence[str], release: str) -> None:
    """Waits until every status is from the new operator. Until then, `Ready` is about the old workers."""
    for team in ("", *teams):
        while True:
            models = (await client.of_team(team).list(MODEL_DEPLOYMENTS))["items"]
            living = (model for model in models if "deletionTimestamp" not in model["metadata"])
            if all(model.get("status", {}).get("release") == release for model in living):
                break
            await asyncio.sleep(_POLL_SECONDS)
    logger.info("the new operator has seen every model")


async def remove_workers(client: KubernetesClient, teams: Sequence[str], team_secret: str) -> None:
    """Deletes every model's children. The ModelDeployments stay, so a new installation brings the workers back."""
    for team in ("", *teams):
        await _remove_workers_in(client.of_team(team))
    for team in teams:
        with _unless_gone():
            await client.of_team(team).delete(SECRETS, team_secret)


async def _remove_workers_in(client: KubernetesClient) -> None:
    for resource in CHILDREN:
        with _unless_gone():  # there may be no CRD of LeaderWorkerSet
            for child in (await client.list(resource, MANAGED))["items"]:
                with _unless_gone():
                    await client.delete(resource, child["metadata"]["name"])
    none = dict.fromkeys(("replicas", "ready_replicas", "updated_replicas"), 0)
    for model in (await client.list(MODEL_DEPLOYMENTS))["items"]:
        generation, now = model["metadata"]["generation"], datetime.now(UTC)
        status = Status.of(model).out_of_service("Uninstalled", "Mortise was uninstalled", generation, now, **none)
        with _unless_gone():
            await publish_status(client, model, status)


@contextmanager
def _unless_gone() -> Iterator[None]:
    """Ignores a missing object, as the chart's own models are being deleted at the same time."""
    try:
        yield
    except KubernetesError as error:
        if error.status != 404:
            raise
