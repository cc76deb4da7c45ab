"""The other engines. vLLM's image is not pulled, so its pod is checked and not run."""

import gzip
import json
import os
from pathlib import Path

import pytest

from e2e.support.cluster import eventually, model_manifest, needs_pod_network, run
from e2e.support.traffic import ask

ABSENT_IMAGE = "localhost/mortise/absent-vllm:1"
VLLM = {
    "engine": "vllm",
    "vllm": {"image": ABSENT_IMAGE, "tensorParallelSize": 2, "quantization": "awq", "args": ["--enforce-eager"]},
}
GROUP_CRD = "leaderworkersets.leaderworkerset.x-k8s.io"
URL = {"url": "https://api.example/v1"}


def dry_run(release, document):
    flags = ("--dry-run=server", "--warnings-as-errors", "--validate=strict")
    return release.kubectl("create", *flags, "--filename", "-", stdin=json.dumps(document), check=False)


def test_the_vllm_pod_is_admitted_and_its_fault_is_reported(release, passing_model):
    model = passing_model("on-vllm", **VLLM)

    assert ABSENT_IMAGE in release.await_reason(model, "ImagePullFailed")["message"]
    template = release.get("deployment/on-vllm-worker")["spec"]["template"]
    [server], [sidecar] = template["spec"]["initContainers"], template["spec"]["containers"]
    assert (server["restartPolicy"], server["command"]) == ("Always", ["vllm", "serve"])
    assert "/sidecar:" in sidecar["image"]
    server["resources"] = {"limits": {"nvidia.com/gpu": 2}}
    result = dry_run(
        release, {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "dry"}, "spec": template["spec"]}
    )
    assert result.returncode == 0, result.stderr


def group_crd():
    """The real CRD of LeaderWorkerSet if the tests are given it, and otherwise one that takes any object."""
    if path := os.environ.get("E2E_GROUP_CRD"):
        return (gzip.decompress if path.endswith(".gz") else bytes)(Path(path).read_bytes()).decode()
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "leaderworkerset.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "LeaderWorkerSet", "plural": "leaderworkersets"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    metadata = {"name": GROUP_CRD}
    return json.dumps(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": metadata,
            "spec": spec,
        }
    )


@needs_pod_network
def test_a_model_on_two_nodes_asks_for_its_crd_and_then_gets_a_group_that_is_admitted(release, passing_model):
    """No controller runs, so the group gets no pods."""
    vllm = VLLM["vllm"] | {"nodes": 2, "tensorParallelSize": 8, "pipelineParallelSize": 2}
    model = passing_model("large", engine="vllm", vllm=vllm, resources={"limits": {"nvidia.com/gpu": 8}})
    assert "LeaderWorkerSet" in release.await_reason(model, "MissingCRD")["message"]

    run("kubectl", "create", "--filename", "-", stdin=group_crd())
    try:
        eventually(lambda: release.kubectl("get", GROUP_CRD, check=False).returncode == 0, "the CRD to be served")
        release.patch(f"md/{model}", {"spec": {"replicas": 2}})
        release.await_reason(model, "Starting")
        group = eventually(lambda: release.get(f"{GROUP_CRD}/large-group"), "the group")
        templates = [group["spec"]["leaderWorkerTemplate"][part] for part in ("leaderTemplate", "workerTemplate")]
        pods = [
            {"apiVersion": "v1", "kind": "Pod", "metadata": each["metadata"] | {"name": "dry"}, "spec": each["spec"]}
            for each in templates
        ]
        results = [dry_run(release, each) for each in (group | {"metadata": {"name": "dry"}}, *pods)]
    finally:
        run("kubectl", "delete", f"crd/{GROUP_CRD}")

    assert [result.stderr for result in results] == [""] * 3
    assert group["spec"]["replicas"] == group["spec"]["leaderWorkerTemplate"]["size"] == 2


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"vllm": {}}, "needs engine: vllm"),
        ({"engine": "vllm", "vllm": {"args": ["--host=0.0.0.0"]}}, "args may not set host"),
        ({"engine": "vllm", "vllm": {"tensorParallelSize": 0}}, "tensorParallelSize"),
        ({"engine": "upstream"}, "go together"),
        ({"engine": "upstream", "upstream": {"url": "https://user:key@api.example"}}, "spec.upstream.url"),
        ({"engine": "upstream", "upstream": URL, "autoscaling": {"maxReplicas": 2}}, "takes no autoscaling"),
    ],
)
def test_a_mistake_is_refused_at_apply(release, spec, complaint):
    assert complaint in dry_run(release, model_manifest("wrong", {"model": "org/model"} | spec)).stderr


def test_an_upstream_model_with_its_key_in_a_secret(release, smol, client):
    """The upstream is the release's own gateway."""

    def relay(name, secret):
        upstream = {"url": "http://mortise-gateway/v1", "provider": "openai", "apiKeySecret": secret}
        spec = {"model": smol, "engine": "upstream", "upstream": upstream, "warmup": ['{"guided_choice": ["a"]}']}
        return model_manifest(name, spec)

    keys = {"right": release.api_key, "wrong": "not-the-key"}
    release.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "upstream-keys"}, "stringData": keys},
        relay("relay", {"name": "upstream-keys", "key": "right"}),
        relay("refused", {"name": "upstream-keys", "key": "wrong"}),
        relay("unlisted", {"name": "mortise-api-key"}),
    )
    try:
        release.await_reason("relay", "Reachable")
        assert ask(client, "relay")["tier"] == "upstream"
        ask(client, "relay", stream=True)
        release.await_reason("relay", "Compiled", "Warm")
        children = ("deployments,services,poddisruptionbudgets", "--selector", "mortise.dev/model=relay")
        assert not release.kubectl("get", *children, "--output", "name").stdout

        assert keys["wrong"] not in release.await_reason("refused", "KeyRefused")["message"]
        assert "gateway.upstreamSecrets" in release.await_reason("unlisted", "KeyMissing")["message"]
    finally:
        release.kubectl("delete", "modeldeployments", "relay", "refused", "unlisted")
