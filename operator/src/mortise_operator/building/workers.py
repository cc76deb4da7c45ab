"""Builds the objects that run a model's workers."""

import re
from dataclasses import dataclass
from typing import Self

from mortise_common.api.spec import ModelDeploymentSpec
from mortise_common.kubernetes import MODEL_DEPLOYMENTS, Object, Resource
from mortise_operator.api.resources import (
    DEPLOYMENTS,
    DISRUPTION_BUDGETS,
    GROUPS,
    JOBS,
    SERVICES,
    TEMPLATE_LABEL,
    digest,
    selector,
    worker_labels,
)
from mortise_operator.building import pods
from mortise_operator.building.defaults import WorkerDefaults

# The kinds of child that run workers, and the field of each that holds its template.
WORKLOADS = {DEPLOYMENTS: "template", GROUPS: "leaderWorkerTemplate"}


@dataclass(frozen=True)
class Template:
    """What a worker is: a Deployment's pod, or a LeaderWorkerSet's group of pods."""

    body: Object

    @classmethod
    def of(cls, metadata: Object, spec: ModelDeploymentSpec, defaults: WorkerDefaults, team: str = "") -> Self:
        worker = pods.worker_template(metadata, spec, defaults, team)
        if spec.nodes == 1:
            return cls(worker)
        group = {"size": spec.nodes, "restartPolicy": "RecreateGroupOnPodRestart"}
        follower = pods.follower_template(metadata["name"], worker)
        return cls(group | {"leaderTemplate": worker, "workerTemplate": follower})

    @property
    def kind(self) -> Resource:
        return GROUPS if "leaderTemplate" in self.body else DEPLOYMENTS

    @property
    def version(self) -> str:
        return str(self.body.get("leaderTemplate", self.body)["metadata"]["labels"].get(TEMPLATE_LABEL, ""))


def child_name(model_name: str, kind: Resource = DEPLOYMENTS) -> str:
    """Names a model's child. A name that no Service may have, such as `llama-3.1`, is altered and gets a digest."""
    # A LeaderWorkerSet makes a Service of its own name. It and a Job also put their names, with more, into labels.
    suffix, most = {GROUPS: ("group", 36), JOBS: ("fetch", 36)}.get(kind, ("worker", 56))
    if re.fullmatch("[a-z][-a-z0-9]*", model_name) and len(model_name) <= most:
        return f"{model_name}-{suffix}"
    stem = model_name.replace(".", "-") if model_name[0].isalpha() else f"m{model_name.replace('.', '-')}"
    return f"{stem[: most - 11]}-{suffix}-{digest(model_name)}"


def children(
    metadata: Object, spec: ModelDeploymentSpec, template: Template, replicas: int, *, protected: int | None = None
) -> dict[Resource, Object]:
    """Returns the workload, Service and budget. With `protected`, no eviction may leave fewer workers than that."""
    name, surge = metadata["name"], spec.rollout.max_surge
    workers = {"matchLabels": selector(name)}
    # A worker goes only once its successor is ready, unless it must first give up its place.
    rolling = {"maxSurge": surge, "maxUnavailable": 0 if surge else 1}
    workloads: dict[Resource, Object] = {
        DEPLOYMENTS: {
            "selector": workers,
            "revisionHistoryLimit": 2,
            "strategy": {"type": "RollingUpdate", "rollingUpdate": rolling},
        },
        GROUPS: {
            # The leader becomes ready only once its followers have joined it.
            "startupPolicy": "LeaderCreated",
            "rolloutStrategy": {"type": "RollingUpdate", "rollingUpdateConfiguration": rolling},
        },
    }
    budget = {"maxUnavailable": 1} if protected is None else {"minAvailable": protected}
    specs: dict[Resource, Object] = {
        template.kind: workloads[template.kind] | {"replicas": replicas, WORKLOADS[template.kind]: template.body},
        SERVICES: {"clusterIP": "None", "selector": selector(name), "ports": [{"name": "grpc", "port": pods.PORT}]},
        DISRUPTION_BUDGETS: budget | {"selector": workers, "unhealthyPodEvictionPolicy": "AlwaysAllow"},
    }
    return {kind: _child(kind, child_name(name, kind), metadata, body) for kind, body in specs.items()}


def prefetch_job(metadata: Object, spec: ModelDeploymentSpec, defaults: WorkerDefaults) -> Object:
    """Returns the Job that fills the cache. A Job cannot be changed, so its name has a digest of it."""
    body = {"backoffLimit": 2**31 - 1, "template": pods.prefetch_template(metadata, spec, defaults)}
    return _child(JOBS, f"{child_name(metadata['name'], JOBS)}-{digest(body)}", metadata, body)


def reference_to(metadata: Object) -> Object:
    kind = {"apiVersion": MODEL_DEPLOYMENTS.api_version, "kind": MODEL_DEPLOYMENTS.kind}
    return kind | {"name": metadata["name"], "uid": metadata["uid"]}


def _child(kind: Resource, name: str, model: Object, spec: Object) -> Object:
    owner = reference_to(model) | {"controller": True, "blockOwnerDeletion": True}
    labels = pods.inherited_labels(model) | worker_labels(model["name"])
    metadata = {"name": name, "labels": labels, "ownerReferences": [owner]}
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": spec}
