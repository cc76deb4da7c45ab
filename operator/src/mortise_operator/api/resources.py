"""The kinds of object that the operator reads and writes, and the labels by which it knows its own."""

import hashlib
import json

from mortise_common.kubernetes import MODEL_LABEL, Resource

DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
GROUPS = Resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets")
SERVICES = Resource("v1", "Service", "services")
DISRUPTION_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
JOBS = Resource("batch/v1", "Job", "jobs")
CHILDREN = (DEPLOYMENTS, GROUPS, SERVICES, DISRUPTION_BUDGETS, JOBS)

PODS = Resource("v1", "Pod", "pods")
NODES = Resource("v1", "Node", "nodes", namespaced=False)
EVENTS = Resource("v1", "Event", "events")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
DEFINITIONS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False)

OPERATOR_NAME = "mortise-operator"
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
MANAGED = f"{MANAGED_BY_LABEL}={OPERATOR_NAME}"
COMPONENT_LABEL = "app.kubernetes.io/component"
# A digest of the pod template, which tells the workers of the current spec from those being replaced.
TEMPLATE_LABEL = "mortise.dev/template"
# Names the model on pods that take no requests, which its Service must not select.
HELPER_LABEL = "mortise.dev/helps"
# On all pods of a model on several nodes. A NetworkPolicy lets them reach each other.
GROUP_LABEL = "mortise.dev/multi-node"


def selector(model_name: str) -> dict[str, str]:
    return {MANAGED_BY_LABEL: OPERATOR_NAME, MODEL_LABEL: model_name}


def worker_labels(model_name: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": "mortise", COMPONENT_LABEL: "worker"} | selector(model_name)


def helper_labels(model_name: str, component: str) -> dict[str, str]:
    return {
        "app.kubernetes.io/name": "mortise",
        COMPONENT_LABEL: component,
        MANAGED_BY_LABEL: OPERATOR_NAME,
        HELPER_LABEL: model_name,
    }


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]
