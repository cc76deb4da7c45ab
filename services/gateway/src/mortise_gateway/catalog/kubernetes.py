"""Finds models and their workers by following ModelDeployments and EndpointSlices.

A watch brings changes at once, and a fresh listing at intervals bounds the harm of one that has gone silent.
While the API server is away the last picture stands, so requests are still served.
"""

import asyncio
import base64
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import product

from mortise_common.api.names import qualified
from mortise_common.api.spec import ModelDeployment, ModelDeploymentSpec
from mortise_common.kubernetes import (
    MODEL_DEPLOYMENTS,
    MODEL_LABEL,
    SECRETS,
    WAKE_ANNOTATION,
    KubernetesClient,
    KubernetesError,
    Object,
    Resource,
)
from mortise_gateway.backends.deployment import Deployment, Outage

log = logging.getLogger(__name__)

ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
_SELECTORS = {MODEL_DEPLOYMENTS: "", ENDPOINT_SLICES: MODEL_LABEL}
_RELIST_SECONDS = 30
_PAUSE_SECONDS = 1.0


class KubernetesDiscovery:
    def __init__(self, namespace: str, client: KubernetesClient | None = None, teams: Iterable[str] = ()) -> None:
        """Follows the release's namespace, and the namespace of each team."""
        self._client = client or KubernetesClient.in_cluster(namespace)
        self._teams = ["", *teams]
        # By team and kind, and then by name.
        self._objects: dict[tuple[str, Resource], dict[str, Object]] = {}
        self._specs: dict[tuple[str, int], ModelDeploymentSpec | None] = {}

    async def follow(self, publish: Callable[[list[Deployment]], None]) -> None:
        """Runs for ever. Publishes every model, oldest first, once all is listed and then after each change."""
        published: list[Deployment] | None = None

        def changed() -> None:
            nonlocal published
            if len(self._objects) == len(self._teams) * len(_SELECTORS) and (now := self._picture()) != published:
                published = now
                publish(now)

        async with asyncio.TaskGroup() as tasks:
            for team, resource in product(self._teams, _SELECTORS):
                tasks.create_task(self._mirror(team, resource, changed))

    async def wake(self, name: str) -> None:
        team, _, own_name = name.rpartition("/")
        patch = {"metadata": {"annotations": {WAKE_ANNOTATION: datetime.now(UTC).isoformat()}}}
        try:
            await self._client.of_team(team).patch(MODEL_DEPLOYMENTS, own_name, patch)
        except KubernetesError as error:
            log.warning("cannot wake %s: %s", name, error)

    async def secret(self, name: str, key: str, team: str = "") -> str:
        try:
            found = await self._client.of_team(team).get(SECRETS, name)
        except KubernetesError as error:
            causes = {403: "is not listed in the chart's gateway.upstreamSecrets", 404: "does not exist"}
            cause = causes.get(error.status or 0, f"cannot be read: {error}")
            raise LookupError(f"the Secret {name} {cause}") from None
        if (encoded := (found.get("data") or {}).get(key)) is None:
            raise LookupError(f"the Secret {name} has no key {key!r}")
        try:
            return base64.b64decode(encoded).decode().strip()
        except ValueError:
            raise LookupError(f"{key!r} of the Secret {name} is not text") from None

    async def _mirror(self, team: str, resource: Resource, changed: Callable[[], None]) -> None:
        client, selector, failing = self._client.of_team(team), _SELECTORS[resource], False
        while True:
            try:
                listing = await client.list(resource, selector)
                objects = self._objects[team, resource] = {item["metadata"]["name"]: item for item in listing["items"]}
                changed()
                version = listing["metadata"]["resourceVersion"]
                async for change, item in client.watch(resource, selector, version, _RELIST_SECONDS):
                    if change == "DELETED":
                        objects.pop(item["metadata"]["name"], None)
                    else:
                        objects[item["metadata"]["name"]] = item
                    changed()
                failing = False
            except KubernetesError as error:
                if not failing:
                    log.warning("cannot follow %s in %s: %s", resource.plural, client.namespace, error)
                failing = True
                # A team that deletes its namespace or our role loses its models, and must not hold up the others.
                if team and error.status == HTTPStatus.FORBIDDEN:
                    self._objects[team, resource] = {}
                    changed()
            await asyncio.sleep(_PAUSE_SECONDS)

    def _picture(self) -> list[Deployment]:
        known, self._specs, picture = self._specs, {}, []
        for team in self._teams:
            addresses = _ready_addresses(self._objects[team, ENDPOINT_SLICES].values())
            for name, model in self._objects[team, MODEL_DEPLOYMENTS].items():
                key = model["metadata"]["uid"], model["metadata"]["generation"]
                spec = self._specs[key] = known[key] if key in known else _read(model)
                if spec is not None and "deletionTimestamp" not in model["metadata"]:
                    picture.append(_deployment(team, model, spec, frozenset(addresses[name])))
        return sorted(picture, key=lambda deployment: (deployment.created, deployment.name))


def _deployment(team: str, model: Object, spec: ModelDeploymentSpec, addresses: frozenset[str]) -> Deployment:
    metadata = model["metadata"]
    return Deployment(
        name=qualified(team, metadata["name"]),
        spec=spec,
        addresses=addresses,
        created=int(datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()),
        generation=metadata["generation"],
        outage=_outage(model),
        team=team,
        canary_percent=model.get("status", {}).get("canary", {}).get("percent") if spec.canary else None,
    )


def _read(model: Object) -> ModelDeploymentSpec | None:
    try:
        return ModelDeployment.from_cluster(model).spec
    except ValueError as error:
        log.warning("skipping the ModelDeployment %s: %s", model["metadata"]["name"], error)
        return None


def _outage(model: Object) -> Outage | None:
    """Reads the outage from a model's status, unless that is about an earlier spec."""
    status = model.get("status", {})
    if not status.get("outage") or status.get("observedGeneration") != model["metadata"]["generation"]:
        return None
    reasons = {condition["type"]: condition["reason"] for condition in status.get("conditions", [])}
    return Outage(status["outage"], reasons.get("Available", status["outage"]))


def _ready_addresses(slices: Iterable[Object]) -> dict[str, set[str]]:
    addresses: dict[str, set[str]] = defaultdict(set)
    for endpoints in slices:
        model = endpoints["metadata"]["labels"][MODEL_LABEL]
        ports = [port["port"] for port in endpoints.get("ports") or [] if port.get("name") == "grpc" and "port" in port]
        for endpoint in endpoints.get("endpoints") or []:
            conditions = endpoint.get("conditions", {})
            if conditions.get("ready", True) and not conditions.get("terminating"):
                host = endpoint["addresses"][0]
                addresses[model].update(f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for port in ports)
    return addresses
