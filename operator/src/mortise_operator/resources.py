"""The kinds of object that the operator reads and writes, and the labels by which it knows its own."""

from mortise_common.kubernetes import Resource

DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
SERVICES = Resource("v1", "Service", "services")
DISRUPTION_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
CHILDREN = (DEPLOYMENTS, SERVICES, DISRUPTION_BUDGETS)

PODS = Resource("v1", "Pod", "pods")
EVENTS = Resource("v1", "Event", "events")
AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
DEFINITIONS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False)

OPERATOR_NAME = "mortise-operator"
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
MANAGED = f"{MANAGED_BY_LABEL}={OPERATOR_NAME}"
# A digest of the pod template, which tells the workers of the current spec from those being replaced.
TEMPLATE_LABEL = "mortise.dev/template"
