"""Reads a namespace: its ModelDeployments, and all that belongs to each."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Self

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_common.kubernetes import (
    MODEL_DEPLOYMENTS,
    MODEL_LABEL,
    KubernetesClient,
    KubernetesError,
    NotFoundError,
    Object,
    Resource,
)
from mortise_operator.api.resources import AUTOSCALERS, CHILDREN, GROUPS, HELPER_LABEL, MANAGED, NODES, PODS
from mortise_operator.building.workers import child_name
from mortise_operator.deciding.observed import Observed

# Node autoscalers set these instead of cordoning a node.
_DRAIN_TAINTS = ("karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler")


@dataclass(frozen=True)
class Listing:
    team: str
    client: KubernetesClient
    # A kind whose CRD is not installed is left out.
    objects: dict[Resource, list[Object]]

    @classmethod
    async def read(cls, client: KubernetesClient, team: str) -> Self:
        # The models come last. Otherwise one that is deleted meanwhile would seem to have lost its children.
        selectors = dict.fromkeys((*CHILDREN, PODS), MANAGED) | {AUTOSCALERS: "", MODEL_DEPLOYMENTS: ""}
        client, objects = client.of_team(team), {}
        for kind, selector in selectors.items():
            try:
                objects[kind] = (await client.list(kind, selector))["items"]
            except NotFoundError:
                if kind != GROUPS:
                    raise
        return cls(team, client, objects)

    @property
    def models(self) -> list[Object]:
        return [model for model in self.objects[MODEL_DEPLOYMENTS] if "deletionTimestamp" not in model["metadata"]]

    async def observe(self, model: Object, spec: ModelDeploymentSpec) -> Observed:
        name = model["metadata"]["name"]
        pods = self._labelled(PODS, MODEL_LABEL, name)
        children = {
            kind: child
            for kind in CHILDREN
            for child in self._labelled(kind, MODEL_LABEL, name)
            # LeaderWorkerSet may copy its labels to what it makes. A Job's name ends in a digest.
            if child["metadata"]["name"].startswith(child_name(name, kind))
        }
        return Observed(
            model,
            spec,
            children,
            pods,
            helpers=self._labelled(PODS, HELPER_LABEL, name),
            pod_autoscalers=self.objects[AUTOSCALERS],
            team=self.team,
            drained_nodes=await self._drained_nodes(pods) if spec.rollout.surge_on_drain else None,
            has_group_crd=GROUPS in self.objects,
        )

    def _labelled(self, kind: Resource, label: str, value: str) -> list[Object]:
        return [each for each in self.objects.get(kind, []) if each["metadata"]["labels"].get(label) == value]

    async def _drained_nodes(self, pods: list[Object]) -> set[str] | None:
        drained = set()
        for name in {pod["spec"]["nodeName"] for pod in pods if pod["spec"].get("nodeName")}:
            try:
                node = (await self.client.get(NODES, name))["spec"]
            except NotFoundError:
                continue
            except KubernetesError as error:
                if error.status == HTTPStatus.FORBIDDEN:
                    return None
                raise
            if node.get("unschedulable") or any(taint["key"] in _DRAIN_TAINTS for taint in node.get("taints", [])):
                drained.add(name)
        return drained
