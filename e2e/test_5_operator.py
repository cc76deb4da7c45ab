"""The operator says what is wrong, and puts right what it can."""

import asyncio

import httpx
import openai
import pytest

from e2e.support.cluster import Namespace, eventually, model_manifest, names
from e2e.support.release import NOWHERE
from e2e.support.traffic import ask, user
from mortise_common.kubernetes import KubernetesClient
from mortise_operator.building.defaults import WorkerDefaults
from mortise_operator.control.controller import Controller
from mortise_operator.observing.gateways import Gateways
from tests.support.processes import Process

# Applied together, because each takes a while to fail.
BROKEN = {
    "ModelNotFound": (
        {"model": "/models/missing", "autoscaling": {"minReplicas": 0, "maxReplicas": 1}},
        "/models/missing",
    ),
    "NoGpuFree": ({"resources": {"limits": {"nvidia.com/gpu": 1}}}, "Insufficient nvidia.com/gpu"),
    "ImagePullFailed": ({"image": "localhost/mortise/missing:1"}, "localhost/mortise/missing:1"),
    "OutOfMemory": ({"resources": {"limits": {"memory": "100Mi"}}}, "memory"),
    "ConfigurationError": ({"hubTokenSecret": {"name": "missing-token"}}, "missing-token"),
    "PodsRefused": ({"runtimeClassName": "missing-class"}, "missing-class"),
    "ChildRefused": ({"podTemplate": {"spec": {"priorityClass": "misspelt"}}}, "priorityClass"),
}


def test_kubectl_get_and_a_503_say_why_a_model_is_not_ready(release, passing_model, client):
    for reason, (spec, _) in BROKEN.items():
        passing_model(reason.lower(), **spec)

    for reason, (_, detail) in BROKEN.items():
        model = reason.lower()
        assert detail in release.await_reason(model, reason)["message"]
        assert release.kubectl("get", f"md/{model}", "--no-headers").stdout.split()[2:4] == ["False", reason]
        eventually(lambda: ("Warning", reason) in release.events(model), "an Event")  # noqa: B023

    for reason in BROKEN:
        with pytest.raises(openai.InternalServerError, match=f"none is coming: {reason}"):
            ask(client.with_options(timeout=120), reason.lower())


def test_a_broken_models_fallback_answers_at_once(release, passing_model, smol, client):
    model = passing_model("backed", fallbacks=[smol], **NOWHERE)
    release.await_reason(model, "Unschedulable")
    eventually(lambda: release.status(model)["outage"] == "Unplaced", "an outage")

    # A request that was held would have to sit out the outage's grace of 15 seconds.
    reply = client.chat.completions.create(model=model, messages=user("Hello."), max_tokens=1, timeout=2)

    assert reply.model == smol


def test_deleted_and_edited_children_are_restored(release, passing_model):
    model = passing_model("tampered", **NOWHERE)
    release.await_reason(model, "Unschedulable")
    children = [f"{kind}/tampered-worker" for kind in ("deployment", "service", "poddisruptionbudget")]

    def current():
        found = [release.get(child) for child in children]
        return all(found) and [(child["spec"], child["metadata"]["labels"]) for child in found]

    original = current()
    for vandalism in (
        ("delete", *children),
        ("set", "env", children[0], "EXTRA=1"),
        ("scale", children[0], "--replicas=4"),
        ("set", "selector", children[1], "app=other"),
        ("label", children[0], "app.kubernetes.io/managed-by-"),
    ):
        release.kubectl(*vandalism)
        eventually(lambda: current() == original, f"the operator to undo {vandalism}")

    assert ("Normal", "Restored") in release.events(model)


def test_someone_elses_object_is_not_taken_over(release, passing_model):
    release.kubectl("create", "service", "clusterip", "taken-worker", "--tcp=80")

    refusal = release.await_reason(passing_model("taken", aliases=["taken", "sleepy-1.0"], **NOWHERE), "ChildRefused")

    assert "does not belong to this model" in refusal["message"]
    assert "ownerReferences" not in release.get("service/taken-worker")["metadata"]
    assert release.condition("taken", "Aliased")["reason"] == "AliasTaken"


def test_a_restarted_operator_catches_up_and_disturbs_nothing(release, smol, sleepy, passing_model):
    release.await_reason(sleepy, "Asleep")
    before = (names(release.workers(smol)), release.status(smol), release.status(sleepy))
    release.kubectl("scale", "deployment/mortise-operator", "--replicas=0")
    eventually(lambda: not release.component("operator"), "the operator to stop")
    release.kubectl("delete", f"service/{smol}-worker")
    model = passing_model("meanwhile", **NOWHERE)

    release.kubectl("scale", "deployment/mortise-operator", "--replicas=1")

    release.await_reason(model, "Unschedulable")
    eventually(lambda: release.get(f"service/{smol}-worker"), "the Service to come back")
    assert (names(release.workers(smol)), release.status(smol), release.status(sleepy)) == before


@pytest.fixture
def unwatched(release):
    """A namespace with no operator, and the address at which kubectl passes calls on to the API server."""
    with Namespace("mortise-e2e-unwatched") as namespace, Process("kubectl", "proxy", "--port=0") as proxy:
        proxy.wait_until(lambda: "\n" in proxy.output)
        namespace.kubectl("create", "serviceaccount", "controller")
        account = f"--serviceaccount={namespace.name}:controller"
        namespace.kubectl("create", "rolebinding", "controller", "--clusterrole=cluster-admin", account)
        yield namespace, f"http://{proxy.output.split()[-1]}"


async def test_the_controller_survives_a_silent_watch(unwatched):
    """It runs here with no watch at all, against the real API server."""
    namespace, url = unwatched
    token = namespace.kubectl("create", "token", "controller").stdout
    namespace.apply(model_manifest("quiet", {"model": "org/model", "replicas": 0}))

    def delete_a_child_and_await_its_return():
        namespace.await_reason("quiet", "Stopped")
        namespace.kubectl("delete", "deployment/quiet-worker")
        return eventually(lambda: namespace.get("deployment/quiet-worker"), "the Deployment to come back")

    async with httpx.AsyncClient(base_url=url, trust_env=False) as http:
        client = KubernetesClient(namespace.name, http, lambda: token)
        controller = Controller(client, Gateways("unused", http), WorkerDefaults(image="cpu", cuda_image="cuda"))
        loop = asyncio.create_task(controller.reconcile_for_ever())
        restored = await asyncio.to_thread(delete_a_child_and_await_its_return)
        loop.cancel()

    assert restored["metadata"]["ownerReferences"][0]["name"] == "quiet"
