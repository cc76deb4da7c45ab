"""Down to zero and back, up under load, and by hand or by an HPA."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.support.cluster import eventually, names
from e2e.support.release import NOWHERE
from e2e.support.traffic import Load, ask, long_stream, text_of


def test_a_sleeping_model_wakes_for_requests_and_grows_under_load(release, sleepy, client):
    assert release.await_reason(sleepy, "Asleep")["status"] == "True"
    eventually(lambda: not release.workers(sleepy), "the last worker to go")

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda stream: ask(client, sleepy, stream=stream), [False, True, False]))
    assert "mortise.dev/wake" in release.get(f"modeldeployment/{sleepy}")["metadata"]["annotations"]

    with Load(client, sleepy, clients=8) as load:
        eventually(lambda: release.status(sleepy)["readyReplicas"] == 2, "a second worker")
        load.await_answers(load.answered + 8)
    assert load.failures == []
    assert ("Normal", "Scaled") in release.events(sleepy)
    release.await_reason(sleepy, "Asleep")


def test_a_stream_finishes_when_its_worker_and_its_gateway_are_removed(release, smol, client):
    began = time.monotonic()
    list(long_stream(client, smol, 50))
    # Enough to outlast the signal to stop on a fast machine, and to end within the drain time on a slow one.
    digits = min(1900, 50 + int(50 * 12 / (time.monotonic() - began)))

    with long_stream(client, smol, digits) as stream:
        text = next(filter(None, map(text_of, stream)))
        release.kubectl("scale", f"modeldeployment/{smol}", "--replicas", "0")
        release.kubectl("delete", "pods", *names(release.component("gateway")), "--wait=false")
        text += "".join(map(text_of, stream))

    assert len(text) == digits
    assert release.await_reason(smol, "Stopped")["status"] == "False"
    release.kubectl("scale", f"modeldeployment/{smol}", "--replicas", "1")
    release.await_ready(smol)
    release.rolled_out("mortise-gateway")


@pytest.mark.parametrize(
    ("api_version", "kind", "name"),
    [("mortise.dev/v1alpha1", "ModelDeployment", "scaled"), ("apps/v1", "Deployment", "scaled-worker")],
)
def test_an_hpa_decides_the_count_and_the_operator_keeps_to_it(release, passing_model, api_version, kind, name):
    """With no metrics an HPA still holds its target to minReplicas."""
    model = passing_model("scaled", **NOWHERE)
    release.await_reason(model, "Unschedulable")
    target = {"apiVersion": api_version, "kind": kind, "name": name}
    spec = {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 5}
    release.apply(
        {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "hpa"}, "spec": spec}
    )
    try:
        eventually(lambda: release.status(model)["desiredReplicas"] == 3, "the HPA's count")
        release.patch(f"modeldeployment/{model}", {"spec": {"maxBatchSize": 8}})
        release.await_reason(model, "Unschedulable")

        assert release.get("deployment/scaled-worker")["spec"]["replicas"] == 3
        assert release.status(model)["scaledBy"] == "HorizontalPodAutoscaler/hpa"
    finally:
        release.kubectl("delete", "horizontalpodautoscaler/hpa")
