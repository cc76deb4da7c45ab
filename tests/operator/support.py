"""Objects as the API server would list them."""

from datetime import UTC, datetime

import httpx

from mortise_common.api.spec import ModelDeployment
from mortise_common.kubernetes import KubernetesClient
from mortise_operator.api.resources import DEPLOYMENTS
from mortise_operator.building.defaults import WorkerDefaults
from mortise_operator.building.pods import worker_template
from mortise_operator.deciding.observed import Observed
from mortise_operator.deciding.plan import plan

DEFAULTS = WorkerDefaults(image="worker:1", cuda_image="worker-cuda:1")
NOW = datetime(2030, 1, 1, tzinfo=UTC)


def model(name="smol", *, created="2030-01-01T00:00:00Z", generation=1, **spec):
    metadata = {"name": name, "uid": f"uid-{name}", "generation": generation, "creationTimestamp": created}
    return {"metadata": metadata, "spec": {"model": "org/model", **spec}}


def spec_of(model):
    return ModelDeployment.from_cluster(model).spec


def template_of(model, defaults=DEFAULTS):
    return worker_template(model["metadata"], spec_of(model), defaults)


def pod(model, *, ready=True, draining=False, defaults=DEFAULTS, **status):
    metadata = template_of(model, defaults)["metadata"] | {"creationTimestamp": "2030-01-01T00:00:00Z"}
    if draining:
        metadata["deletionTimestamp"] = "2030-01-01T00:01:00Z"
    conditions = [{"type": "Ready", "status": str(ready)}]
    return {
        "metadata": metadata,
        "spec": {"nodeName": "node"},
        "status": {"phase": "Running", "conditions": conditions} | status,
    }


def crashed_pod(model, exit_code, **ending):
    container = {
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": exit_code, **ending}},
    }
    return pod(model, ready=False, containerStatuses=[container])


def planned(model, pods=(), *, after=None, running=None, demand=0, warmup=None, now=NOW, defaults=DEFAULTS, **observed):
    """`after` is the plan of the pass before, and `running` the replica count of a Deployment that exists."""
    model = model | {"status": after.status.to_wire()} if after else model
    if running is not None:
        observed["children"] = {DEPLOYMENTS: {"spec": {"replicas": running}}}
    return plan(Observed(model, spec_of(model), pods=pods, **observed), defaults, demand, warmup, now)


def following(plan, model, pods=(), **options):
    """The next pass, once `plan` has been carried out."""
    return planned(model, pods, after=plan, children=plan.children, **options)


def verdict(plan, type="Ready"):
    condition = plan.status.condition(type)
    return condition.holds, condition.reason


def replicas(plan):
    return plan.children[DEPLOYMENTS]["spec"]["replicas"]


def client_of(handler):
    """A client whose calls `handler` answers in place of an API server."""
    http = httpx.AsyncClient(base_url="https://kubernetes.test", transport=httpx.MockTransport(handler))
    return KubernetesClient("models", http, lambda: "token\n")
